//! Shares and limits of queues, changes to them, and what those who wait are told.

use ryarn_proto::{ApplicationId, Ask, FinalStatus, FromMaster, Registration, Resources, Submission};

use super::world::{World, node, submission, task};
use crate::cluster::Event;

fn ask(count: u32) -> Ask {
    Ask { size: Some(task()), count, ..Ask::default() }
}

/// Has applications ask for more than there is, all in one pass, and returns what each gets.
fn contend<const N: usize>(world: &mut World, ids: [ApplicationId; N]) -> [usize; N] {
    for id in ids {
        let message = FromMaster { asks: vec![ask(1000)], ..FromMaster::default() };
        world.handle(Event::MasterSaid(id.attempt(1), message)).unwrap();
    }
    world.run();
    ids.map(|id| world.grants(id).len())
}

#[test]
fn guarantees_come_first_and_the_rest_is_borrowed_equally_level_by_level() {
    let file =
        "queue = [{ name = 'a', guarantee = '60%' }, { name = 'a.x', guarantee = '40%' }, { name = 'a.y' },
                         { name = 'b', guarantee = '20%' }]";
    let mut world = World::with_queues(file, [node("n", 1 << 20, 20)]);
    let ids = ["a.x", "a.y", "b"].map(|queue| world.submit_to(queue, None));
    assert_eq!(contend(&mut world, ids), [11, 3, 6]);
}

#[test]
fn a_queue_borrows_up_to_its_maximum_and_says_so() {
    let file = "queue = [{ name = 'a', guarantee = '10%', maximum = '50%' }, { name = 'a.x' }]";
    let mut world = World::with_queues(file, [node("n", 16_384, 8)]);
    let id = world.submit_to("a.x", 9);
    world.wait(1000);
    assert_eq!(world.tasks_of(id).len(), 4);
    assert_eq!(
        world.view(id).diagnostics,
        "waiting for room for 5 containers (each 512 MiB, 1 vcores): (2.25 GiB, 4 vcores) is in use of the \
         `maximum` of the queue \"a.x\", 50% of the cluster (8 GiB, 4 vcores)"
    );
}

#[test]
fn one_user_is_held_to_the_user_limit_and_another_is_not_held_up() {
    let mut world =
        World::with_queues("queue = [{ name = 'a', user_limit = '25%' }]", [node("n", 16_384, 8)]);
    let [first, second] = [(); 2].map(|()| world.submit_to("a", 9));
    world.user = "bob";
    let bobs = world.submit_to("a", 9);
    assert_eq!([first, second, bobs].map(|id| world.tasks_of(id).len()), [2, 0, 2]);
    assert!(world.view(second).diagnostics.contains("`user_limit` for ann of the queue \"a\", 25%"));
}

#[test]
fn fifo_serves_the_oldest_and_a_priority_beats_both_orders() {
    for (order, priority, shares) in
        [("fifo", 0, [6, 0]), ("fair", 0, [3, 3]), ("fifo", 1, [0, 6]), ("fair", 1, [0, 6])]
    {
        let file = format!("queue = [{{ name = 'default', order = '{order}' }}]");
        let mut world = World::with_queues(&file, [node("n", 16_384, 6)]);
        let older = world.submit(None);
        let younger = world.try_submit(Submission { priority, ..submission(task()) }, None).unwrap();
        world.run();
        assert_eq!(contend(&mut world, [older, younger]), shares, "{order} with priority {priority}");
    }
}

#[test]
fn a_priority_above_the_queues_maximum_counts_as_that_maximum() {
    for (priorities, shares) in [([5, 9], [3, 3]), ([4, 9], [0, 6])] {
        let file = "queue = [{ name = 'p', max_priority = 5 }, { name = 'p.a' }]";
        let mut world = World::with_queues(file, [node("n", 16_384, 6)]);
        let ids = priorities.map(|priority| {
            world
                .try_submit(Submission { priority, queue: "p.a".into(), ..submission(task()) }, None)
                .unwrap()
        });
        world.run();
        assert_eq!(contend(&mut world, ids), shares, "{priorities:?}");
    }
}

