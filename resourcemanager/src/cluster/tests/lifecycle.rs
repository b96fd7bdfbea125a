//! Applications, masters and nodes, from admission to the final state.

use ryarn_proto::ApplicationState::{Accepted, Failed, Finished, Killed, Running};
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{
    ApplicationId, Ask, ContainerId, FinalStatus, FromMaster, NodeState, Outcome, Platform, Registration,
    Report, Resources, Submission,
};
use tonic::Code;

use super::world::{EXPIRY, World, node, submission, task};
use crate::cluster::{Event, Now};

fn master_of(id: ApplicationId, attempt: u32) -> ContainerId {
    id.attempt(attempt).container(1, 1)
}

fn kill(world: &mut World, id: ApplicationId) {
    world.handle(Event::Kill(id, "ann".into())).unwrap();
    world.run();
}

#[test]
fn a_job_runs_and_leaves_nothing() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(2);
    assert_eq!((world.view(id).state(), world.view(id).running_containers), (Running, 3));
    world.finish_work();
    assert_eq!((world.view(id).state(), world.view(id).final_status()), (Finished, FinalStatus::Succeeded));
    assert!(
        world.cleanups.is_empty() && world.running().is_empty() && world.nodes["a"].applications.is_empty()
    );
    assert_eq!(world.disk.applications[&id].as_ref().unwrap().submission.master, None);
    assert_eq!(world.cluster.log_nodes(id).len(), 1);
}

#[test]
fn a_master_waits_for_the_disk_and_a_grant_does_not() {
    let mut world = World::with([node("a", 4096, 1)]);
    let running = world.submit(2);
    world.disk_works = false;
    let unsaved = world.submit(1);
    let first_task = world.tasks_of(running);
    world.finish_work();
    assert!(!world.cluster.is_saved(unsaved) && !world.running().contains(&master_of(unsaved, 1)));
    assert!(world.tasks_of(running).len() == 1 && world.tasks_of(running) != first_task);
}

#[test]
fn what_no_node_could_run_is_refused_with_the_reason() {
    let mut world = World::with([node("a", 4096, 2)]);
    let arm = Some(Platform { architecture: "aarch64".into(), glibc: String::new() });
    let refusals = [
        (submission(Resources::new(4000, 1000)), Code::FailedPrecondition, "4 GiB"),
        (Submission { platform: arm, ..submission(task()) }, Code::FailedPrecondition, "aarch64"),
        (Submission { queue: "gold".into(), ..submission(task()) }, Code::FailedPrecondition, "\"gold\""),
        (Submission { master: None, ..submission(task()) }, Code::InvalidArgument, "`master`"),
        (submission(Resources::new(u64::MAX, 0)), Code::InvalidArgument, "`largest_container`"),
        (Submission { name: "x".repeat(1 << 20), ..submission(task()) }, Code::InvalidArgument, "bytes"),
    ];
    for (submission, code, words) in refusals {
        let refusal = world.try_submit(submission, None).unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(words), "{refusal}");
    }
    let mut private = World::with([Registration { only_owner: true, ..node("a", 4096, 2) }]);
    assert!(private.try_submit(submission(task()), None).unwrap_err().message().contains("user ann"));
}

#[test]
fn an_id_serves_one_user_once() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.cluster.issue_id("bob", Vec::new()).unwrap();
    let submit =
        |user: &str| Event::Submit(user.into(), Box::new(Submission { id: Some(id), ..submission(task()) }));
    assert!(world.handle(submit("ann")).is_err());
    assert!(world.handle(submit("bob")).is_ok() && world.handle(submit("bob")).is_ok());
    assert!(world.handle(submit("ann")).is_err());
    assert_eq!(world.cluster.application_ids(None).count(), 1);
}

#[test]
fn with_no_node_a_submission_waits_and_then_fails_if_none_can_hold_it() {
    let mut world = World::with([]);
    let [fits, huge] =
        [4096, 1 << 20].map(|mib| world.try_submit(submission(Resources::new(mib, 0)), None).unwrap());
    world.wait(5 * EXPIRY);
    assert!(
        world.view(huge).state() == Accepted && world.view(huge).diagnostics.contains("none is registered")
    );
    world.add_node(node("small", 1024, 1));
    world.wait(EXPIRY / 2);
    world.add_node(node("large", 8192, 1));
    world.wait(EXPIRY);
    world.finish_work();
    assert_eq!((world.view(fits).state(), world.view(huge).state()), (Running, Failed));
    assert!(world.view(huge).diagnostics.contains("8 GiB"));
}

#[test]
fn a_killed_application_is_final_only_after_its_clean_up() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(5);
    kill(&mut world, id);
    assert_eq!((world.view(id).state(), world.running()), (Running, world.cleanups.clone()));
    assert_eq!(world.view(id).diagnostics, "");
    assert_eq!(
        world.handle(Event::RecordDecision(id.attempt(1))).unwrap_err().code(),
        Code::FailedPrecondition
    );
    world.finish_work();
    assert_eq!((world.view(id).state(), world.cleanups.len()), (Killed, 1));
    assert_eq!(world.view(id).diagnostics, "killed by ann");
    assert!(world.nodes["a"].applications.is_empty());
}

