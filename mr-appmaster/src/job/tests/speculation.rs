use fastrand::Rng;
use ryarn_proto::Empty;

use super::*;

fn speculative(maps: usize, reducers: u32) -> Plan {
    Plan { speculate_maps: true, speculate_reduces: true, ..plan(maps, reducers) }
}

/// Map 0 has taken a second on node a, and the other maps have run as long on node b.
fn one_done<const N: usize>(plan: Plan) -> (Cluster, ContainerId, [ContainerId; N]) {
    let mut cluster = Cluster::new(plan);
    let first = cluster.start(Map, "a");
    let others = [(); N].map(|()| cluster.start(Map, "b"));
    cluster.idle(1000);
    cluster.finish(first);
    (cluster, first, others)
}

/// Has each attempt go on at the pace that would finish it in so many seconds.
fn crawl(cluster: &mut Cluster, millis: u64, attempts: &[(ContainerId, f32)]) {
    cluster.pass(millis, |cluster| {
        for &(id, seconds) in attempts {
            let Some(container) = cluster.containers.get(&id) else { continue };
            cluster.progress(id, (cluster.now - container.since).as_secs_f32() / seconds, 9);
        }
    });
}

#[test]
fn the_first_of_two_attempts_to_finish_is_the_only_winner() {
    for winner in 0..2 {
        let (mut cluster, _, [slow]) = one_done(speculative(2, 0));
        crawl(&mut cluster, 1500, &[(slow, 20.0)]);
        assert_eq!((cluster.wanted(), cluster.avoided()), ([1, 0], &["b".to_owned()][..]));
        let attempts = [slow, cluster.start(Map, "a")];
        cluster.finish(attempts[winner]);
        cluster.say(attempts[1 - winner], News::Done(Done { part_name: "part-1".into(), ..Done::default() }));
        assert_eq!(cluster.counter("Time spent by duplicated map tasks (ms)"), [0, 2500][winner]);
        for _ in 0..2 {
            let parts = cluster.end.clone().unwrap().unwrap();
            assert_eq!((parts.len(), &parts[1].attempt), (2, &map_attempt(1, winner as u32)));
            cluster.restart(0);
        }
    }
}

#[test]
fn the_largest_gains_go_first_and_no_more_than_the_cap() {
    let (mut cluster, _, slow) = one_done::<6>(speculative(7, 0));
    let paces: Vec<_> = slow.into_iter().zip([10.0, 60.0, 20.0, 50.0, 30.0, 40.0]).collect();
    crawl(&mut cluster, 1500, &paces);
    let backups = [(); 4].map(|()| cluster.start(Map, "a"));
    assert_eq!(backups.map(|id| cluster.running(id).unwrap().1), [2, 4, 6, 5]);
    crawl(&mut cluster, 500, &paces);
    assert_eq!(cluster.wanted(), [0, 0]);
}

#[test]
fn a_task_that_is_merely_larger_or_nearly_done_is_left_alone() {
    let mut plan = speculative(3, 0);
    plan.splits[1].pieces[0].length *= 20;
    let (mut cluster, _, [large, late]) = one_done(plan);
    crawl(&mut cluster, 1900, &[(large, 20.0), (late, 3.0)]);
    assert_eq!(cluster.wanted(), [0, 0]);
    cluster.finish(late);
    crawl(&mut cluster, 17_000, &[(large, 20.0)]);
    assert_eq!(cluster.wanted(), [0, 0]);
}

#[test]
fn a_frozen_worker_is_backed_up_even_with_no_peer_but_a_busy_one_is_not() {
    for is_on in [true, false] {
        let mut cluster = Cluster::new(Plan { speculate_maps: is_on, ..speculative(1, 0) });
        let worker = cluster.start(Map, "a");
        cluster.pass(10_000, |cluster| cluster.say(worker, News::Alive(Empty {})));
        assert_eq!(cluster.wanted(), [0, 0]);
        cluster.idle(2000);
        assert_eq!(cluster.wanted(), [is_on.into(), 0]);
    }
}

