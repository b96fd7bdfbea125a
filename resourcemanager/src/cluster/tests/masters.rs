//! Masters outside the cluster, and containers that outlive their master.

use ryarn_proto::ApplicationState::{Accepted, Failed, Finished, Killed, Running};
use ryarn_proto::{ApplicationId, Ask, ContainerId, FinalStatus, FromMaster, Outcome, Submission};

use super::world::{World, node, submission, task};
use crate::cluster::Event;

fn submit_unmanaged(world: &mut World, tasks: u32) -> ApplicationId {
    let unmanaged = Submission { unmanaged: true, largest_container: Some(task()), ..Submission::default() };
    let id = world.try_submit(unmanaged, Some(tasks)).unwrap();
    world.run();
    id
}

#[test]
fn a_master_outside_the_cluster_takes_no_room_and_survives_a_restart() {
    let mut world = World::with([node("a", 1024, 2)]);
    let id = submit_unmanaged(&mut world, 3);
    assert_eq!((world.view(id).state(), world.running().len()), (Accepted, 0));
    world.outside.push(id.attempt(1));
    world.run();
    let tasks = world.tasks_of(id);
    assert_eq!((world.view(id).state(), tasks.len()), (Running, 2));

    world.restart();
    world.connect_node("a");
    world.run();
    assert_eq!((world.view(id).attempt, world.tasks_of(id)), (1, tasks));
    world.finish_work();
    world.finish_work();
    assert!(world.cluster.is_idle());
}

#[test]
fn a_master_outside_the_cluster_that_vanishes_fails_its_application() {
    let mut world = World::with([node("a", 1024, 2)]);
    let id = submit_unmanaged(&mut world, 2);
    world.outside.push(id.attempt(1));
    world.run();
    world.outside.clear();
    world.disconnect_master(id.attempt(1));
    world.wait(30_000);
    assert_eq!((world.view(id).state(), world.running().len()), (Failed, 0));
}

fn keeping_two(world: &mut World) -> (ApplicationId, Vec<ContainerId>) {
    running_two(world, Submission { keep_containers: true, ..submission(task()) })
}

fn running_two(world: &mut World, submission: Submission) -> (ApplicationId, Vec<ContainerId>) {
    let id = world.try_submit(submission, None).unwrap();
    world.run();
    world.ask(id, 1, Ask { size: Some(task()), count: 2, request_id: 7, ..Ask::default() });
    let grants = world.masters[&id.attempt(1)].heard.last().unwrap().grants.clone();
    for grant in &grants {
        world.node("a").start(grant.container.unwrap(), task());
    }
    world.run();
    (id, grants.iter().filter_map(|grant| grant.container).collect())
}

#[test]
fn the_next_master_finds_the_kept_containers_hears_of_those_that_ended_and_may_release_them() {
    let mut world = World::with([node("a", 4096, 2)]);
    let (id, tasks) = keeping_two(&mut world);
    world.exit(id.attempt(1).container(1, 1), 1);
    world.exit(tasks[0], 5);
    world.run();

    let greeting = world.masters[&id.attempt(2)].heard[0].clone();
    let kept = greeting.registered.unwrap().kept;
    assert_eq!((kept.len(), kept[0].container, kept[0].request_id), (1, Some(tasks[1]), 7));
    assert_eq!((greeting.completions[0].container, greeting.completions[0].exit_status), (Some(tasks[0]), 5));

    let release = FromMaster { releases: vec![tasks[1]], ..FromMaster::default() };
    world.handle(Event::MasterSaid(id.attempt(2), release)).unwrap();
    world.run();
    assert_eq!(world.tasks_of(id), []);
    assert_eq!(world.masters[&id.attempt(2)].heard[1].completions[0].container, Some(tasks[1]));
}

#[test]
fn kept_containers_survive_the_loss_of_both_master_and_resourcemanager_but_not_a_kill() {
    let mut world = World::with([node("a", 4096, 2)]);
    let (id, tasks) = keeping_two(&mut world);
    world.exit(id.attempt(1).container(1, 1), 1);
    world.run();
    world.restart();
    world.connect_node("a");
    world.run();
    assert_eq!(world.tasks_of(id), tasks);

    world.handle(Event::Kill(id, "ann".into())).unwrap();
    world.run();
    world.finish_work();
    assert_eq!((world.view(id).state(), world.running().len()), (Killed, 0));
}

