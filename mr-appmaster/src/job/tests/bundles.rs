use ryarn_proto::exit_status::OVER_MEMORY;

use super::*;

fn slight(followers: u32) -> Done {
    Done { followers, is_slight: true, ..Done::default() }
}

/// Of 100 maps, the first three are done. Map 3 runs on node a, and has been offered maps 4 to 6.
fn bundling() -> (Cluster, ContainerId) {
    let mut cluster = Cluster::new(Plan { bundles_maps: true, ..plan(100, 1) });
    let worker = cluster.start(Map, "a");
    cluster.finish_with(worker, slight(0));
    cluster.finish_with(worker, slight(1));
    assert_eq!(bundle(&cluster, worker), (3, Followers::Offered(3)));
    (cluster, worker)
}

fn bundle(cluster: &Cluster, worker: ContainerId) -> (u32, Followers) {
    (cluster.running(worker).unwrap().1, cluster.containers[&worker].followers.unwrap())
}

#[test]
fn followers_that_were_not_reached_wait_again_and_heavy_maps_get_none() {
    let (mut cluster, worker) = bundling();
    cluster.finish_with(worker, Done { followers: 1, ..Done::default() });
    assert_eq!(cluster.running(worker), Some((Map, 5, 0)));
    assert_eq!(bundle(&cluster, worker).1.count(), 0);
    assert_eq!([cluster.counter("map"), cluster.counter("Launched map tasks")], [5, 6]);
}

#[test]
fn a_follower_fails_in_its_own_name() {
    let (mut cluster, worker) = bundling();
    cluster.fail(worker, Failed { culprit: Some(2), permanent: true, ..panicked() });
    assert!(cluster.failure().starts_with(&map_attempt(5, 0)), "{}", cluster.failure());
}

#[test]
fn when_a_bundle_dies_no_map_is_charged_and_each_runs_alone() {
    let (mut cluster, worker) = bundling();
    cluster.exit(worker, OVER_MEMORY);
    cluster.worker(worker, WorkerEvent::Disconnected);
    let worker = cluster.start(Map, "a");
    for task in 3..7 {
        assert_eq!(bundle(&cluster, worker), (task, Followers::Fixed(0)));
        cluster.finish_with(worker, slight(0));
    }
    assert_eq!(
        (bundle(&cluster, worker), cluster.counter("Failed map tasks")),
        ((7, Followers::Offered(1)), 0)
    );
}

#[test]
fn a_lost_bundle_is_made_again_whole_even_by_the_next_master() {
    let (mut cluster, _) = bundling();
    cluster.lose("a");
    cluster.restart(0);
    let worker = cluster.start(Map, "b");
    cluster.finish(worker);
    assert_eq!(bundle(&cluster, worker), (1, Followers::Fixed(1)));
}