#[test]
fn a_frozen_reduce_is_backed_up_even_if_a_map_must_first_be_made_again() {
    let mut cluster = Cluster::new(speculative(2, 1));
    let [reduce, map] = ["a", "b"].map(|node| cluster.start(Map, node));
    [reduce, map].into_iter().for_each(|id| cluster.finish(id));
    cluster.drain(reduce);
    cluster.lose("b");
    cluster.idle(2000);
    assert_eq!(cluster.wanted(), [0, 1]);
    cluster.start(Reduce, "c");
    assert_eq!(cluster.wanted(), [1, 0]);
}

#[test]
fn with_no_other_node_there_is_no_backup() {
    let (mut cluster, _, [_]) = one_done(speculative(2, 0));
    cluster.idle(2000);
    cluster.schedule(&["b"], 2).unwrap();
    cluster.idle(5000);
    assert_eq!((cluster.containers.len(), cluster.wanted()), (1, [0, 0]));
}

#[test]
fn with_no_other_node_a_frozen_attempt_is_begun_again_but_only_once() {
    let mut cluster = Cluster::new(speculative(1, 0));
    cluster.pass(60_000, |cluster| {
        if let Some(worker) = cluster.schedule(&["a"], 2) {
            cluster.worker(worker, WorkerEvent::Connected);
        }
    });
    let counts = ["Launched", "Killed", "Failed"].map(|end| cluster.counter(&format!("{end} map tasks")));
    assert_eq!(counts, [2, 1, 0]);
}

#[test]
fn no_backup_is_asked_for_while_a_task_waits_or_others_are_owed_room() {
    let mut cluster = Cluster::new(speculative(2, 0));
    cluster.start(Map, "a");
    cluster.idle(3000);
    assert_eq!(cluster.wanted(), [1, 0]);
    cluster.start(Map, "b");
    assert_eq!(cluster.wanted(), [1, 0]);
    cluster.cluster(ClusterEvent::Surplus(1));
    assert_eq!(cluster.wanted(), [0, 0]);
}

#[test]
fn a_backup_that_fails_does_not_end_a_job_whose_first_attempt_goes_on() {
    let (mut cluster, _, [slow]) = one_done(Plan { max_map_attempts: 1, ..speculative(2, 0) });
    cluster.idle(2000);
    let backup = cluster.start(Map, "a");
    cluster.fail(backup, panicked());
    cluster.idle(2000);
    assert_eq!(cluster.wanted(), [0, 0]);
    cluster.finish(slow);
    assert!(matches!(cluster.end, Some(Ok(_))));
}

#[test]
fn small_reduces_yield_a_whole_maps_room_to_a_backup_and_do_not_take_it_back() {
    let plan = Plan { reduce_size: Some(Resources::new(256, 500)), ..speculative(2, 100) };
    let (mut cluster, _, [slow]) = one_done(plan);
    let reduces = ["a", "c", "a", "c", "a"].map(|node| cluster.start(Reduce, node));
    while reduces.iter().all(|&reduce| cluster.running(reduce).is_some()) {
        assert!(cluster.now < Duration::from_secs(10), "none yields");
        crawl(&mut cluster, 100, &[(slow, 20.0)]);
    }
    assert_eq!(reduces.map(|reduce| cluster.running(reduce).is_some()), [true, true, false, true, false]);
    assert_eq!(cluster.wanted(), [1, 0]);
    cluster.start(Map, "a");
    assert_eq!(cluster.wanted(), [0, 97]);
}

#[test]
fn a_reduce_that_waits_for_a_slow_map_yields_to_its_backup() {
    let (mut cluster, reduce, [slow]) = one_done(speculative(2, 1));
    crawl(&mut cluster, 1500, &[(slow, 20.0)]);
    assert_eq!(cluster.running(reduce), None);
    let backup = cluster.schedule(&["a", "b"], 1).unwrap();
    cluster.worker(backup, WorkerEvent::Connected);
    assert_eq!(cluster.running(backup), Some((Map, 1, 1)));
}