#[test]
fn a_clean_up_that_hangs_is_given_up() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    kill(&mut world, id);
    world.wait(120_000);
    assert!(world.view(id).state() == Killed && world.view(id).diagnostics.contains("clean-up failed"));
    assert!(world.running().is_empty());
}

#[test]
fn a_failed_master_is_replaced_until_the_attempts_are_used_up() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(2);
    world.exit(master_of(id, 1), 7);
    world.run();
    assert!(world.tasks_of(id).iter().all(|task| task.attempt == 2));
    assert!(world.handle(Event::MasterAttached(id.attempt(1))).is_err());
    world.exit(master_of(id, 2), 9);
    world.run();
    world.finish_work();
    assert!(world.view(id).state() == Failed && world.view(id).diagnostics.contains("exit status 9 on a"));
}

#[test]
fn after_a_decision_a_kill_does_nothing_and_further_masters_may_finish() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    world.handle(Event::RecordDecision(id.attempt(1))).unwrap();
    kill(&mut world, id);
    for attempt in 1..=2 {
        world.exit(master_of(id, attempt), 1);
        world.run();
    }
    assert!(world.masters[&id.attempt(3)].heard[0].registered.as_ref().unwrap().decided);
    let outcome = Outcome { status: FinalStatus::Succeeded.into(), ..Outcome::default() };
    for _repeat in 0..2 {
        world.handle(Event::Unregister(id.attempt(3), outcome.clone())).unwrap();
        world.run();
    }
    assert_eq!(world.view(id).final_status(), FinalStatus::Succeeded);
}

#[test]
fn a_master_that_stays_away_is_replaced() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    world.disconnect_master(id.attempt(1));
    for _ in 0..30 {
        world.tick();
    }
    world.run();
    assert!(world.running().iter().all(|container| container.attempt == 2));
}

#[test]
fn an_unstarted_grant_is_taken_back_and_an_unacknowledged_completion_repeated() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { size: Some(task()), count: 1, ..Ask::default() });
    world.wait(30_000);
    assert_eq!(world.view(id).running_containers, 1);
    world.disconnect_master(id.attempt(1));
    world.run();
    let again = world.masters[&id.attempt(1)].heard.last().unwrap();
    assert_eq!((again.sequence, again.completions[0].exit_status), (1, ABORTED));
}

#[test]
fn a_silent_node_is_lost_and_its_containers_end_when_it_returns() {
    let mut world = World::with([node("a", 8192, 1), node("b", 4096, 1)]);
    let id = world.submit(2);
    world.disconnect_node("b");
    world.wait(EXPIRY - 1000);
    assert_eq!(world.view(id).running_containers, 3);
    world.wait(1000);
    assert_eq!(world.cluster.nodes()[1].state(), NodeState::Lost);
    assert_eq!(world.masters[&id.attempt(1)].heard.last().unwrap().lost_nodes, ["b"]);

    let old = *world.nodes["b"].running.keys().next().unwrap();
    world.connect_node("b");
    world.run();
    assert!(!world.running().contains(&old) && world.tasks_of(id).len() == 2);
}

#[test]
fn a_stalled_resourcemanager_expires_nobody() {
    let mut world = World::with([node("a", 4096, 2)]);
    world.now += 3_600_000;
    world.run();
    assert_eq!(world.cluster.nodes()[0].state(), NodeState::Running);
}

#[test]
fn the_wall_clock_may_jump_either_way() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    for unix in [u64::MAX, 0] {
        assert!(world.cluster.settle(Now { monotonic: world.now, unix }).is_empty());
    }
    world.finish_work();
    assert_eq!(world.view(id).state(), Finished);
}

#[test]
fn a_bad_ask_is_refused_by_field_and_a_huge_report_is_cut() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    let mut say = |message| world.handle(Event::MasterSaid(id.attempt(1), message));
    let empty = Ask { size: Some(Resources::new(0, 0)), count: u32::MAX, ..Ask::default() };
    assert!(
        say(FromMaster { asks: vec![empty], ..FromMaster::default() })
            .unwrap_err()
            .message()
            .contains("asks.size")
    );
    assert!(say(FromMaster { acknowledged: u64::MAX, ..FromMaster::default() }).is_err());
    let report = Report { notices: vec!["é".repeat(100_000); 10], ..Report::default() };
    say(FromMaster { report: Some(report), ..FromMaster::default() }).unwrap();
    assert!((1..=64 << 10).contains(&world.view(id).report.unwrap().notices.concat().len()));
}

#[test]
fn the_history_levels_off() {
    let mut world = World::with([node("a", 4096, 2)]);
    let ids: Vec<_> = (0..610).map(|_| world.submit(0)).collect();
    assert_eq!(world.cluster.application_ids(None).collect::<Vec<_>>(), ids[10..]);
    assert_eq!(world.disk.applications.len(), 600);
}
