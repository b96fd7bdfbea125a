use ryarn_proto::exit_status::{ABORTED, OVER_MEMORY};

use super::Kind::{Map, Reduce};
use super::*;
use crate::job::failures::MAX_FAILED_LAUNCHES;

fn panicked() -> Failed {
    Failed { cause: "it panicked".into(), ..Failed::default() }
}

/// Map 0 has finished on node a, where a reduce now runs; map 1 still runs on node b.
fn halfway(reducers: u32) -> (Cluster, ContainerId, ContainerId) {
    let mut cluster = Cluster::new(plan(2, reducers));
    let [a, b] = ["a", "b"].map(|node| cluster.start(Map, node));
    cluster.finish(a);
    (cluster, a, b)
}

#[test]
fn one_map_and_one_reduce_share_one_container() {
    let mut cluster = Cluster::new(plan(1, 1));
    assert_eq!(cluster.wanted(), [1, 0]);
    let worker = cluster.start(Map, "a");
    cluster.finish(worker);
    assert_eq!((cluster.running(worker), cluster.wanted()), (Some((Reduce, 0, 0)), [0, 0]));
    cluster.finish(worker);
    let part = Part { attempt: "attempt_1_0001_r_000000_0".into(), name: "part-0".into() };
    assert_eq!((cluster.end, cluster.reports), (Some(Ok(vec![part])), vec![]));
}

#[test]
fn a_job_without_input_still_runs_its_reduces() {
    assert_eq!(Cluster::new(plan(0, 2)).wanted(), [0, 2]);
    assert_eq!(Cluster::new(plan(0, 0)).end, Some(Ok(vec![])));
}

#[test]
fn reduces_wait_for_slowstart_and_for_every_map_to_have_a_place() {
    let mut cluster = Cluster::new(Plan { slowstart: 0.5, ..plan(3, 2) });
    let [a, b] = ["a", "b"].map(|node| cluster.start(Map, node));
    cluster.finish(a);
    assert_eq!((cluster.running(a), cluster.wanted()), (Some((Map, 2, 0)), [0, 0]));
    cluster.finish(b);
    assert_eq!((cluster.running(b), cluster.wanted()), (Some((Reduce, 0, 0)), [0, 1]));
}

#[test]
fn a_container_too_small_for_a_reduce_is_given_back() {
    let mut cluster = Cluster::new(Plan { reduce_size: Some(Resources::new(512, 1000)), ..plan(1, 1) });
    let worker = cluster.start(Map, "a");
    cluster.finish(worker);
    assert_eq!((cluster.containers.len(), cluster.wanted()), (0, [0, 1]));
}

#[test]
fn containers_that_are_not_wanted_or_are_owed_to_others_are_given_back() {
    let mut cluster = Cluster::new(plan(2, 0));
    let workers = [(); 3].map(|()| cluster.grant(Map, "a"));
    assert_eq!(cluster.containers.len(), 2);
    cluster.worker(workers[0], WorkerEvent::Connected);
    cluster.cluster(ClusterEvent::Surplus(1));
    cluster.finish(workers[0]);
    assert_eq!(cluster.containers.keys().collect::<Vec<_>>(), [&workers[1]]);
}

#[test]
fn the_first_failure_is_shown_at_once_and_the_last_ends_the_job() {
    let mut cluster = Cluster::new(plan(1, 1));
    let first = cluster.start(Map, "a");
    cluster.fail(first, panicked());
    assert!(
        cluster.reports[0].notices[0].starts_with("attempt_1_0001_m_000000_0 failed on node a: it panicked")
    );
    let second = cluster.start(Map, "b");
    cluster.fail(second, panicked());
    assert!(cluster.failure().ends_with("attempt_1_0001_m_000000_1 failed on node b: it panicked"));
    assert_eq!(cluster.counter("Failed map tasks"), 2);
}

#[test]
fn a_workers_last_words_count_even_if_its_exit_is_heard_first() {
    let mut cluster = Cluster::new(plan(1, 1));
    let worker = cluster.start(Map, "a");
    cluster.exit(worker, 1);
    cluster.fail(worker, Failed { permanent: true, ..panicked() });
    assert!(cluster.failure().contains("it panicked"));
}

