//! What one user or master may make the ResourceManager hold.

use ryarn_proto::{Ask, FromMaster, Launch, Resources, Submission};
use tonic::Code;

use super::world::{World, node, submission, task};
use crate::cluster::Event;

fn submit_until_refused(world: &mut World, submission: &Submission) -> usize {
    let mut answers = std::iter::repeat_with(|| world.try_submit(submission.clone(), None)).enumerate();
    let (accepted, refusal) = answers.find_map(|(count, answer)| Some((count, answer.err()?))).unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
    accepted
}

fn with_argument(bytes: usize) -> Submission {
    let master = Some(Launch { argv: vec!["x".repeat(bytes)], ..Launch::default() });
    Submission { master, ..submission(task()) }
}

#[test]
fn a_user_gets_half_of_the_places_that_others_leave_and_ended_applications_free_theirs() {
    let mut world = World::with([]);
    let first = world.submit(None);
    assert_eq!(submit_until_refused(&mut world, &submission(task())), 9999);
    world.handle(Event::Kill(first, "ann".into())).unwrap();
    world.run();
    assert_eq!(submit_until_refused(&mut world, &submission(task())), 1);
    world.user = "bob";
    assert_eq!(submit_until_refused(&mut world, &submission(task())), 5000);
}

#[test]
fn submissions_are_bounded_in_bytes_each_and_together() {
    let mut world = World::with([]);
    let refusal = world.try_submit(with_argument(256 << 10), None).unwrap_err();
    assert!(refusal.message().contains("may have 262144"), "{refusal}");
    assert!((1020..1030).contains(&submit_until_refused(&mut world, &with_argument(255 << 10))));
}

#[test]
fn the_oldest_unused_ids_lapse_when_they_name_too_many_uploads() {
    let mut world = World::with([]);
    let ids: Vec<_> =
        (0..33).map(|_| world.cluster.issue_id("ann", vec!["0".repeat(32); 4096]).unwrap()).collect();
    let mut submit = |id| {
        world.handle(Event::Submit("ann".into(), Box::new(Submission { id: Some(id), ..submission(task()) })))
    };
    assert!(submit(ids[0]).unwrap_err().message().contains("has lapsed"));
    submit(ids[1]).unwrap();
}

#[test]
fn tiny_containers_are_rounded_up_and_one_application_holds_only_so_many() {
    let mut world = World::with([node("a", 1 << 30, 1)]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { size: Some(Resources::new(1, 0)), count: i32::MAX as u32, ..Ask::default() });
    world.wait(1000);
    let view = world.view(id);
    assert_eq!((view.running_containers, view.allocated.unwrap().memory_mib), (100_000, 256 + 99_999 * 16));
    assert!(view.diagnostics.ends_with("may hold 100000 containers"), "{}", view.diagnostics);

    let releases = world.grants(id)[0].container.into_iter().collect();
    world.handle(Event::MasterSaid(id.attempt(1), FromMaster { releases, ..FromMaster::default() })).unwrap();
    world.run();
    assert_eq!(world.grants(id).len(), 100_000);
}

#[test]
fn made_up_resources_are_bounded_and_stay_out_of_the_list_of_queues() {
    let mut world = World::with([node("a", 4096, 2)]);
    let id = world.submit(None);
    let ask = |request_id: i64| {
        let size = Some(Resources { named: [(request_id.to_string(), 1)].into(), ..task() });
        Ask { request_id, size, count: 1, ..Ask::default() }
    };
    let say = |asks| Event::MasterSaid(id.attempt(1), FromMaster { asks, ..FromMaster::default() });
    world.handle(say((0..64).map(ask).collect())).unwrap();
    assert_eq!(world.cluster.queue_views()[0].pending, Some(Resources::new(64 * 512, 64_000)));
    assert!(world.handle(say(vec![ask(64)])).unwrap_err().message().contains("64 distinct sizes"));
}

#[test]
fn the_last_of_a_messages_asks_under_one_key_counts() {
    let mut world = World::with([node("a", 4096, 4)]);
    let id = world.submit(None);
    let asks = [3, 1, 2].map(|count| Ask { size: Some(task()), count, ..Ask::default() }).into();
    world.handle(Event::MasterSaid(id.attempt(1), FromMaster { asks, ..FromMaster::default() })).unwrap();
    world.run();
    assert_eq!(world.grants(id).len(), 2);
}