#[test]
fn a_decision_puts_a_kill_off_but_not_for_ever() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    world.handle(Event::RecordDecision(id.attempt(1))).unwrap();
    world.handle(Event::Kill(id, "owner".into())).unwrap();
    world.wait(590_000);
    assert_eq!(world.view(id).state(), Running);
    world.wait(10_000);
    world.finish_work();
    assert_eq!(world.view(id).state(), Killed);
}

/// A master that took a step would exit as soon as it is dismissed.
fn run_all_but_masters(world: &mut World) {
    world.settle();
    while world.step_disk() || world.step_node("a") {
        world.settle();
    }
}

/// An application with one task, whose master has unregistered and still runs.
fn lingering(world: &mut World, status: FinalStatus) -> (ApplicationId, ContainerId) {
    let id = world
        .try_submit(Submission { master_lingers: true, cleanup: None, ..submission(task()) }, Some(1))
        .unwrap();
    world.run();
    let outcome = Outcome { status: status.into(), ..Outcome::default() };
    world.handle(Event::Unregister(id.attempt(1), outcome)).unwrap();
    run_all_but_masters(world);
    let [master] = world.running()[..] else { panic!("{:?} run", world.running()) };
    assert_eq!((master.sequence(), world.view(id).state()), (1, Running));
    (id, master)
}

#[test]
fn a_lingering_master_outlives_its_tasks_and_its_exit_changes_no_outcome() {
    for status in [FinalStatus::Succeeded, FinalStatus::Failed] {
        let mut world = World::with([node("a", 1024, 2)]);
        let (id, master) = lingering(&mut world, status);
        world.exit(master, 1);
        world.run();
        let view = world.view(id);
        assert_eq!((view.state(), view.final_status(), view.attempt), (Finished, status, 1));
        assert!(world.cluster.is_idle());
    }
}

#[test]
fn an_outcome_survives_a_restart_while_its_master_lingers() {
    let mut world = World::with([node("a", 1024, 2)]);
    let (id, _) = lingering(&mut world, FinalStatus::Succeeded);
    world.restart();
    world.connect_node("a");
    world.run();
    assert_eq!((world.view(id).state(), world.view(id).final_status()), (Finished, FinalStatus::Succeeded));
    assert!(world.cluster.is_idle());
}

#[test]
fn a_master_that_lingers_too_long_is_stopped() {
    let mut world = World::with([node("a", 1024, 2)]);
    let (id, _) = lingering(&mut world, FinalStatus::Succeeded);
    let is_running_after = [9, 2].map(|seconds| {
        for _ in 0..seconds {
            world.tick();
            run_all_but_masters(&mut world);
        }
        !world.running().is_empty()
    });
    assert_eq!((is_running_after, world.view(id).state()), ([true, false], Finished));
}

#[test]
fn a_master_that_polls_hears_after_a_restart_of_the_ends_that_it_had_missed() {
    let mut world = World::with([node("a", 4096, 2)]);
    let (id, tasks) = running_two(&mut world, Submission { master_polls: true, ..submission(task()) });
    tasks.iter().for_each(|&container| world.exit(container, 0));
    world.run();
    let message = FromMaster { heard: vec![tasks[0]], ..FromMaster::default() };
    world.handle(Event::MasterSaid(id.attempt(1), message)).unwrap();
    world.run();
    for _ in 0..2 {
        world.restart();
        world.connect_node("a");
        world.run();
        let greeting = world.masters[&id.attempt(1)].heard.last().unwrap();
        assert_eq!(Vec::from_iter(greeting.completions.iter().map(|end| end.container)), [Some(tasks[1])]);
    }
    world.handle(Event::Kill(id, "ann".into())).unwrap();
    world.run();
    assert!(world.node("a").unacknowledged.is_empty());
}

#[test]
fn a_master_that_polls_has_ten_minutes_to_find_a_new_resourcemanager() {
    let mut world = World::with([node("a", 4096, 2)]);
    let (id, _) = running_two(&mut world, Submission { master_polls: true, ..submission(task()) });
    world.restart();
    world.connect_node("a");
    let attempts = [590, 20].map(|seconds| {
        for _ in 0..seconds {
            world.tick();
            run_all_but_masters(&mut world);
        }
        world.view(id).attempt
    });
    assert_eq!(attempts, [1, 2]);
}

#[test]
fn a_master_has_half_of_its_expiry_to_open_another_stream() {
    let mut world = World::with([node("a", 1024, 2)]);
    world.cluster.settings.master_expiry_millis = 6000;
    let id = world.submit(1);
    world.disconnect_master(id.attempt(1));
    let attempts = [(); 3].map(|()| {
        world.tick();
        world.settle();
        world.view(id).attempt
    });
    assert_eq!(attempts, [1, 1, 2]);
}
