//! Jobs of random shapes on small clusters, under random faults that stop after a while.

use fastrand::Rng;
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER, OVER_MEMORY};

use super::*;

const NODES: [&str; 3] = ["a", "b", "c"];
const FAULTY_STEPS: u32 = 150;

#[test]
fn every_job_ends_with_one_winner_for_each_part_and_all_have_read_the_same() {
    let succeeded = (0..2000).filter(|&seed| run(seed)).count();
    assert!((1000..2000).contains(&succeeded), "{succeeded} succeeded: the faults are too hard or too soft");
}

/// Says whether the job succeeded.
fn run(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let (maps, reducers, slots) = (rng.usize(0..12) << (seed % 2 * 2), rng.u32(0..5), rng.usize(1..3));
    let (nodes, versions) = (&NODES[..rng.usize(1..=NODES.len())], rng.u64(1..4));
    let mut cluster = Cluster::new(Plan {
        reduce_size: Some(Resources::new(128 << rng.u32(0..3), 1000)),
        slowstart: [0.0, 0.05, 0.5, 1.0][rng.usize(0..4)],
        max_map_attempts: 3,
        max_reduce_attempts: 3,
        task_timeout_millis: [0, 20_000][rng.usize(0..2)],
        max_node_failures: rng.u32(1..4),
        bundles_maps: seed % 2 == 1 && reducers > 0,
        speculate_maps: rng.bool(),
        speculate_reduces: rng.bool(),
        splits: (0..maps).map(|_| split(rng)).collect(),
        ..plan(maps, reducers)
    });
    for step in 0.. {
        assert!(step < 10_000, "seed {seed}: the job does not end");
        if cluster.end.is_some() {
            break;
        }
        cluster.now += Duration::from_millis(rng.u64(0..50));
        let ids: Vec<ContainerId> = cluster.containers.keys().copied().collect();
        match rng.choice(ids) {
            Some(id) if step < FAULTY_STEPS && rng.u32(0..8) == 0 => fault(&mut cluster, id, rng),
            _ if rng.bool() && cluster.schedule(nodes, slots).is_some() => {}
            Some(id) if rng.u32(0..8) > 0 => {
                let (fingerprint, followers) = (rng.u64(..versions), rng.u32(..8));
                work(&mut cluster, id, Done { fingerprint, followers, is_slight: true, ..Done::default() });
            }
            _ => cluster.wait(),
        }
    }
    let Some(Ok(parts)) = &cluster.end else { return false };
    let names: BTreeSet<&str> = parts.iter().map(|part| &*part.name).collect();
    let expected = if reducers == 0 { maps } else { reducers as usize };
    assert_eq!((parts.len(), names.len()), (expected, expected), "seed {seed}");
    assert_eq!(
        ["map", "reduce"].map(|name| cluster.counter(name)),
        [maps as i64, reducers.into()],
        "seed {seed}"
    );
    let read: BTreeSet<_> = parts.iter().map(|part| &cluster.read[&part.attempt]).collect();
    assert!(read.len() <= 1, "seed {seed}: the reduces read different versions of a map");
    true
}

fn split(rng: &mut Rng) -> Split {
    let hosts = ["a", "a2", "b", "d"].into_iter().filter(|_| rng.u32(..3) == 0).map(Into::into).collect();
    Split { hosts, ..Split::default() }
}

fn work(cluster: &mut Cluster, id: ContainerId, done: Done) {
    let container = &cluster.containers[&id];
    match container.attempt.map(|attempt| attempt.kind) {
        None => cluster.worker(id, WorkerEvent::Connected),
        Some(Reduce) if container.covered.len() < cluster.job.plan.splits.len() => {
            cluster.progress(id, 0.0, 0);
            cluster.drain(id);
        }
        Some(_) => cluster.finish_with(id, done),
    }
}

fn fault(cluster: &mut Cluster, id: ContainerId, rng: &mut Rng) {
    let container = &cluster.containers[&id];
    match rng.u32(0..17) {
        0 => cluster.fail(id, Failed::default()),
        14 | 15 => cluster.fail(id, Failed { culprit: Some(rng.u32(..4)), ..Failed::default() }),
        1 => {
            cluster.exit(id, [1, OVER_MEMORY][rng.usize(0..2)]);
            cluster.worker(id, WorkerEvent::Disconnected);
        }
        2 => cluster.exit(id, [ABORTED, KILLED_BY_RESOURCEMANAGER][rng.usize(0..2)]),
        3 => cluster.lose(&container.node.clone()),
        4 => cluster.lose(NODES[rng.usize(..NODES.len())]),
        5 | 12 => {
            let told = rng.choice(container.told.values()).cloned().unwrap_or("nonsense".into());
            match rng.bool() {
                true => cluster.complain(id, &told),
                false => cluster.fail(id, Failed { unreadable_maps: vec![told], ..Failed::default() }),
            }
        }
        6 => cluster.cluster(ClusterEvent::Surplus(rng.u32(0..3))),
        13 => cluster.warn(rng.u64(0..3), rng.u32(0..1000)),
        7 => cluster.restart(rng.usize(0..3)),
        8 => cluster.now += Duration::from_secs(rng.u64(1..100)),
        // Every worker is frozen for a while.
        9 | 10 => cluster.idle(rng.u64(0..6000)),
        11 => {
            cluster.progress(id, [f32::NAN, -1.0, f32::MIN_POSITIVE, 0.5, 2.0][rng.usize(..5)], rng.u64(..))
        }
        _ => {
            // Late words from a container that was given back, and a grant that crossed a lowered ask.
            let earlier = cluster.job.master.container(0, rng.u64(1..=cluster.granted));
            if !cluster.containers.contains_key(&earlier) {
                cluster.worker(earlier, WorkerEvent::Said(News::Done(Done::default())));
            }
            cluster.answer((0, 0), Reduce, NODES[0]);
        }
    }
}
