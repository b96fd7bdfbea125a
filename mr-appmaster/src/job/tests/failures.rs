use ryarn_proto::Empty;
use ryarn_proto::exit_status::{ABORTED, DISKS_FAILED, KILLED_BY_RESOURCEMANAGER, OVER_MEMORY};

use super::*;
use crate::job::failures::MAX_FAILED_LAUNCHES;

fn impatient(millis: u64) -> Cluster {
    Cluster::new(Plan { task_timeout_millis: millis, ..plan(1, 1) })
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
fn a_nodes_full_disk_costs_no_attempt() {
    let mut cluster = Cluster::new(Plan { max_map_attempts: 1, ..plan(1, 1) });
    let worker = cluster.start(Map, "a");
    cluster.worker(worker, WorkerEvent::Disconnected);
    cluster.exit(worker, DISKS_FAILED);
    cluster.start(Map, "b");
    assert_eq!((cluster.counter("Killed map tasks"), &cluster.end), (1, &None));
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

const STDERR: &str = "\nIts stderr ends:\nodd line";

#[test]
fn a_failure_is_one_notice_with_its_stderr_whichever_is_heard_first_and_whether_or_not_it_ends_the_job() {
    for (permanent, is_exit_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut cluster = Cluster::new(plan(1, 1));
        let worker = cluster.start(Map, "a");
        for is_exit in [is_exit_first, !is_exit_first] {
            assert!(cluster.end.is_none() && cluster.job.report().notices.is_empty());
            match is_exit {
                true => cluster.exit_saying(worker, 1, &format!("exited with code 1{STDERR}")),
                false => cluster.say(worker, News::Failed(Failed { permanent, ..panicked() })),
            }
        }
        let text = format!("attempt_1_0001_m_000000_0 failed on node a: it panicked{STDERR}");
        let notice = if permanent { text.clone() } else { format!("{text}\nTrying again.") };
        assert_eq!(cluster.job.report().notices, [notice]);
        assert_eq!(cluster.end, permanent.then_some(Err(text)));
    }
}

#[test]
fn many_lost_nodes_do_not_crowd_out_the_first_failure() {
    let mut cluster = Cluster::new(plan(1, 1));
    for node in (0..20).map(|number| format!("n{number}")) {
        cluster.start(Map, &node);
        cluster.lose(&node);
    }
    let worker = cluster.start(Map, "a");
    cluster.fail(worker, panicked());
    assert!(cluster.notices().contains("it panicked"));
}

#[test]
fn an_attempt_over_its_memory_is_retried_on_another_node() {
    let mut cluster = Cluster::new(plan(1, 1));
    let worker = cluster.start(Map, "a");
    cluster.exit(worker, OVER_MEMORY);
    cluster.worker(worker, WorkerEvent::Disconnected);
    assert_eq!((cluster.counter("Failed map tasks"), cluster.avoided()), (1, &["a".to_owned()][..]));
}

#[test]
fn a_job_that_waits_for_its_last_failures_stderr_runs_nothing_and_does_not_wait_long() {
    let mut cluster = Cluster::new(plan(3, 1));
    let [worker, _] = ["a", "b"].map(|node| cluster.start(Map, node));
    cluster.say(worker, News::Failed(Failed { permanent: true, ..panicked() }));
    cluster.grant(Map, "c");
    assert_eq!((cluster.containers.len(), cluster.wanted(), &cluster.end), (0, [0, 0], &None));
    while cluster.end.is_none() {
        assert!(cluster.job.next_deadline().is_some());
        cluster.wait();
    }
    assert!(cluster.now.as_secs() == 5 && cluster.failure().ends_with("it panicked"));
}

#[test]
fn a_stop_by_the_resourcemanager_costs_no_attempt() {
    let mut cluster = Cluster::new(plan(1, 1));
    for _ in 0..10 {
        let worker = cluster.start(Map, "a");
        cluster.exit(worker, KILLED_BY_RESOURCEMANAGER);
    }
    assert_eq!((cluster.wanted(), cluster.avoided()), ([1, 0], &[][..]));
}

#[test]
fn a_retry_waits_for_another_node_while_other_tasks_use_the_first() {
    let mut cluster = Cluster::new(plan(5, 0));
    let [failing, neighbour, other] = ["a", "a", "b"].map(|node| cluster.start(Map, node));
    cluster.fail(failing, panicked());
    assert_eq!(cluster.avoided(), ["a"]);
    [neighbour, other].into_iter().for_each(|worker| cluster.finish(worker));
    assert_eq!([neighbour, other].map(|id| cluster.running(id)), [Some((Map, 3, 0)), Some((Map, 0, 1))]);
}

#[test]
fn a_retry_takes_the_same_node_when_the_others_stay_full() {
    let mut cluster = Cluster::new(plan(1, 0));
    let worker = cluster.start(Map, "a");
    cluster.fail(worker, panicked());
    while cluster.avoided() == ["a"] {
        assert!(cluster.job.next_deadline().is_some());
        cluster.wait();
    }
    assert_eq!(cluster.now.as_secs(), 10);
}

#[test]
fn a_task_that_fails_everywhere_goes_round_the_nodes() {
    for (nodes, expected) in [(&["a"][..], "aaaaaaaa"), (&["a", "b"], "abababab")] {
        let mut cluster = Cluster::new(Plan { max_map_attempts: 8, ..plan(1, 0) });
        let mut tried = String::new();
        while let Some(worker) = cluster.schedule(nodes, 1) {
            cluster.worker(worker, WorkerEvent::Connected);
            tried.extend(cluster.containers.get(&worker).map(|container| &*container.node));
            cluster.fail(worker, panicked());
        }
        assert!(tried == expected && cluster.failure().contains("failed 8 times"), "{tried}");
    }
}

#[test]
fn a_node_that_keeps_failing_the_job_is_not_used_until_it_is_the_last() {
    let mut cluster = Cluster::new(plan(9, 0));
    let [good, survivor] = ["b", "a"].map(|node| cluster.start(Map, node));
    for worker in [(); 3].map(|()| cluster.start(Map, "a")) {
        cluster.fail(worker, panicked());
    }
    cluster.finish(survivor);
    assert!(cluster.notices().contains("Node a has failed the job 3 times"));
    assert_eq!(cluster.containers.keys().collect::<Vec<_>>(), [&good]);
    assert!(cluster.asks.values().all(|ask| ask.avoid_nodes == ["a"]));

    cluster.lose("b");
    while let Some(worker) = cluster.schedule(&["a"], 1) {
        cluster.worker(worker, WorkerEvent::Connected);
        while cluster.running(worker).is_some() {
            cluster.finish(worker);
        }
    }
    assert!(matches!(cluster.end, Some(Ok(_))));
}

#[test]
fn a_node_that_starts_nothing_is_avoided_before_it_can_fail_the_job() {
    let mut cluster = Cluster::new(plan(1, 0));
    for _ in 0..3 {
        let worker = cluster.schedule(&["a", "b"], 1).unwrap();
        cluster.exit(worker, ABORTED);
    }
    assert_eq!(cluster.avoided(), ["a"]);
}

#[test]
fn an_attempt_that_lives_but_gets_nowhere_fails_at_the_timeout() {
    let mut cluster = impatient(1000);
    let worker = cluster.start(Map, "a");
    cluster.pass(5000, |cluster| cluster.progress(worker, 0.0, 9));
    cluster.pass(900, |cluster| cluster.say(worker, News::Alive(Empty {})));
    assert_eq!(cluster.running(worker), Some((Map, 0, 0)));
    cluster.idle(100);
    cluster.exit(worker, ABORTED);
    let facts = ["node a", "no progress for 1s", "/in/words", "mapreduce.task.timeout"];
    assert!(facts.iter().all(|fact| cluster.notices().contains(fact)), "{}", cluster.notices());
    assert_eq!(cluster.avoided(), ["a"]);
}

#[test]
fn a_timeout_of_zero_is_none() {
    let mut cluster = impatient(0);
    let worker = cluster.start(Map, "a");
    cluster.idle(700_000);
    assert_eq!(cluster.running(worker), Some((Map, 0, 0)));
}

#[test]
fn a_worker_that_never_connects_is_soon_not_counted_on_and_later_given_up() {
    let mut cluster = impatient(60_000);
    let worker = cluster.grant(Map, "a");
    cluster.idle(4900);
    assert_eq!(cluster.wanted(), [0, 0]);
    cluster.idle(100);
    assert_eq!((cluster.wanted(), cluster.containers.len()), ([1, 0], 1));
    cluster.idle(55_000);
    cluster.exit(worker, ABORTED);
    assert!(cluster.containers.is_empty() && cluster.notices().contains("did not connect in 60s"));
}

#[test]
fn a_stream_that_outlives_its_container_holds_nothing_up() {
    let mut cluster = impatient(0);
    let worker = cluster.start(Map, "a");
    cluster.exit(worker, 137);
    cluster.idle(2000);
    assert_eq!((cluster.wanted(), cluster.counter("Failed map tasks")), ([1, 0], 1));
}

#[test]
fn a_container_that_outlives_its_stream_is_replaced_at_no_cost() {
    let mut cluster = impatient(1000);
    let worker = cluster.start(Map, "a");
    cluster.worker(worker, WorkerEvent::Disconnected);
    cluster.idle(15_000);
    assert_eq!((cluster.wanted(), cluster.counter("Failed map tasks")), ([1, 0], 0));
}
