//! Draining nodes, and revoking credentials.

use ryarn_proto::ApplicationState::Killed;
use ryarn_proto::NodeState::{Decommissioned, Decommissioning, Running};
use ryarn_proto::{FromNode, NodeState};
use tonic::Code;

use super::world::{World, node, submission, task};
use crate::cluster::{Event, Holder};

fn state_of_a(world: &World) -> NodeState {
    world.cluster.node("a").unwrap().state()
}

#[test]
fn a_drain_waits_for_containers_and_for_published_files_and_outlives_a_restart() {
    let mut world = World::with([node("b", 256, 0), node("a", 768, 1)]);
    let id = world.submit(2);
    world
        .handle(Event::NodeSaid("a".into(), FromNode { publishers: vec![id], ..FromNode::default() }))
        .unwrap();
    world.handle(Event::Drain("a".into(), true)).unwrap();
    world.finish_work();
    assert_eq!((state_of_a(&world), world.tasks_of(id).len()), (Decommissioning, 0));
    assert!(world.cluster.node("a").unwrap().health_report.contains(&format!("the end of {id}")));
    assert!(world.view(id).diagnostics.contains("drain"), "{}", world.view(id).diagnostics);

    world.handle(Event::Kill(id, "ann".into())).unwrap();
    world.run();
    world.finish_work();
    assert_eq!(state_of_a(&world), Decommissioned);
    world.restart();
    world.connect_node("a");
    world.connect_node("b");
    let next = world.submit(1);
    assert_eq!((state_of_a(&world), world.tasks_of(next).len()), (Decommissioned, 0));

    world.handle(Event::Drain("a".into(), false)).unwrap();
    world.run();
    assert_eq!((state_of_a(&world), world.tasks_of(next).len()), (Running, 1));
}

#[test]
fn nobody_waits_for_a_drained_node_that_was_stopped() {
    let mut world = World::with([node("a", 4096, 2), node("b", 4096, 2)]);
    world.handle(Event::Drain("a".into(), true)).unwrap();
    let id = world.submit(3);
    world.node("a").announce_restart(600_000);
    world.run();
    world.restart();
    world.connect_node("b");
    world.finish_work();
    assert_eq!((state_of_a(&world), world.tasks_of(id).len()), (Decommissioned, 1));
}

#[test]
fn a_revoked_user_loses_applications_and_cannot_submit_until_added_again() {
    let mut world = World::with([node("a", 4096, 2)]);
    let ann = Holder::User("ann".into());
    assert_eq!(world.handle(Event::Revoke(ann.clone())).unwrap_err().code(), Code::NotFound);
    world.handle(Event::AddUser("ann".into())).unwrap();
    let id = world.submit(1);
    world.handle(Event::Revoke(ann.clone())).unwrap();
    world.run();
    world.finish_work();
    assert_eq!(world.view(id).state(), Killed);

    world.restart();
    assert_eq!(world.try_submit(submission(task()), None).unwrap_err().code(), Code::Unauthenticated);
    world.handle(Event::AddUser("ann".into())).unwrap();
    world.try_submit(submission(task()), None).unwrap();
    assert!(world.cluster.standing(&ann).generation > 0);
}

#[test]
fn a_decision_and_a_restart_do_not_save_a_revoked_users_application() {
    let mut world = World::with([node("a", 4096, 2)]);
    world.handle(Event::AddUser("ann".into())).unwrap();
    let id = world.submit(1);
    world.handle(Event::RecordDecision(id.attempt(1))).unwrap();
    world.handle(Event::Revoke(Holder::User("ann".into()))).unwrap();
    world.run();
    world.restart();
    world.connect_node("a");
    world.wait(601_000);
    assert_eq!(world.cluster.record(id).unwrap().outcome(), Killed);
}

#[test]
fn a_revoked_node_loses_its_containers_and_cannot_return() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    world.handle(Event::Revoke(Holder::Node("a".into()))).unwrap();
    world.node("a").running.clear();
    world.run();
    assert_eq!((state_of_a(&world), world.view(id).running_containers), (Decommissioned, 0));
    let first = world.node("a").connect();
    assert_eq!(
        world.handle(Event::NodeAttached("a".into(), first)).unwrap_err().code(),
        Code::Unauthenticated
    );
}
