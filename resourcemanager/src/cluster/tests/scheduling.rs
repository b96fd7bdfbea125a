//! Who gets what, and where.

use ryarn_proto::{ApplicationState, Ask, FinalStatus, FromMaster, Registration, Resources};

use super::world::{World, node, submission, task};
use crate::cluster::Event;

fn ask(count: u32) -> Ask {
    Ask { size: Some(task()), count, ..Ask::default() }
}

#[test]
fn containers_spread_over_the_nodes() {
    let mut world = World::with(["a", "b", "c"].map(|name| node(name, 8192, 4)));
    let id = world.submit(6);
    let mut nodes = world.granted_nodes(id);
    nodes.sort();
    assert_eq!(nodes, ["a", "a", "b", "b", "c", "c"]);
}

#[test]
fn a_preferred_host_comes_first_then_a_preferred_rack_then_any() {
    let in_rack =
        |number| Registration { rack: format!("r{}", number % 20), ..node(&format!("n{number}"), 4096, 1) };
    let mut world = World::with((0..40).map(in_rack));
    let id = world.submit(None);
    world.ask(id, 1, Ask { hosts: [("n39".into(), 2)].into(), racks: [("r19".into(), 3)].into(), ..ask(3) });
    assert_eq!(world.granted_nodes(id), ["n39", "n19", "n1"]);
}

#[test]
fn a_strict_ask_waits_for_its_host_and_holds_up_nobody_else() {
    let mut world = World::with([node("a", 4096, 1), node("b", 4096, 1)]);
    let strict = world.submit(None);
    world.ask(strict, 1, Ask { hosts: [("b".into(), 2)].into(), strict: true, ..ask(2) });
    let other = world.submit(1);
    assert_eq!(world.granted_nodes(strict), ["b"]);
    assert_eq!(world.granted_nodes(other), ["a"]);
}

#[test]
fn an_avoided_node_is_used_only_when_no_other_could_ever_do() {
    let mut world = World::with([node("a", 4096, 2), node("b", 4096, 1), node("tiny", 256, 1)]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { avoid_nodes: vec!["a".into()], ..ask(2) });
    assert_eq!(world.granted_nodes(id), ["b"]);
    // The ask that waits for `b` holds up no other.
    world.ask(id, 2, Ask { priority: 1, ..ask(1) });
    assert_eq!(world.granted_nodes(id), ["b", "a"]);
    world.disconnect_node("b");
    world.run();
    assert_eq!(world.granted_nodes(id), ["b", "a", "a"]);
}

#[test]
fn named_resources_are_counted() {
    let with_gpus = |count, size| Some(Resources { named: [("gpu".into(), count)].into(), ..size });
    let gpu_node = Registration { capacity: with_gpus(2, Resources::new(4096, 4000)), ..node("gpu", 0, 0) };
    let mut world = World::with([node("plain", 65_536, 32), gpu_node]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { size: with_gpus(1, task()), ..ask(3) });
    assert_eq!(world.granted_nodes(id), ["gpu", "gpu"]);
}

#[test]
fn a_node_with_cores_but_no_memory_is_passed_over() {
    let mut world = World::with([node("cores", 300, 8), node("both", 4096, 1)]);
    let id = world.submit(2);
    assert_eq!(world.granted_nodes(id), ["both"]);
}

#[test]
fn smaller_priorities_are_served_first() {
    let mut world = World::with([node("a", 4096, 3)]);
    let id = world.submit(None);
    let asks = vec![Ask { priority: 20, ..ask(2) }, Ask { priority: 5, ..ask(2) }];
    world.handle(Event::MasterSaid(id.attempt(1), FromMaster { asks, ..FromMaster::default() })).unwrap();
    world.run();
    assert_eq!(world.grants(id).iter().map(|grant| grant.priority).collect::<Vec<_>>(), [5, 5, 20]);
}