#[test]
fn a_memory_kill_names_the_input_and_the_setting() {
    let mut cluster = Cluster::new(Plan { max_map_attempts: 1, ..plan(1, 1) });
    let worker = cluster.start(Map, "a");
    cluster.worker(worker, WorkerEvent::Disconnected);
    cluster.exit(worker, OVER_MEMORY);
    assert!(
        ["gone", "/in/words", "mapreduce.map.memory.mb=512"]
            .iter()
            .all(|fact| cluster.failure().contains(fact))
    );
}

#[test]
fn workers_that_never_connect_end_the_job_after_a_few_rounds() {
    let mut cluster = Cluster::new(plan(9, 1));
    for _ in 0..MAX_FAILED_LAUNCHES {
        assert_eq!(cluster.end, None);
        [(); 9]
            .map(|()| cluster.grant(Map, "a"))
            .into_iter()
            .for_each(|worker| cluster.exit(worker, ABORTED));
    }
    assert!(cluster.failure().ends_with("on node a failed to start: gone"));
}

#[test]
fn a_lost_node_costs_no_attempt_and_its_maps_are_counted_once() {
    let mut cluster = Cluster::new(Plan { max_map_attempts: 1, ..plan(2, 1) });
    let lost = cluster.start(Map, "a");
    cluster.finish(lost);
    cluster.cluster(ClusterEvent::NodeLost("a".into()));
    assert_eq!(cluster.wanted(), [2, 0]);
    let worker = cluster.start(Map, "b");
    (0..3).for_each(|_| cluster.finish(worker));
    assert!(matches!(cluster.end, Some(Ok(_))));
    assert_eq!(
        ["map", "Launched map tasks", "Killed map tasks"].map(|name| cluster.counter(name)),
        [2, 4, 1]
    );
}

#[test]
fn lost_output_is_made_again_only_once_it_is_needed() {
    let (mut cluster, reduce, b) = halfway(1);
    cluster.finish(b);
    cluster.drain(reduce);
    cluster.cluster(ClusterEvent::NodeLost("b".into()));
    assert_eq!((cluster.running(reduce), cluster.wanted()), (Some((Reduce, 0, 0)), [0, 0]));
    cluster.complain(reduce, "attempt_1_0001_m_000001_0");
    assert_eq!((cluster.wanted(), cluster.counter("Failed reduce tasks")), ([1, 0], 0));
}

#[test]
fn unreadable_output_restarts_every_reduce_that_was_told_of_it_and_only_once() {
    let (mut cluster, first, b) = halfway(2);
    let second = cluster.start(Reduce, "c");
    cluster.complain(first, "attempt_1_0001_m_000000_0");
    assert_eq!((cluster.running(second), cluster.wanted()), (None, [1, 0]));
    (0..2).for_each(|_| cluster.finish(b));
    assert_eq!(cluster.containers[&b].told[&0], "attempt_1_0001_m_000000_1");
    cluster.complain(b, "attempt_1_0001_m_000000_0");
    assert_eq!(cluster.wanted(), [0, 2]);
}

#[test]
fn reduces_yield_one_at_a_time_to_a_map_that_has_no_room() {
    let (mut cluster, old, map) = halfway(2);
    cluster.now += Duration::from_millis(1);
    let young = cluster.start(Reduce, "c");
    cluster.fail(map, panicked());
    assert_eq!(cluster.containers.len(), 2);
    while cluster.running(young).is_some() {
        cluster.wait();
    }
    assert_eq!((cluster.running(old), cluster.wanted()), (Some((Reduce, 0, 0)), [1, 0]));
}

#[test]
fn a_second_masters_attempts_have_other_names() {
    let attempt = Attempt { kind: Map, task: 3, number: 1 };
    assert_eq!(attempt.name(AttemptId { number: 2, ..MASTER }), "attempt_1_0001_m_000003_1001");
}

#[test]
fn a_hundred_thousand_maps_reach_a_reduce_in_batches_with_few_reports() {
    let mut cluster = Cluster::new(plan(100_000, 1));
    let worker = cluster.start(Map, "a");
    for _ in 0..100_000 {
        cluster.now += Duration::from_micros(10);
        cluster.finish(worker);
    }
    assert!(cluster.containers[&worker].told.len() < 10_000 && cluster.reports.len() <= 5);
    cluster.drain(worker);
    assert_eq!(cluster.containers[&worker].told.len(), 100_000);
}
