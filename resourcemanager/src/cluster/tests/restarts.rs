//! What a new ResourceManager makes of the store and the nodes.

use ryarn_proto::ApplicationState::{Failed, Killed, Running};
use ryarn_proto::FinalStatus;

use super::world::{EXPIRY, World, node};
use crate::cluster::Event;

#[test]
fn running_containers_go_on_and_an_exit_meanwhile_is_reported() {
    let mut world = World::with([node("a", 4096, 1), node("b", 4096, 1)]);
    let id = world.submit(2);
    let [done, busy] = world.tasks_of(id)[..] else { panic!() };
    world.restart();
    world.exit(done, 0);
    for name in ["a", "b"] {
        world.connect_node(name);
        world.run();
    }
    let greeting = world.masters[&id.attempt(1)].heard.iter().rfind(|it| it.sequence == 1).unwrap();
    assert_eq!(greeting.registered.as_ref().unwrap().containers, [busy]);
    assert_eq!(greeting.completions[0].container, Some(done));
    assert_eq!((world.view(id).attempt, world.view(id).running_containers), (1, 2));
}

#[test]
fn new_applications_run_while_older_ones_wait_for_a_missing_node() {
    let mut world = World::with([node("a", 8192, 1), node("b", 4096, 1)]);
    let old = world.submit(1);
    world.restart();
    world.connect_node("b");
    let new = world.submit(0);
    assert_eq!(world.view(new).final_status(), FinalStatus::Succeeded);
    assert!(world.view(old).diagnostics.contains("1 node(s) to return"));
    world.wait(EXPIRY);
    assert_eq!((world.view(old).state(), world.view(old).attempt), (Running, 2));
}

#[test]
fn a_kill_survives_and_the_clean_up_still_runs() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(2);
    world.handle(Event::Kill(id, "ann".into())).unwrap();
    world.settle();
    world.step_disk();
    world.restart();
    world.connect_node("a");
    world.run();
    world.finish_work();
    assert_eq!((world.view(id).state(), world.cleanups.len()), (Killed, 1));
}

#[test]
fn a_master_hears_that_it_is_over_only_once_that_is_stored() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(1);
    world.handle(Event::Kill(id, "ann".into())).unwrap();
    let answer = |world: &mut World| world.handle(Event::MasterAttached(id.attempt(1))).unwrap_err().code();
    assert_eq!(answer(&mut world), tonic::Code::Unavailable);
    world.run();
    assert_eq!(answer(&mut world), tonic::Code::FailedPrecondition);
}

#[test]
fn an_unreadable_record_fails_only_its_application() {
    let mut world = World::with([node("a", 4096, 2)]);
    let [damaged, whole] = [(); 2].map(|()| world.submit(1));
    world.disk.applications.insert(damaged, Err("torn".into()));
    world.restart();
    world.connect_node("a");
    world.run();
    assert!(world.view(damaged).state() == Failed && world.view(damaged).diagnostics.contains("torn"));
    assert!(world.running().iter().all(|container| container.application_id() == whole));
    assert_eq!(world.view(whole).state(), Running);
}

#[test]
fn a_master_hears_of_a_node_that_does_not_return_and_so_does_its_successor() {
    let mut world = World::with([node("a", 8192, 1), node("b", 4096, 1)]);
    let id = world.submit(2);
    world.restart();
    world.connect_node("a");
    world.wait(EXPIRY);
    assert_eq!(world.losses_heard(id.attempt(1)), ["b"]);
    world.exit(id.attempt(1).container(1, 1), 1);
    world.run();
    assert_eq!(world.losses_heard(id.attempt(2)), ["b"]);
}

#[test]
fn a_loss_that_the_master_missed_is_told_after_a_restart_and_not_to_new_applications() {
    let mut world = World::with([node("a", 8192, 2), node("b", 4096, 1)]);
    let id = world.submit(3);
    world.disconnect_node("b");
    (0..EXPIRY / 1000).for_each(|_| world.tick());
    world.settle();
    world.step_disk();
    world.restart();
    world.connect_node("a");
    let new = world.submit(None);
    assert_eq!(world.losses_heard(id.attempt(1)), ["b"]);
    assert_eq!(world.losses_heard(new.attempt(1)), [""; 0]);
}

#[test]
fn an_older_application_is_served_while_a_node_is_missing_and_greeted_again_when_it_returns() {
    let mut world = World::with([node("a", 8192, 1), node("b", 4096, 1)]);
    let id = world.submit(3);
    let (master, [near, far]) = (id.attempt(1), world.tasks_of(id)[..].try_into().unwrap());
    let greetings = |world: &World| -> Vec<_> {
        let all = world.masters[&master].heard.iter().filter_map(|message| message.registered.as_ref());
        all.skip(1).map(|it| (it.incomplete, it.containers.contains(&far))).collect()
    };
    world.restart();
    world.connect_node("a");
    world.exit(near, 0);
    world.wait(1000);
    assert_eq!(greetings(&world), [(true, false)]);
    assert!(world.running().iter().any(|container| container.epoch() == 2), "nothing was granted");

    world.connect_node("b");
    world.run();
    assert_eq!(greetings(&world), [(true, false), (false, true)]);
    assert!(world.running().contains(&far));
}

#[test]
fn masters_that_ran_on_or_ended_meanwhile_are_still_shown() {
    let mut world = World::with([node("a", 8192, 4)]);
    let [running, failed] = [(); 2].map(|()| world.submit(1));
    let before = world.view(running).masters;
    world.restart();
    world.exit(failed.attempt(1).container(1, 1), 7);
    world.connect_node("a");
    world.run();
    assert!(before.len() == 1 && world.view(running).masters == before);
    let [first, second] = &world.view(failed).masters[..] else { panic!() };
    assert!(first.cause.contains("exit status 7") && second.cause.is_empty());
}
