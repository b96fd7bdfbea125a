use super::*;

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
fn a_container_too_large_for_a_reduce_is_given_back_only_if_many_wait() {
    for (reducers, kept) in [(3, 1), (100, 0)] {
        let mut cluster =
            Cluster::new(Plan { reduce_size: Some(Resources::new(256, 500)), ..plan(1, reducers) });
        let worker = cluster.start(Map, "a");
        cluster.finish(worker);
        assert_eq!((cluster.containers.len(), cluster.wanted()), (kept as usize, [0, reducers - kept]));
    }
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
fn a_reduce_that_has_all_its_input_does_not_yield() {
    let (mut cluster, working, other) = halfway(2);
    cluster.finish(other);
    cluster.progress(working, 0.5, 100);
    cluster.lose("b");
    cluster.idle(5000);
    assert_eq!((cluster.running(working), cluster.wanted()), (Some((Reduce, 0, 0)), [1, 0]));
}

#[test]
fn reduces_yield_up_to_half_their_room_to_a_lost_nodes_many_maps() {
    let mut cluster = Cluster::new(plan(41, 8));
    let [_, lost] = ["b", "a"].map(|node| cluster.start(Map, node));
    (0..40).for_each(|_| cluster.finish(lost));
    (0..7).for_each(|_| _ = cluster.start(Reduce, "b"));
    cluster.lose("a");
    cluster.pass(10_000, |cluster| {
        if let Some(worker) = cluster.schedule(&["b"], 8) {
            cluster.worker(worker, WorkerEvent::Connected);
        }
    });
    assert_eq!(Kind::ALL.map(|kind| cluster.job.tasks(kind).running.len()), [4, 4]);
}
