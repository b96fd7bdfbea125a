//! One fault at a time, at a chosen moment of a job. `tests/chaos` mixes them at random.

mod stage;

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use stage::Stage;

use crate::jobs::counter;

const ONE_TRY: &str = "-Dmapreduce.map.maxattempts=1 -Dmapreduce.reduce.maxattempts=1";

#[test]
fn a_failure_is_shown_at_once_and_retried_on_another_node() {
    let stage = Stage::new(2);
    stage.start(&["gate a\nx\n"], "");
    let first = stage.arrival("a.0");
    stage.order("a.0", "crash");
    assert_ne!(stage.arrival("a.1").node, first.node);

    // The second attempt is still held, so the job's end is not what shows this.
    let shown = stage.shown("the last words of a.0");
    for words in ["code 7", "in/script-0", &format!("on node {}", first.node)] {
        assert!(shown.contains(words), "{words:?} is not in:\n{shown}");
    }
    stage.order("a", "pass");
    assert_eq!(counter(&stage.finish().succeeds(), "Failed map tasks"), 1);
    assert_eq!(stage.lines(), ["x\t1"]);
}

#[test]
fn the_fourth_failure_fails_the_job_even_with_no_other_node_to_try() {
    let stage = Stage::new(1);
    stage.order("a", "crash");
    stage.start(&["gate a\n"], "");
    stage.finish().exits(1).says("failed 4 times").says("the last words of a.3");
    assert_eq!(stage.visits(["a"]), [4]);
    assert_eq!(stage.sandbox.list("."), ["in"]);
}

#[test]
fn an_error_that_ends_the_job_is_shown_once_with_the_attempts_stderr() {
    let stage = Stage::new(1);
    stage.order("a", "fail");
    stage.start(&["gate a\n"], ONE_TRY);
    let job = stage.finish().exits(1).says("_m_000000_0 failed on node node-1").says("as it was told");
    assert_eq!(job.stderr.matches("the last words of a.0").count(), 1, "{}", job.stderr);
}

#[test]
fn a_hung_attempt_times_out_and_a_slow_one_does_not() {
    let stage = Stage::new(2);
    stage.start(&["gate slow\nx\n", "gate hung\ny\n"], "-Dmapreduce.task.timeout=3000");
    stage.arrival("slow.0");
    let hung = stage.arrival("hung.0");
    stage.order("hung.0", "hang");
    hung.wait_for_its_end();
    stage.order("slow", "pass");
    stage.order("hung", "pass");
    let job = stage.finish().succeeds().says("mapreduce.task.timeout");
    assert_eq!(counter(&job, "Failed map tasks"), 1);
    assert_eq!(stage.visits(["slow", "hung"]), [1, 2]);
    assert_eq!(stage.lines(), ["x\t1", "y\t1"]);
}

#[test]
fn a_frozen_map_and_a_frozen_reduce_are_backed_up_on_another_node() {
    let stage = Stage::new(2);
    let speculating = "-Dmapreduce.map.speculative=true -Dmapreduce.reduce.speculative=true";
    stage.start(
        &["gate a\nx\n", "gate-in-reduce 0\n", "x\n"],
        &format!("--reducers 3 {speculating} {ONE_TRY}"),
    );
    for gate in ["a", "reduce-0"] {
        let frozen = stage.arrival(&format!("{gate}.0"));
        frozen.signal(Signal::SIGSTOP);
        assert_ne!(stage.arrival(&format!("{gate}.1")).node, frozen.node);
        stage.order(gate, "pass");
        frozen.wait_for_its_end();
    }
    stage.finish().succeeds();
    assert_eq!(stage.lines(), ["x\t2"]);
}

#[test]
fn a_frozen_attempt_is_begun_again_where_there_is_no_other_node() {
    let stage = Stage::new(1);
    stage.start(&["gate a\nx\n"], &format!("-Dmapreduce.map.speculative=true {ONE_TRY}"));
    stage.arrival("a.0").signal(Signal::SIGSTOP);
    stage.arrival("a.1");
    stage.order("a", "pass");
    stage.finish().succeeds();
    assert_eq!(stage.lines(), ["x\t1"]);
}

/// Four reduces on two nodes meet the damage, in place and by fetching.
fn damaged_map_output_is_made_again_once(options: &str, damage: impl Fn(&Path)) {
    let stage = Stage::new(2);
    let records: String = (0..100).map(|number| format!("{number:02}\n")).collect();
    let options = format!("--reducers 4 -Dmapred.reduce.slowstart.completed.maps=1 {ONE_TRY} {options}");
    stage.start(&[&format!("gate a\n{records}"), "gate b\n"], &options);
    stage.order("a", "pass");
    damage(&stage.first_map_output(&stage.arrival("a.0").node));
    stage.order("b", "pass");
    stage.finish().succeeds();
    assert_eq!(stage.visits(["a", "b"]), [2, 1]);
    assert_eq!(stage.lines(), Vec::from_iter(records.lines().map(|record| format!("{record}\t1"))));
}

