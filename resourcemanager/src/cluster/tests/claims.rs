//! Preemption, room kept for large requests, and gangs.

use ryarn_proto::exit_status::PREEMPTED;
use ryarn_proto::{
    ApplicationId, Ask, ContainerId, FinalStatus, FromMaster, Outcome, Preemption, Resources, Submission,
};

use super::world::{World, node, submission, task};
use crate::cluster::Event;

const HALVES: &str = "preemption_warning = '2s'
queue = [{ name = 'a', guarantee = '50%' }, { name = 'b', guarantee = '50%' }]";

fn gang(count: u32) -> Ask {
    Ask { size: Some(task()), count, gang: true, ..Ask::default() }
}

fn preempted(world: &World, id: ApplicationId) -> Vec<ContainerId> {
    let completions = world.masters[&id.attempt(1)].heard.iter().flat_map(|message| &message.completions);
    completions.filter(|it| it.exit_status == PREEMPTED).filter_map(|it| it.container).collect()
}

fn last_warning(world: &World, id: ApplicationId) -> Option<Preemption> {
    world.masters[&id.attempt(1)].heard.iter().rev().find_map(|message| message.preemption.clone())
}

#[test]
fn a_guarantee_comes_back_from_the_youngest_within_a_second_of_the_warnings_end() {
    let mut world = World::with_queues(HALVES, [node("n", 16_384, 4)]);
    let borrower = world.submit_to("a", 100);
    let youngest = world.tasks_of(borrower).split_off(2);
    let owed = world.submit_to("b", 100);
    world.pass_time(1900);
    let warning = last_warning(&world, borrower).unwrap();
    assert_eq!((warning.victims, warning.owed), (youngest.clone(), Some(Resources::new(1024, 2000))));
    assert!(world.view(owed).diagnostics.contains("room for 2 is being preempted"));
    assert_eq!(preempted(&world, borrower), []);

    world.pass_time(1100);
    assert_eq!(world.tasks_of(owed).len(), 2);
    world.pass_time(20_000);
    let mut lost = preempted(&world, borrower);
    lost.sort();
    assert_eq!((lost, preempted(&world, owed)), (youngest, vec![]));
    assert_eq!(last_warning(&world, borrower).unwrap().victims, []);
}

#[test]
fn a_master_that_chooses_its_own_victims_loses_no_others() {
    let mut world = World::with_queues(HALVES, [node("m", 16_384, 2), node("n", 16_384, 2)]);
    let borrower = world.submit_to("a", 100);
    let owed = world.submit_to("b", 100);
    world.pass_time(1000);
    let releases = world.tasks_of(borrower).into_iter().filter(|it| it.sequence() <= 3).collect();
    world
        .handle(Event::MasterSaid(borrower.attempt(1), FromMaster { releases, ..FromMaster::default() }))
        .unwrap();
    world.pass_time(5000);
    assert_eq!((world.tasks_of(owed).len(), preempted(&world, borrower)), (2, vec![]));
    assert_eq!(last_warning(&world, borrower).unwrap().victims, []);
}

#[test]
fn nothing_is_preempted_when_that_is_turned_off_or_would_not_make_room() {
    for (file, cores) in [
        (format!("preemption = false\n{HALVES}"), 1000),
        (HALVES.replace("50%' }, ", "75%' }, ").replace("50%", "25%"), 2000),
    ] {
        let mut world = World::with_queues(&file, [node("n", 16_384, 4)]);
        let borrower = world.submit_to("a", 100);
        let owed = world.submit_to("b", None);
        world.ask(owed, 1, Ask { size: Some(Resources::new(512, cores)), count: 1, ..Ask::default() });
        world.pass_time(5000);
        assert_eq!((last_warning(&world, borrower), world.tasks_of(borrower).len()), (None, 4));
    }
}

#[test]
fn victims_are_taken_on_one_node_and_their_room_goes_to_the_large_request() {
    let mut world = World::with_queues(HALVES, [node("m", 16_384, 3), node("n", 16_384, 3)]);
    let borrower = world.submit_to("a", 100);
    let owed = world.submit_to("b", None);
    world.ask(owed, 1, Ask { size: Some(Resources::new(512, 3000)), count: 1, ..Ask::default() });
    world.pass_time(3000);
    assert_eq!((world.grants(owed).len(), preempted(&world, borrower).len()), (1, 3));
}

