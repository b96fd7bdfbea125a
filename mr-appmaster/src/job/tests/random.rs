//! Jobs of random shapes on small clusters, under random faults that stop after a while.

use fastrand::Rng;
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER, OVER_MEMORY};

use super::*;

const NODES: [&str; 3] = ["a", "b", "c"];
const FAULTY_STEPS: u32 = 150;

#[test]
fn every_job_ends_with_one_winner_for_each_part() {
    let succeeded = (0..2000).filter(|&seed| run(seed)).count();
    assert!((1000..2000).contains(&succeeded), "{succeeded} succeeded: the faults are too hard or too soft");
}

/// Says whether the job succeeded.
fn run(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let (maps, reducers, slots) = (rng.usize(0..12), rng.u32(0..5), rng.usize(1..6));
    let mut cluster = Cluster::new(Plan {
        reduce_size: Some(Resources::new(128 << rng.u32(0..3), 1000)),
        slowstart: [0.0, 0.05, 0.5, 1.0][rng.usize(0..4)],
        max_map_attempts: 3,
        max_reduce_attempts: 3,
        ..plan(maps, reducers)
    });
    for step in 0.. {
        assert!(step < 10_000, "seed {seed}: the job does not end");
        if cluster.end.is_some() {
            break;
        }
        cluster.now += Duration::from_millis(rng.u64(0..50));
        let ids: Vec<ContainerId> = cluster.containers.keys().copied().collect();
        let wanted = Kind::ALL.into_iter().find(|&kind| cluster.wanted()[kind as usize] > 0);
        match (rng.choice(ids), wanted) {
            (Some(id), _) if step < FAULTY_STEPS && rng.u32(0..8) == 0 => fault(&mut cluster, id, rng),
            (_, Some(kind)) if cluster.containers.len() < slots && rng.bool() => {
                cluster.grant(kind, NODES[rng.usize(..NODES.len())]);
            }
            (Some(id), _) if rng.u32(0..8) > 0 => work(&mut cluster, id, maps),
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
    true
}

fn work(cluster: &mut Cluster, id: ContainerId, maps: usize) {
    let container = &cluster.containers[&id];
    match container.attempt.map(|attempt| attempt.kind) {
        None => cluster.worker(id, WorkerEvent::Connected),
        Some(Kind::Reduce) if container.told.len() < maps => cluster.drain(id),
        Some(_) => cluster.finish(id),
    }
}

fn fault(cluster: &mut Cluster, id: ContainerId, rng: &mut Rng) {
    let container = &cluster.containers[&id];
    match rng.u32(0..8) {
        0 => cluster.fail(id, Failed::default()),
        1 => {
            cluster.exit(id, [1, OVER_MEMORY][rng.usize(0..2)]);
            cluster.worker(id, WorkerEvent::Disconnected);
        }
        2 => cluster.exit(id, [ABORTED, KILLED_BY_RESOURCEMANAGER][rng.usize(0..2)]),
        3 => cluster.cluster(ClusterEvent::NodeLost(container.node.clone())),
        4 => cluster.cluster(ClusterEvent::NodeLost(NODES[rng.usize(..NODES.len())].into())),
        5 => {
            let told = rng.choice(container.told.values()).cloned();
            cluster.complain(id, &told.unwrap_or("nonsense".into()));
        }
        6 => cluster.cluster(ClusterEvent::Surplus(rng.u32(0..3))),
        _ => {
            // Late words from a container that was given back, and a grant that crossed a lowered ask.
            let earlier = MASTER.container(0, rng.u64(1..=cluster.granted));
            if !cluster.containers.contains_key(&earlier) {
                cluster.worker(earlier, WorkerEvent::Said(News::Done(Done::default())));
            }
            cluster.grant(Kind::Reduce, NODES[0]);
        }
    }
}