#[test]
fn borrowed_room_is_owed_to_a_queue_that_has_borrowed_less() {
    let mut world = World::with_queues("queue = [{ name = 'a' }, { name = 'b' }]", [node("n", 16_384, 6)]);
    let [holder, _] = ["a", "b"].map(|queue| world.submit_to(queue, 100));
    world.wait(1000);
    assert_eq!(world.masters[&holder.attempt(1)].surplus, 3);
}

#[test]
fn a_flood_of_jobs_in_a_small_queue_all_finish() {
    let mut world = World::with_queues("queue = [{ name = 'a', maximum = '10%' }]", [node("n", 8192, 16)]);
    let ids: Vec<_> = (0..20).map(|_| world.submit_to("a", 2)).collect();
    assert!(world.view(ids[1]).diagnostics.contains("its master (256 MiB, 0 vcores): masters hold (256 MiB"));
    (0..100).for_each(|_| world.finish_work());
    assert!(ids.iter().all(|&id| world.view(id).final_status() == FinalStatus::Succeeded));
}

#[test]
fn what_a_queue_could_never_hold_is_refused() {
    let mut world =
        World::with_queues("queue = [{ name = 'default', maximum = '10%' }]", [node("n", 8192, 2)]);
    let refusal = world.try_submit(submission(task()), None).unwrap_err();
    assert!(refusal.message().contains("`maximum` of the queue \"default\" is 10%"), "{refusal}");
}

#[test]
fn an_application_moves_with_its_containers_if_the_limits_allow() {
    let file = "queue = [{ name = 'small', maximum = '25%' }, { name = 'large' }]";
    let mut world = World::with_queues(file, [node("n", 16_384, 8)]);
    let id = world.submit_to("small", 5);
    world.handle(Event::Move(id, "large".into())).unwrap();
    world.run();
    assert_eq!(world.tasks_of(id).len(), 5);
    let refusal = world.handle(Event::Move(id, "small".into())).unwrap_err();
    assert!(refusal.message().contains("it holds (2.75 GiB, 5 vcores)"), "{refusal}");
    world.restart();
    assert_eq!(world.view(id).queue, "large");
}

#[test]
fn applications_of_a_removed_queue_run_to_their_end_even_across_a_restart() {
    let mut world = World::with_queues("queue = [{ name = 'old' }]", [node("n", 16_384, 2)]);
    let id = world.submit_to("old", 6);
    world.set_queues("queue = [{ name = 'new' }]");
    assert!(world.try_submit(Submission { queue: "old".into(), ..submission(task()) }, None).is_err());
    world.finish_work();
    world.restart();
    world.connect_node("n");
    world.run();
    let names = |world: &World| {
        Vec::from_iter(world.cluster.queue_views().into_iter().map(|it| (it.name, it.removed)))
    };
    assert_eq!(names(&world), [("new".into(), false), ("old".into(), true)]);
    (0..3).for_each(|_| world.finish_work());
    assert_eq!(world.view(id).final_status(), FinalStatus::Succeeded);
    assert_eq!(names(&world), [("new".into(), false)]);
}

#[test]
fn applications_stay_under_the_maximum_of_a_queue_that_is_given_children() {
    let lab = "{ name = 'lab', maximum = '25%' }";
    let mut world = World::with_queues(&format!("queue = [{lab}]"), [node("n", 16_384, 8)]);
    let id = world.submit_to("lab", 8);
    world.set_queues(&format!("queue = [{lab}, {{ name = 'lab.new' }}]"));
    let new = world.submit_to("lab.new", 8);
    world.pass_time(1000);
    assert_eq!([id, new].map(|id| world.tasks_of(id).len()), [2, 0]);
}