#[test]
fn a_sibling_is_preempted_when_it_fills_the_parents_maximum() {
    let file = "preemption_warning = '0s'
        queue = [{ name = 'p', guarantee = '50%', maximum = '50%' }, { name = 'p.a' }, { name = 'p.b', guarantee = '25%' }]";
    let mut world = World::with_queues(file, [node("n", 16_384, 8)]);
    let [borrower, owed] = ["p.a", "p.b"].map(|queue| world.submit_to(queue, 100));
    world.pass_time(1000);
    assert_eq!([borrower, owed].map(|id| world.tasks_of(id).len()), [2, 2]);
}

#[test]
fn masters_go_last_and_use_up_no_attempt() {
    let file = "preemption_warning = '0s'\nqueue = [{ name = 'a' }, { name = 'b', guarantee = '100%' }]";
    let mut world = World::with_queues(file, [node("n", 2048, 4)]);
    let once = Submission { queue: "a".into(), max_attempts: 1, ..submission(task()) };
    let borrower = world.try_submit(once, Some(1)).unwrap();
    let owed = world.submit_to("b", 3);
    world.pass_time(1000);
    assert_eq!((world.tasks_of(owed).len(), world.view(borrower).attempt), (3, 1));

    let another = world.submit_to("b", None);
    world.pass_time(1000);
    assert!(world.masters.contains_key(&another.attempt(1)));
    assert_eq!((world.view(borrower).attempt, world.cluster.record(borrower).unwrap().failures), (2, 0));
}

#[test]
fn a_large_request_does_not_starve_behind_a_stream_of_small_ones() {
    let mut world = World::with([node("n", 16_384, 4)]);
    let small = world.submit(1000);
    let large = world.submit(None);
    world.ask(large, 1, Ask { size: Some(Resources::new(512, 4000)), count: 1, ..Ask::default() });
    for _ in 0..8 {
        world.tasks_of(small).into_iter().take(1).for_each(|oldest| world.exit(oldest, 0));
        world.pass_time(500);
    }
    assert_eq!(world.grants(large).len(), 1);
}

#[test]
fn room_is_not_kept_for_ever_beside_a_container_that_never_ends() {
    let mut world = World::with([node("n", 16_384, 2)]);
    let [service, small, large] = [Some(1), Some(1000), None].map(|tasks| world.submit(tasks));
    world.ask(large, 1, gang(2));
    for _ in 0..60 {
        world.tasks_of(small).into_iter().for_each(|task| world.exit(task, 0));
        world.wait(1000);
    }
    assert_eq!(world.tasks_of(small).len(), 1);

    world.exit(world.tasks_of(service)[0], 0);
    world.wait(2000);
    for _ in 0..2 {
        world.exit(world.tasks_of(small).into_iter().next().unwrap_or_default(), 0);
        world.wait(1000);
    }
    assert_eq!(world.grants(large).len(), 2);
}

#[test]
fn a_gang_comes_in_one_message_or_not_at_all() {
    let mut world = World::with([node("m", 1 << 20, 250), node("n", 1 << 20, 250)]);
    let [holder, id] = [Some(60), None].map(|tasks| world.submit(tasks));
    world.ask(id, 1, gang(450));
    assert!(world.grants(id).is_empty() && world.view(id).diagnostics.contains("there is room for 440"));
    world.finish_work();
    assert_eq!(world.tasks_of(holder), []);
    let heard = &world.masters[&id.attempt(1)].heard;
    assert_eq!(
        heard.iter().map(|message| message.grants.len()).filter(|&count| count > 0).collect::<Vec<_>>(),
        [450]
    );
}

#[test]
fn a_gang_is_preempted_whole_even_after_a_restart() {
    let mut world = World::with_queues(HALVES, [node("m", 16_384, 2), node("n", 16_384, 2)]);
    let borrower = world.submit_to("a", None);
    world.ask(borrower, 1, gang(4));
    for grant in world.grants(borrower) {
        world.start(grant);
    }
    world.run();
    world.restart();
    ["m", "n"].into_iter().for_each(|name| world.connect_node(name));
    let owed = world.submit_to("b", 1);
    world.pass_time(3000);
    assert_eq!((world.tasks_of(owed).len(), preempted(&world, borrower).len()), (1, 4));
}

#[test]
fn gangs_whose_masters_leave_each_other_no_room_run_in_turn() {
    let mut world = World::with([node("n", 256 + 4 * 512, 4)]);
    let [older, younger] = [(); 2].map(|()| world.submit(None));
    [older, younger].into_iter().for_each(|id| world.ask(id, 1, gang(4)));
    world.pass_time(2000);
    assert_eq!(world.grants(older).len(), 4);
    assert_eq!((world.view(younger).attempt, world.cluster.record(younger).unwrap().failures), (2, 0));
}

