//! Who holds a key, and for how long.

use ryarn_proto::{ApplicationId, FinalStatus, Submission, SubmissionKey};
use tonic::{Code, Status};

use super::world::{World, node, submission, task};
use crate::cluster::Event;

fn key(text: &str, step: u32) -> SubmissionKey {
    SubmissionKey { text: text.into(), step }
}

fn submit(world: &mut World, key: &SubmissionKey, tasks: Option<u32>) -> Result<ApplicationId, Status> {
    world.try_submit(Submission { key: Some(key.clone()), ..submission(task()) }, tasks)
}

fn holder(world: &World, key: &SubmissionKey) -> Option<ApplicationId> {
    world.cluster.key_holder("ann", key)?.id
}

#[test]
fn of_two_submissions_with_one_users_key_the_first_wins_even_before_it_is_stored() {
    let (mut world, nightly) = (World::with([]), key("nightly", 0));
    let first = submit(&mut world, &nightly, None).unwrap();
    assert_eq!(submit(&mut world, &nightly, None).unwrap_err().code(), Code::AlreadyExists);
    let repeat = Submission { id: Some(first), key: Some(nightly.clone()), ..submission(task()) };
    world.handle(Event::Submit("ann".into(), Box::new(repeat))).unwrap();

    submit(&mut world, &key("nightly", 1), None).unwrap();
    world.user = "bob";
    submit(&mut world, &nightly, None).unwrap();
    assert_eq!(holder(&world, &nightly), Some(first));
    for text in ["", &"k".repeat(256)] {
        assert_eq!(submit(&mut world, &key(text, 0), None).unwrap_err().code(), Code::InvalidArgument);
    }
}

#[test]
fn a_killed_application_frees_its_key_once_its_containers_are_gone() {
    let (mut world, nightly) = (World::with([node("a", 4096, 4)]), key("nightly", 0));
    let killed = submit(&mut world, &nightly, Some(1)).unwrap();
    world.run();
    world.handle(Event::Kill(killed, "ann".into())).unwrap();
    world.run();
    assert_eq!(holder(&world, &nightly), Some(killed), "it is still cleaning up");
    world.finish_work();
    assert_eq!(holder(&world, &nightly), None);

    let second = submit(&mut world, &nightly, None).unwrap();
    world.run();
    world.restart();
    assert_eq!(holder(&world, &nightly), Some(second));
}

#[test]
fn success_keeps_the_key_through_restarts_until_the_application_is_forgotten() {
    let (mut world, nightly) = (World::with([node("a", 4096, 4)]), key("nightly", 0));
    let id = submit(&mut world, &nightly, Some(0)).unwrap();
    world.run();
    assert_eq!(world.view(id).final_status(), FinalStatus::Succeeded);
    world.restart();
    world.connect_node("a");
    assert_eq!(submit(&mut world, &nightly, None).unwrap_err().code(), Code::AlreadyExists);

    while world.cluster.record(id).is_some() {
        assert_eq!(holder(&world, &nightly), Some(id));
        world.submit(0);
    }
    submit(&mut world, &nightly, None).unwrap();
}