fn flip_bits(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    bytes.iter_mut().skip(20).step_by(40).for_each(|byte| *byte ^= 1);
    fs::write(file, bytes).unwrap();
}

#[test]
fn corrupt_map_output_is_made_again_once() {
    damaged_map_output_is_made_again_once("", flip_bits);
}

#[test]
fn corrupt_map_output_that_is_fetched_to_disk_is_made_again_once() {
    damaged_map_output_is_made_again_once("-Dmapreduce.reduce.shuffle.input.buffer.percent=0", flip_bits);
}

#[test]
fn truncated_map_output_is_made_again_once() {
    damaged_map_output_is_made_again_once("", |file| {
        fs::write(file, &fs::read(file).unwrap()[..10]).unwrap()
    });
}

#[test]
fn deleted_map_output_is_made_again_once() {
    damaged_map_output_is_made_again_once("", |file| fs::remove_file(file).unwrap());
}

/// Deletes the one map's output once the first of two reduces has taken its part, and lets the job end.
fn lose_output_between_reduces(script: &str) -> Stage {
    let stage = Stage::new(1);
    stage.order("a", "pass");
    stage.start(&[&format!("gate a\ngate-in-reduce 0\n{script}\n")], &format!("--reducers 2 {ONE_TRY}"));
    let node = stage.arrival("reduce-0.0").node;
    fs::remove_file(stage.first_map_output(&node)).unwrap();
    stage.order("reduce-0", "pass");
    stage.finish().succeeds();
    stage
}

#[test]
fn a_map_that_comes_out_differently_loses_and_doubles_no_record() {
    let stage = lose_output_between_reduces("scatter 1000");
    assert_eq!(stage.visits(["a", "reduce-0"]), [2, 2]);
    let record = |line: &String| line.split_once(' ').unwrap().0.parse().unwrap();
    let mut records: Vec<u32> = stage.lines().iter().map(record).collect();
    records.sort();
    assert_eq!(records, Vec::from_iter(0..1000));
}

#[test]
fn a_map_that_comes_out_the_same_reruns_no_finished_reduce() {
    let stage = lose_output_between_reduces("a\nb\nc\nd\ne\nf\ng\nh");
    assert_eq!(stage.visits(["a", "reduce-0"]), [2, 1]);
    assert_eq!(stage.lines().len(), 8);
}

#[test]
fn a_new_master_reruns_no_finished_task() {
    let stage = Stage::new(1);
    ["a", "b", "reduce-0"].into_iter().for_each(|gate| stage.order(gate, "pass"));
    stage.start(&["gate a\ngate-in-reduce 0\nx\n", "gate b\ngate-in-reduce 1\nx\ny\n"], "--reducers 2");
    let orphan = stage.arrival("reduce-1.0");
    // Reports lag, so by now the master has had the time to write down what it knows.
    stage.shown("map 100% reduce");
    stage.master().signal(Signal::SIGKILL);
    stage.arrival("reduce-1.1");
    orphan.wait_for_its_end();
    stage.order("reduce-1", "pass");
    let job = stage.finish().succeeds().says("attempt 2 takes over");
    assert_eq!(stage.visits(["a", "b", "reduce-0", "reduce-1"]), [1, 1, 1, 2]);
    assert_eq!(counter(&job, "Map input records"), 7);
    assert_eq!(stage.lines(), ["x\t2", "y\t1"]);
}

#[test]
fn a_master_that_is_killed_while_it_commits_is_followed_by_one_that_runs_no_task() {
    let stage = Stage::new(1);
    stage.start(&["gate-in-reduce 0\nx\n"], "");
    stage.arrival("reduce-0.0");
    stage.resourcemanager.signal(Signal::SIGSTOP);
    stage.order("reduce-0", "pass");
    stage.wait_for_the_seal();
    let master = stage.master();
    master.signal(Signal::SIGKILL);
    master.wait_for_its_end();
    assert!(!stage.sandbox.path("out").exists());

    stage.resourcemanager.signal(Signal::SIGCONT);
    let job = stage.finish().succeeds().says("attempt 2 takes over");
    assert_eq!((stage.visits(["reduce-0"]), counter(&job, "Map input records")), ([1], 2));
    assert_eq!(stage.lines(), ["x\t1"]);
}