#[test]
fn an_ask_that_crosses_a_grant_gets_nothing_twice() {
    let mut world = World::with([node("a", 8192, 8)]);
    let id = world.submit(None);
    world.ask(id, 1, ask(2));
    world.ask(id, 1, ask(3));
    assert_eq!(world.grants(id).len(), 3);
    world.ask(id, 3, ask(1));
    assert_eq!(world.grants(id).len(), 4);
}

/// The example of the paper that introduced dominant-resource fairness, by Ghodsi and others.
#[test]
fn dominant_shares_are_made_equal() {
    let mut world = World::with([node("a", 18 * 1024 + 512, 9)]);
    let [hungry, busy] = [(); 2].map(|()| world.submit(None));
    for (id, size) in [(hungry, Resources::new(4096, 1000)), (busy, Resources::new(1024, 3000))] {
        let message = FromMaster { asks: vec![Ask { size: Some(size), ..ask(9) }], ..FromMaster::default() };
        world.handle(Event::MasterSaid(id.attempt(1), message)).unwrap();
    }
    world.run();
    assert_eq!((world.grants(hungry).len(), world.grants(busy).len()), (3, 2));
}

#[test]
fn a_master_over_its_share_is_told_how_many_to_give_back() {
    let mut world = World::with([node("a", 16_384, 6)]);
    let first = world.submit(100);
    let [modest, greedy] = [1, 100].map(|tasks| world.submit(tasks));
    world.wait(1000);
    assert_eq!(world.masters[&first.attempt(1)].surplus, 3);

    for container in world.tasks_of(first).into_iter().take(3) {
        world.exit(container, 0);
    }
    world.wait(2000);
    assert_eq!([first, modest, greedy].map(|id| world.tasks_of(id).len()), [3, 1, 2]);
    assert_eq!(world.masters[&first.attempt(1)].surplus, 0);
}

#[test]
fn nothing_is_owed_to_one_who_could_not_use_it() {
    let mut world = World::with([node("a", 16_384, 4)]);
    let [holder, waiter] = [Some(100), None].map(|tasks| world.submit(tasks));
    world.ask(
        waiter,
        1,
        Ask { size: Some(Resources { named: [("gpu".into(), 1)].into(), ..task() }), ..ask(4) },
    );
    world.wait(1000);
    assert_eq!(world.masters[&holder.attempt(1)].surplus, 0);
    assert!(world.view(waiter).diagnostics.contains("more gpu than any node has"));
}

#[test]
fn room_is_owed_to_a_waiting_master() {
    let mut world = World::with([node("a", 256 + 4 * 512, 8)]);
    let holder = world.submit(100);
    let waiter = world.submit(1);
    world.wait(1000);
    assert_eq!(world.view(waiter).state(), ApplicationState::Accepted);
    assert!(world.view(waiter).diagnostics.contains("room for its master"));
    assert_eq!(world.masters[&holder.attempt(1)].surplus, 1);
}

#[test]
fn masters_leave_room_for_the_largest_container_of_each() {
    let mut world = World::with([node("a", 2048, 2)]);
    let large = world.try_submit(submission(Resources::new(1536, 1000)), Some(1)).unwrap();
    let small = [(); 3].map(|()| world.try_submit(submission(task()), Some(1)).unwrap());
    world.run();
    assert_eq!(world.tasks_of(large).len(), 1);
    assert_eq!(small.map(|id| world.view(id).state() == ApplicationState::Running), [true, false, false]);
}

#[test]
fn five_hundred_jobs_at_once_on_two_cores_all_finish() {
    let mut world = World::with([node("a", 2048, 2)]);
    let ids: Vec<_> = (0..500).map(|_| world.try_submit(submission(task()), Some(3)).unwrap()).collect();
    world.run();
    for _ in 0..500 * 3 {
        world.finish_work();
    }
    assert!(ids.iter().all(|&id| world.view(id).final_status() == FinalStatus::Succeeded));
}
