use super::shuffle::{other_records, reducing};
use super::*;

#[test]
fn a_second_masters_attempts_have_other_names() {
    let attempt = Attempt { kind: Map, task: 3, number: 1 };
    assert_eq!(attempt.name(AttemptId { number: 2, ..MASTER }), "attempt_1_0001_m_000003_1001");
}

#[test]
fn later_masters_keep_finished_tasks_and_their_counters() {
    let (mut cluster, first, _) = reducing(2);
    cluster.finish(first);
    (0..2).for_each(|_| cluster.restart(0));
    assert_eq!(cluster.wanted(), [0, 1]);
    let worker = cluster.start(Reduce, "c");
    assert_eq!(cluster.containers[&worker].told[&1], map_attempt(1, 0));
    cluster.finish(worker);
    let attempts = cluster.end.clone().unwrap().unwrap().into_iter().map(|part| part.attempt);
    assert_eq!(attempts.collect::<Vec<_>>(), ["attempt_1_0001_r_000000_0", "attempt_1_0001_r_000001_2000"]);
    assert_eq!(["map", "reduce", "Launched map tasks"].map(|name| cluster.counter(name)), [2, 2, 2]);
}

#[test]
fn a_master_that_finds_every_task_finished_runs_none() {
    let (mut cluster, reduce, _) = reducing(1);
    cluster.finish(reduce);
    let end = cluster.end.clone();
    cluster.restart(0);
    assert_eq!((cluster.counter("reduce"), cluster.end), (1, end));
}

#[test]
fn a_win_that_missed_the_journal_is_done_again() {
    let (mut cluster, _, _) = reducing(1);
    cluster.restart(1);
    assert_eq!((cluster.wanted(), cluster.counter("map")), ([1, 0], 1));
}

#[test]
fn a_new_master_makes_again_what_was_lost_before_or_after_it_began() {
    let (mut cluster, _, _) = reducing(1);
    cluster.lose("b");
    cluster.restart(0);
    assert_eq!(cluster.wanted(), [1, 0]);
    cluster.lose("a");
    assert_eq!(cluster.wanted(), [2, 0]);
}

#[test]
fn other_records_undo_a_finished_reduce_across_masters() {
    let (mut cluster, _, finished) = reducing(2);
    cluster.finish(finished);
    cluster.restart(0);
    cluster.lose("a");
    let again = cluster.start(Map, "b");
    cluster.finish_with(again, other_records());
    assert_eq!((cluster.job.tasks(Reduce).done, cluster.counter("reduce")), (0, 0));
    cluster.restart(0);
    assert_eq!(cluster.wanted(), [0, 2]);
}

#[test]
fn a_master_that_thaws_holds_its_pause_against_no_task() {
    let mut cluster = Cluster::new(Plan { task_timeout_millis: 1000, speculate_maps: true, ..plan(3, 0) });
    let [done, running, orphaned] = ["a", "b", "c"].map(|node| cluster.start(Map, node));
    cluster.idle(500);
    cluster.finish(done);
    cluster.now += Duration::from_secs(3600);
    cluster.idle(300);
    assert_eq!((cluster.running(running), cluster.wanted()), (Some((Map, 1, 0)), [0, 0]));
    cluster.worker(orphaned, WorkerEvent::Disconnected);
    cluster.exit(orphaned, 1);
    assert_eq!((cluster.wanted(), cluster.counter("Failed map tasks")), ([1, 0], 0));
}
