//! Nodes with bad disks, nodes that restart, and nodes that come back changed.

use ryarn_proto::ApplicationState::{Failed, Running};
use ryarn_proto::exit_status::{ABORTED, DISKS_FAILED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{Ask, FromMaster, NodeState};

use super::world::{EXPIRY, World, node, task};
use crate::cluster::Event;

const GRACE: u64 = 600_000;

#[test]
fn an_unhealthy_node_keeps_its_containers_takes_no_more_and_comes_back() {
    let mut world = World::with([node("a", 4096, 2)]);
    let running = world.submit(1);
    world.node("a").set_trouble("its disk is full");
    world.run();
    let waiting = world.submit(1);
    let listed = &world.cluster.nodes()[0];
    assert_eq!((listed.state(), &*listed.health_report), (NodeState::Unhealthy, "its disk is full"));
    assert!(world.view(waiting).diagnostics.ends_with("a takes no work, because its disk is full"));
    assert_eq!(world.running().len(), world.view(running).running_containers as usize);

    world.node("a").set_trouble("");
    world.run();
    assert_eq!(world.tasks_of(waiting).len(), 1);
}

#[test]
fn masters_that_fail_for_their_disks_cost_no_attempt() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    for attempt in 1..=3 {
        world.exit(id.attempt(attempt).container(1, 1), DISKS_FAILED);
        world.run();
    }
    assert_eq!((world.view(id).state(), world.view(id).attempt), (Running, 4));
}

#[test]
fn when_no_disk_recovers_those_who_wait_fail_with_the_reason_and_still_clean_up() {
    let mut world = World::with([node("a", 4096, 2)]);
    let working = world.submit(1);
    world.node("a").set_trouble("its disk is full");
    world.run();
    let waiting = world.submit(1);
    world.wait(60_000);
    world.exit(world.cleanups[0], DISKS_FAILED);
    world.run();
    assert!(
        world.view(waiting).state() == Failed && world.view(waiting).diagnostics.contains("disk is full")
    );
    assert_eq!((world.view(working).state(), world.cleanups.len()), (Running, 1));
}

#[test]
fn a_node_that_announces_a_restart_gets_no_work_and_its_whole_grace() {
    let mut world = World::with([node("a", 8192, 1), node("b", 4096, 2)]);
    let id = world.submit(1);
    world.node("b").announce_restart(GRACE as u32);
    world.run();
    let other = world.submit(3);
    world.wait(GRACE - 1000);
    assert_eq!(world.cluster.nodes()[1].state(), NodeState::Shutdown);
    assert_eq!((world.view(id).running_containers, world.tasks_of(other).len()), (2, 1));
    world.wait(1000);
    assert_eq!(world.cluster.nodes()[1].state(), NodeState::Lost);
}

#[test]
fn the_grace_outlasts_a_restart_of_the_resourcemanager() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    world.node("a").announce_restart(GRACE as u32);
    world.run();
    world.restart();
    world.wait(5 * EXPIRY);
    world.connect_node("a");
    world.run();
    assert_eq!((world.view(id).attempt, world.view(id).running_containers), (1, 2));
}

#[test]
fn an_unstarted_grant_lapses_when_its_node_registers_again() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { size: Some(task()), count: 1, ..Ask::default() });
    world.connect_node("a");
    world.run();
    let [.., granted, lapsed] = &world.masters[&id.attempt(1)].heard[..] else { panic!() };
    assert_eq!(
        (lapsed.completions[0].exit_status, world.view(id).running_containers),
        (KILLED_BY_RESOURCEMANAGER, 1)
    );
    assert_ne!(world.nodes["a"].terms, Some((1, granted.grants[0].registration_number)));
}

#[test]
fn a_container_that_was_to_stop_ends_at_once_if_its_node_returns_without_it() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { size: Some(task()), count: 1, ..Ask::default() });
    world.disconnect_node("a");
    let releases = vec![id.attempt(1).container(1, 2)];
    let release = FromMaster { acknowledged: 2, releases, ..FromMaster::default() };
    world.handle(Event::MasterSaid(id.attempt(1), release)).unwrap();
    world.connect_node("a");
    assert_eq!(world.view(id).running_containers, 1);
    world.run();
    assert_eq!(world.masters[&id.attempt(1)].heard.last().unwrap().completions[0].exit_status, ABORTED);
}

#[test]
fn a_node_that_flaps_and_changes_size_counts_once_at_its_latest_size() {
    let mut world = World::with([node("a", 4096, 1)]);
    let id = world.submit(9);
    for cores in 2..6 {
        world.disconnect_node("a");
        world.node("a").registration = node("a", 4096, cores);
        world.connect_node("a");
        world.run();
        world.cluster.audit();
        assert_eq!(world.tasks_of(id).len() as u64, cores);
    }
}