#[test]
fn labels_and_a_count_for_each_node_are_kept_to() {
    let labelled = |name| Registration { labels: vec!["ssd".into()], ..node(name, 8192, 4) };
    let mut world = World::with([node("a", 65_536, 32), labelled("b"), labelled("c")]);
    let id = world.submit(None);
    world.ask(id, 1, Ask { labels: vec!["ssd".into()], max_per_node: 2, ..ask(9) });
    let mut nodes = world.granted_nodes(id);
    nodes.sort();
    assert_eq!(nodes, ["b", "b", "c", "c"]);
    world.wait(1000);
    assert!(
        world
            .view(id)
            .diagnostics
            .ends_with("of the 2 nodes that it can use, it has as many as it allows itself on 2")
    );

    let refusal = world.try_submit(Submission { labels: vec!["tape".into()], ..submission(task()) }, None);
    assert!(
        refusal.unwrap_err().message().contains("none of the 3 node(s) that could run it has the labels")
    );
}

#[test]
fn a_wait_for_room_names_each_resource_and_its_nodes() {
    let mut world = World::with([node("a", 16_384, 1), node("b", 16_384, 1), node("c", 600, 4)]);
    world.submit(3);
    let id = world.submit(1);
    assert_eq!(
        world.view(id).diagnostics,
        "waiting for room for a container (512 MiB, 1 vcores): of the 3 nodes that it can use, memory short on \
         1, vcores short on 2"
    );
}

#[test]
fn an_ask_that_can_never_fit_is_told_why() {
    let large = Some(Resources::new(512, 9000));
    for (ask, words) in [
        (Ask { labels: vec!["tape".into()], ..ask(1) }, "the label \"tape\" is on none of the 2 nodes"),
        (Ask { size: large, ..ask(1) }, "more vcores than any node has"),
        (Ask { gang: true, ..ask(9) }, "would hold only 8"),
        (Ask { gang: true, max_per_node: 1, ..ask(3) }, "would hold only 2, at 1 a node"),
        (Ask { gang: true, ..ask(7) }, "over the `maximum` of the queue \"default\", 75%"),
        (Ask { strict: true, hosts: [("z".into(), 1)].into(), ..ask(1) }, "bound to 1 hosts or racks"),
    ] {
        let file = "queue = [{ name = 'default', maximum = '75%' }]";
        let mut world = World::with_queues(file, [node("a", 8192, 4), node("b", 8192, 4)]);
        let id = world.submit(None);
        world.ask(id, 1, ask);
        let reason = world.view(id).diagnostics;
        assert!(reason.contains("cannot fit") && reason.contains(words), "{reason}");
        assert!(world.grants(id).is_empty());
    }
}

#[test]
fn a_malformed_ask_is_refused_by_its_field() {
    let minus_one = Resources { named: [("gpu".into(), -1i64 as u64)].into(), ..task() };
    for (ask, field) in [
        (ask(-1i32 as u32), "asks.count"),
        (Ask { gang: true, ..ask(5000) }, "asks.count"),
        (Ask { size: Some(minus_one), ..ask(1) }, "asks.size"),
        (Ask { size: Some(Resources::new(0, 1)), ..ask(1) }, "asks.size"),
        (Ask { max_per_node: -2i32 as u32, ..ask(1) }, "asks.max_per_node"),
        (Ask { hosts: [("a".into(), u32::MAX)].into(), ..ask(1) }, "asks.hosts"),
        (Ask { labels: vec![String::new()], ..ask(1) }, "asks.labels"),
    ] {
        let mut world = World::with([node("a", 8192, 4)]);
        let message = FromMaster { asks: vec![ask], ..FromMaster::default() };
        let attempt = world.submit(None).attempt(1);
        let refusal = world.handle(Event::MasterSaid(attempt, message)).unwrap_err();
        assert!(refusal.message().contains(&format!("`{field}`")), "{refusal}");
    }
}