#[test]
fn a_reduce_is_judged_by_its_size_and_from_when_it_had_its_input() {
    let mut cluster = Cluster::new(Plan { speculate_maps: false, ..speculative(2, 3) });
    let [quick, map] = ["a", "b"].map(|node| cluster.start(Map, node));
    cluster.finish(quick);
    let [large, slow] = ["b", "c"].map(|node| cluster.start(Reduce, node));
    cluster
        .pass(60_000, |cluster| [quick, large, slow].into_iter().for_each(|id| cluster.progress(id, 0.0, 0)));
    cluster.finish(map);
    let work = |cluster: &mut Cluster| {
        let share = (cluster.now.as_secs_f32() - 60.0) / 20.0;
        cluster.progress(large, share, 2000);
        cluster.progress(slow, share, 100);
    };
    cluster.pass(1000, work);
    cluster.finish_with(quick, Done { size: 100, ..Done::default() });
    cluster.pass(1000, work);
    assert_eq!(cluster.wanted(), [0, 0]);
    cluster.pass(500, work);
    assert_eq!((cluster.wanted(), cluster.avoided()), ([0, 1], &["c".to_owned()][..]));
}

/// Runs 16 maps and a quick reduce on two nodes of one slot. Each map attempt reads its input in the first
/// `reading` of its time. Returns the milliseconds that the job took, and how many maps it began.
fn race(reading: f32, mut millis_of: impl FnMut(Attempt) -> u64) -> (u64, i64) {
    let mut cluster = Cluster::new(speculative(16, 1));
    let mut lengths = BTreeMap::new();
    while cluster.end.is_none() {
        while let Some(id) = cluster.schedule(&["a", "b"], 1) {
            cluster.worker(id, WorkerEvent::Connected);
        }
        cluster.now += Duration::from_millis(10);
        for id in cluster.containers.keys().copied().collect::<Vec<_>>() {
            cluster.drain(id);
            let Some(Container { attempt: Some(attempt), since, told, .. }) = cluster.containers.get(&id)
            else {
                continue;
            };
            let age = (cluster.now - *since).as_millis() as u64;
            if attempt.kind == Reduce {
                if told.len() == 16 {
                    cluster.finish(id)
                } else {
                    cluster.progress(id, 0.0, 0)
                }
                continue;
            }
            let length = *lengths.entry(*attempt).or_insert_with(|| millis_of(*attempt));
            if age >= length {
                cluster.finish(id);
            } else if age.is_multiple_of(100) {
                cluster.progress(id, age as f32 / length as f32 / reading, 9);
            }
        }
        cluster.send(Event::Tick);
    }
    (cluster.now.as_millis() as u64, cluster.counter("Launched map tasks"))
}

#[test]
fn one_attempt_that_is_twenty_times_slower_costs_at_most_half_as_much_again() {
    for (millis, reading) in [(100, 1.0), (300, 0.7), (1000, 1.0), (1000, f32::INFINITY)] {
        let (clean, _) = race(reading, |_| millis);
        for slow in 0..16 {
            let factor = |attempt: Attempt| if (attempt.task, attempt.number) == (slow, 0) { 20 } else { 1 };
            let (time, _) = race(reading, |attempt| millis * factor(attempt));
            assert!(time * 2 <= clean * 3, "map {slow} of {millis} ms: {time} ms against {clean} ms");
        }
    }
}

#[test]
fn tasks_that_vary_twofold_are_never_duplicated() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (least, reading) = (rng.u64(50..500), [0.1, 0.7, 1.0, f32::INFINITY][rng.usize(..4)]);
        assert_eq!(race(reading, |_| rng.u64(least..=2 * least)).1, 16, "seed {seed}");
    }
}
