use super::*;
use crate::job::shuffle::MAX_COMPLAINTS;

pub(super) fn other_records() -> Done {
    Done { fingerprint: 7, ..Done::default() }
}

/// Both maps have finished, on nodes a and b, and reduces 0 and 1 run there and have been told so.
pub(super) fn reducing(reducers: u32) -> (Cluster, ContainerId, ContainerId) {
    let (mut cluster, a, b) = halfway(reducers);
    cluster.finish(b);
    [a, b].into_iter().for_each(|reduce| cluster.drain(reduce));
    (cluster, a, b)
}

#[test]
fn lost_output_is_made_again_only_if_a_reduce_had_yet_to_fetch_it() {
    let (mut cluster, reduce, _) = reducing(1);
    cluster.lose("b");
    assert_eq!(
        (&cluster.containers[&reduce].lost_nodes[..], cluster.wanted()),
        (&["b".to_owned()][..], [0, 0])
    );
    cluster.complain(reduce, &map_attempt(1, 0));
    assert_eq!((cluster.running(reduce), cluster.wanted()), (Some((Reduce, 0, 0)), [1, 0]));
}

#[test]
fn a_lost_nodes_maps_run_again_in_one_wave_for_a_reduce_that_has_yet_to_begin() {
    let mut cluster = Cluster::new(Plan { slowstart: 1.0, ..plan(5, 1) });
    let [lost, _] = ["a", "b"].map(|node| cluster.start(Map, node));
    (0..4).for_each(|_| cluster.finish(lost));
    cluster.lose("a");
    assert_eq!(cluster.wanted(), [4, 0]);
}

#[test]
fn lost_output_that_a_running_reduce_was_never_told_of_is_made_again_unasked() {
    let (mut cluster, _, b) = halfway(1);
    cluster.finish(b);
    cluster.lose("b");
    assert_eq!(cluster.wanted(), [1, 0]);
}

#[test]
fn hundreds_of_complaints_cause_one_rerun_elsewhere_and_cost_the_reduces_nothing() {
    let mut cluster = Cluster::new(plan(1, 200));
    let first = cluster.start(Map, "a");
    cluster.finish(first);
    let reduces = [(); 199].map(|()| cluster.start(Reduce, "b"));
    reduces.into_iter().for_each(|reduce| cluster.complain(reduce, &map_attempt(0, 0)));
    assert_eq!((cluster.wanted(), cluster.avoided()), ([1, 0], &["a".to_owned()][..]));
    let again = cluster.start(Map, "b");
    cluster.finish(again);
    for reduce in reduces {
        cluster.drain(reduce);
        assert_eq!(cluster.containers[&reduce].told[&0], map_attempt(0, 1));
    }
    assert_eq!(["Launched map tasks", "Launched reduce tasks"].map(|name| cluster.counter(name)), [2, 200]);
}

#[test]
fn a_complaint_from_before_the_rerun_leaves_the_new_output_valid() {
    let (mut cluster, a, b) = reducing(2);
    cluster.complain(b, &map_attempt(0, 0));
    let again = cluster.start(Map, "c");
    cluster.finish(again);
    cluster.complain(a, &map_attempt(0, 0));
    assert_eq!((cluster.wanted(), cluster.job.tasks(Map).done), ([0, 0], 2));
}

#[test]
fn corruption_found_while_merging_reruns_the_map_and_only_that_reduce() {
    let (mut cluster, a, b) = reducing(2);
    cluster.fail(b, Failed { unreadable_maps: vec![map_attempt(0, 0)], ..Failed::default() });
    let again = cluster.start(Map, "b");
    cluster.finish(again);
    assert_eq!([a, again].map(|id| cluster.running(id)), [Some((Reduce, 0, 0)), Some((Reduce, 1, 1))]);
    assert_eq!(cluster.counter("Failed reduce tasks"), 0);
}

#[test]
fn a_reduce_whose_disk_fills_moves_and_no_map_is_blamed() {
    let (mut cluster, _, b) = reducing(2);
    cluster.fail(b, Failed { cause: "cannot store fetched map output".into(), ..Failed::default() });
    assert_eq!((cluster.wanted(), cluster.avoided()), ([0, 1], &["b".to_owned()][..]));
}

#[test]
fn output_that_is_never_readable_moves_the_reduce_and_in_the_end_fails_the_job() {
    let (mut cluster, _, mut reduce) = reducing(2);
    for number in 0..MAX_COMPLAINTS {
        cluster.complain(reduce, &map_attempt(0, number));
        assert_eq!(cluster.running(reduce).is_some(), number == 0);
        if cluster.end.is_none() {
            let again = cluster.start(Map, &format!("node {number}"));
            cluster.finish(again);
            reduce = if number == 0 { reduce } else { again };
        }
    }
    assert!(cluster.failure().starts_with("map 0 was run 4 times"));
}

#[test]
fn a_rerun_with_other_records_reruns_the_reduces_that_took_the_old_ones() {
    let (mut cluster, a, b) = reducing(4);
    cluster.finish(a);
    cluster.complain(b, &map_attempt(0, 0));
    let again = cluster.start(Map, "c");
    let untold = cluster.start(Reduce, "d");
    cluster.finish_with(again, other_records());
    assert_eq!([a, b, untold].map(|id| cluster.running(id)), [None, None, Some((Reduce, 3, 0))]);
    (0..3).for_each(|_| cluster.finish(again));
    cluster.finish(untold);
    let parts = cluster.end.clone().unwrap().unwrap();
    assert!(parts.len() == 4 && parts.iter().all(|part| cluster.read[&part.attempt] == [7, 0]));
    assert_eq!(cluster.counter("reduce"), 4);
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

#[test]
fn a_rerun_maps_counters_replace_its_first_under_this_master_and_the_next() {
    let emitted = |value| vec![Counter { group: "g".into(), name: "emitted".into(), value }];
    let mut cluster = Cluster::new(plan(1, 1));
    let first = cluster.start(Map, "a");
    cluster.finish_with(first, Done { counters: emitted(5), ..Done::default() });
    cluster.lose("a");
    let again = cluster.start(Map, "b");
    cluster.finish_with(again, Done { counters: emitted(3), ..other_records() });
    assert_eq!(cluster.counter("emitted"), 3);
    cluster.restart(0);
    assert_eq!(cluster.counter("emitted"), 3);
}