#[test]
fn a_guarantee_does_not_undo_the_breaking_of_a_jam() {
    let mut world = World::with_queues(&HALVES.replace("2s", "0s"), [node("n", 256 + 4 * 512, 4)]);
    let [older, younger] = ["a", "b"].map(|queue| world.submit_to(queue, None));
    [older, younger].into_iter().for_each(|id| world.ask(id, 1, gang(4)));
    world.pass_time(10_000);
    assert_eq!((world.grants(older).len(), preempted(&world, older)), (4, vec![]));
}

#[test]
fn a_preempted_masters_successor_does_not_take_the_claimants_place() {
    let file = "preemption_warning = '0s'\nqueue = [{ name = 'a' }, { name = 'b', guarantee = '100%' }]";
    let mut world = World::with_queues(file, [node("n", 1280, 2)]);
    let borrower = world.submit_to("a", None);
    let large = Submission { queue: "b".into(), ..submission(Resources::new(1024, 1000)) };
    let owed = world.try_submit(large, Some(1)).unwrap();
    world.pass_time(1000);
    assert_eq!((world.tasks_of(owed).len(), world.view(borrower).attempt), (1, 2));
}

#[test]
fn a_victims_application_may_finish_during_the_warning() {
    let file = "queue = [{ name = 'p', guarantee = '50%', maximum = '50%' }, { name = 'p.a' },
                         { name = 'p.b', guarantee = '50%' }]";
    let mut world = World::with_queues(file, [node("n", 16_384, 8)]);
    let [_, finishing, owed] =
        [("p.a", 3), ("p.a", 1), ("p.b", 4)].map(|(queue, n)| world.submit_to(queue, n));
    world.pass_time(1000);
    assert_eq!(last_warning(&world, finishing).unwrap().victims.len(), 1);

    let outcome = Outcome { status: FinalStatus::Succeeded.into(), ..Outcome::default() };
    world.handle(Event::Unregister(finishing.attempt(1), outcome)).unwrap();
    world.settle();
    world.step_disk();
    // The next review comes before the node has stopped the finished application's task.
    world.now += 200;
    world.pass_time(11_000);
    assert_eq!(world.tasks_of(owed).len(), 4);
}

/// A request for all of a node, from a master outside it.
fn want_whole_node(world: &mut World) -> ApplicationId {
    let whole = Resources::new(4096, 2000);
    let outside =
        Submission { unmanaged: true, largest_container: Some(whole.clone()), ..Submission::default() };
    let id = world.try_submit(outside, None).unwrap();
    world.run();
    world.outside.push(id.attempt(1));
    world.run();
    world.ask(id, 1, Ask { size: Some(whole), count: 1, ..Ask::default() });
    id
}

fn want_whole_node_among_small_jobs(world: &mut World) -> ApplicationId {
    world.submit(3);
    let large = want_whole_node(world);
    for _ in 0..20 {
        world.submit(3);
        world.finish_work();
        world.pass_time(500);
    }
    large
}

#[test]
fn a_request_for_a_whole_node_does_not_starve_behind_the_masters_of_small_jobs() {
    let mut world = World::with([node("n", 4096, 2)]);
    let large = want_whole_node_among_small_jobs(&mut world);
    assert_eq!(world.grants(large).len(), 1);
}

#[test]
fn a_request_for_a_whole_limit_does_not_starve_behind_the_masters_of_small_jobs() {
    for limit in ["maximum", "user_limit"] {
        let file = format!("queue = [{{ name = 'default', {limit} = '25%' }}]");
        let mut world = World::with_queues(&file, ["k", "l", "m", "n"].map(|name| node(name, 4096, 2)));
        let large = want_whole_node_among_small_jobs(&mut world);
        assert_eq!(world.grants(large).len(), 1, "{limit}");
    }
}

#[test]
fn new_masters_are_not_kept_off_for_ever_beside_one_that_never_ends() {
    let mut world = World::with([node("n", 4096, 2)]);
    world.submit(1000);
    let large = want_whole_node(&mut world);
    world.finish_work();
    world.pass_time(2000);
    let next = world.submit(1);
    assert!(world.view(large).diagnostics.ends_with("new masters are kept off its nodes"));
    assert!(world.view(next).diagnostics.contains("kept for a waiting request"));
    world.wait(31_000);
    assert!(world.masters.contains_key(&next.attempt(1)));
}
