//! Seeded runs with crashes, broken streams and late messages. A failure names its seed, which replays it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ryarn_proto::{ApplicationId, ApplicationState, FinalStatus, Resources};

use super::peers::FakeNode;
use super::world::{EXPIRY, World, node, submission};
use crate::cluster::Event;

const NODES: [&str; 3] = ["a", "b", "c"];

fn disturb(world: &mut World, random: &mut Rng) {
    let name = NODES[random.usize(..NODES.len())];
    let container = random.choice(world.running());
    let master = random.choice(world.running().into_iter().filter(|id| id.is_master()).collect::<Vec<_>>());
    match (random.u32(..200), container, master) {
        (0, ..) => world.restart(),
        (1..=2, ..) => world.disconnect_node(name),
        (3, ..) => {
            world.disconnect_node(name);
            let rebooted = FakeNode::new(world.nodes[name].registration.clone());
            world.nodes.insert(name.into(), rebooted);
        }
        (4, ..) => (0..EXPIRY / 1000).for_each(|_| world.tick()),
        (5..=6, Some(container), _) => world.exit(container, 1),
        (7, Some(container), _) => {
            world.handle(Event::Kill(container.application_id(), "ann".into())).unwrap()
        }
        (8..=9, _, Some(master)) => world.disconnect_master(master.attempt_id()),
        (10..=14, ..) => {
            let size = Resources::new(random.u64(1..=1500), random.u64(..=2) * 500);
            // It is refused if only small nodes are left.
            let _ = world.try_submit(submission(size), Some(random.u32(..6)));
        }
        (15..=24, ..) if world.nodes[name].wire.is_none() => world.connect_node(name),
        (25..=29, ..) => world.tick(),
        (30..=44, Some(container), _) if !container.is_master() => world.exit(container, 0),
        (45..=64, ..) => drop(world.step_disk()),
        (65, ..) => world.node(name).set_trouble("full"),
        (66..=68, ..) => world.node(name).set_trouble(""),
        (69, ..) => world.node(name).announce_restart(30_000),
        (70..=119, _, Some(master)) => drop(world.step_master(master)),
        _ => drop(world.step_node(name)),
    }
}

/// Returns how each application ended.
fn run(seed: u64) -> BTreeMap<ApplicationId, (ApplicationState, FinalStatus)> {
    let mut random = Rng::with_seed(seed);
    let mut world = World::with(NODES.map(|name| node(name, random.u64(1024..4096), random.u64(1..=3))));
    let (mut acknowledged, mut ended) = (BTreeSet::new(), BTreeMap::new());
    let mut check = |world: &World| {
        world.cluster.audit();
        acknowledged.extend(world.cluster.application_ids(None).filter(|&id| world.cluster.is_saved(id)));
        for &id in &acknowledged {
            let view = world.cluster.application(id).expect("an acknowledged application was forgotten");
            let now = (view.state(), view.final_status());
            if now.0.is_final() || ended.contains_key(&id) {
                assert_eq!(*ended.entry(id).or_insert(now), now, "{id} changed after its end");
            }
        }
    };
    for _ in 0..1000 {
        disturb(&mut world, &mut random);
        // Sometimes several events share one pass.
        if random.u32(..4) > 0 {
            world.settle();
            check(&world);
        }
    }

    for name in NODES {
        world.node(name).set_trouble("");
        world.connect_node(name);
    }
    for _ in 0..500 {
        world.tick();
        world.finish_work();
        check(&world);
        if world.cluster.is_idle() && world.running().is_empty() {
            break;
        }
    }
    assert_eq!(world.cluster.live.keys().next(), None, "an application never ended");
    assert!(world.running().is_empty() && world.cluster.is_idle());
    assert!(world.nodes.values().all(|node| node.applications.is_empty()), "scratch files are left");
    ended
}

#[test]
fn the_books_balance_and_every_application_ends() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..100 {
        let ended = std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed} failed"));
        outcomes.extend(ended.into_values().map(|(_, status)| status));
    }
    assert_eq!(outcomes, [FinalStatus::Succeeded, FinalStatus::Failed, FinalStatus::Killed].into());
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7), run(7));
}