#[test]
fn a_master_that_thaws_after_it_was_replaced_changes_nothing() {
    let stage = Stage::with_node_expiry(2, "3s");
    stage.start(&["gate-in-reduce 0\nx\n"], "");
    stage.arrival("reduce-0.0");
    let old = stage.master();
    // With its NodeManager frozen too, nothing can end it.
    stage.nodemanager(&old.node).signal(Signal::SIGSTOP);
    old.signal(Signal::SIGSTOP);
    // If its last task is heard from, it wakes to a job that it need only commit.
    stage.order("reduce-0.0", "pass");
    stage.arrival("reduce-0.1");

    old.signal(Signal::SIGCONT);
    old.wait_for_its_end();
    assert!(!stage.sandbox.path("out").exists());
    stage.order("reduce-0", "pass");
    stage.finish().succeeds().says("attempt 2 takes over");
    assert_eq!(stage.visits(["reduce-0"]), [2]);
    assert_eq!(stage.lines(), ["x\t1"]);
}

#[test]
fn a_lost_node_costs_no_attempt_and_ends_its_containers_when_it_returns() {
    let stage = Stage::with_node_expiry(2, "3s");
    stage.start(&["gate a\nx\n", "gate b\ny\n"], ONE_TRY);
    let on_masters_node = stage.arrival("a.0").node == stage.master().node;
    let [kept, lost] = if on_masters_node { ["a", "b"] } else { ["b", "a"] };
    let stranded = stage.arrival(&format!("{lost}.0"));
    stage.nodemanager(&stranded.node).signal(Signal::SIGSTOP);
    stranded.signal(Signal::SIGSTOP);
    stage.order(kept, "pass");
    assert_ne!(stage.arrival(&format!("{lost}.1")).node, stranded.node);

    stage.nodemanager(&stranded.node).signal(Signal::SIGCONT);
    stranded.wait_for_its_end();
    stage.order(lost, "pass");
    stage.finish().succeeds().says(&format!("{} was lost", stranded.node));
    assert_eq!(stage.lines(), ["x\t1", "y\t1"]);
}

#[test]
fn a_lost_nodes_finished_map_is_made_again_and_no_other() {
    let stage = Stage::with_node_expiry(2, "3s");
    let options = format!("-Dmapred.reduce.slowstart.completed.maps=1 {ONE_TRY}");
    stage.start(&["gate a\nx\n", "gate b\ny\n"], &options);
    let on_masters_node = stage.arrival("a.0").node == stage.master().node;
    let [kept, lost] = if on_masters_node { ["a", "b"] } else { ["b", "a"] };
    let [_, finished] = [kept, lost].map(|gate| stage.arrival(&format!("{gate}.0")));
    stage.order(lost, "pass");
    finished.wait_for_its_end();
    stage.nodemanager(&finished.node).signal(Signal::SIGKILL);
    stage.shown(&format!("{} was lost", finished.node));
    stage.order(kept, "pass");
    assert_eq!(counter(&stage.finish().succeeds(), "Map input records"), 4);
    assert_eq!(stage.visits([kept, lost]), [1, 2]);
    assert_eq!(stage.lines(), ["x\t1", "y\t1"]);
}

#[test]
fn output_on_a_node_that_answers_nothing_is_made_again_elsewhere_at_no_cost_to_the_reduce() {
    let stage = Stage::new(2);
    let options = format!("-Dmapred.reduce.slowstart.completed.maps=1 {ONE_TRY}");
    stage.start(&["gate a\nx\n", "gate b\ny\n"], &options);
    let [silent, other] = ["a.0", "b.0"].map(|visit| stage.arrival(visit));
    // The kernel still accepts its connections, and it is not taken for lost.
    stage.nodemanager(&silent.node).signal(Signal::SIGSTOP);
    stage.order("a.0", "pass");
    silent.wait_for_its_end();
    stage.order("b", "pass");
    assert_eq!(stage.arrival("a.1").node, other.node);
    stage.order("a.1", "pass");
    stage.finish().succeeds();
    assert_eq!(stage.visits(["a", "b"]), [2, 1]);
    assert_eq!(stage.lines(), ["x\t1", "y\t1"]);
}

#[test]
fn every_daemon_is_killed_in_turn_and_no_task_runs_twice() {
    let mut stage = Stage::with_restart_grace(2);
    stage.start(&["gate a\nx\n", "gate b\ny\n"], "-Dmapred.reduce.slowstart.completed.maps=1");
    let [finished, _] = ["a.0", "b.0"].map(|visit| stage.arrival(visit));
    stage.order("a", "pass");
    finished.wait_for_its_end();
    ["node-1", "resourcemanager", "node-2"].into_iter().for_each(|daemon| stage.crash_and_restart(daemon));
    stage.order("b", "pass");
    let job = stage.finish().succeeds();
    assert!(counter(&job, "Bytes fetched from other nodes") > 0 && !job.stderr.contains("takes over"));
    assert_eq!(stage.visits(["a", "b"]), [1, 1]);
    assert_eq!(stage.lines(), ["x\t1", "y\t1"]);
}
