//! Jobs and commands on daemons that were started from `ryarn init`.

use serde_json::Value;

use crate::harness::{Process, Sandbox, wait_until};

pub const TEXT: &str = "to be or\nnot to be\n";
pub const COUNTS: &[u8] = b"be\t2\nnot\t1\nor\t1\nto\t2\n";

/// Submits a word count without waiting for it, and returns its id.
pub fn detach(sandbox: &Sandbox, input: &str, output: &str) -> String {
    sandbox.run(&["mr", "wordcount", "--detach", input, output]).succeeds().stdout.trim().into()
}

pub fn status(sandbox: &Sandbox, id: &str) -> Value {
    sandbox.run(&["app", "status", id, "--json"]).json()
}

pub fn nodes(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run(&["node", "list", "--json"]).json().as_array().unwrap().clone()
}

#[test]
fn a_job_runs_on_three_nodes_through_either_executable() {
    let mut sandbox = Sandbox::with_cluster(3);
    assert_eq!(nodes(&sandbox).iter().map(|node| &node["state"]).collect::<Vec<_>>(), ["RUNNING"; 3]);
    sandbox.write("in", TEXT);
    sandbox.run(&["mr", "wordcount", "in", "out"]).succeeds().says("RYARN_CONFIG");
    assert_eq!(sandbox.output("out"), COUNTS);

    let front =
        |arguments| Process::spawn(&mut sandbox.program(env!("CARGO_BIN_EXE_yarn-client"), arguments));
    front(&["mr", "wordcount", "in", "again"]).finish().succeeds();
    assert_eq!(sandbox.output("again"), COUNTS);
    front(&["queue", "list"]).finish().succeeds();
    front(&["init", "elsewhere"]).finish().exits(2).says("use `ryarn`");

    wait_until("the nodes to be empty", || {
        nodes(&sandbox).iter().all(|node| node["running_containers"] == 0)
    });
    sandbox.stop_cluster().succeeds();
    assert_eq!(sandbox.processes(), [""; 0]);
}

#[test]
fn twenty_jobs_at_once_on_two_cores_all_finish() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("node-1", "memory", "2g");
    sandbox.configure("node-1", "vcores", 2);
    sandbox.start_cluster();

    sandbox.write("in", TEXT);
    let outputs: Vec<_> = (0..20).map(|number| format!("out-{number}")).collect();
    let jobs: Vec<_> =
        outputs.iter().map(|output| sandbox.spawn(&["mr", "wordcount", "in", output])).collect();
    for (job, output) in jobs.into_iter().zip(outputs) {
        job.finish().succeeds();
        assert_eq!(sandbox.output(&output), COUNTS);
    }
}

#[test]
fn a_detached_job_is_listed_awaited_and_has_logs() {
    let sandbox = Sandbox::with_cluster(1);
    sandbox.write("in", TEXT);
    let id = detach(&sandbox, "in", "out");
    assert!(sandbox.run(&["app", "list"]).succeeds().stdout.contains(&id));
    sandbox.run(&["app", "wait", &id]).succeeds();
    assert_eq!(sandbox.output("out"), COUNTS);
    let finished = status(&sandbox, &id);
    assert_eq!([&finished["state"], &finished["final_status"]], ["FINISHED", "SUCCEEDED"]);
    assert!(sandbox.run(&["logs", &id]).succeeds().stdout.contains("container_"));
    sandbox.run(&["app", "status", "application_1_1"]).exits(2).says("application_1_0001");
}

#[test]
fn a_killed_job_exits_with_3_and_leaves_nothing() {
    let sandbox = Sandbox::with_cluster(1);
    sandbox.write_endless_input("in");
    let job = sandbox.spawn(&["mr", "wordcount", "in", "out"]);
    sandbox.wait_for_a_task();
    let running = sandbox.run(&["app", "list", "--state", "RUNNING", "--json"]).json();
    let id = running[0]["id"].as_str().unwrap();

    sandbox.run(&["app", "kill", id]).succeeds();
    assert_eq!(sandbox.list("."), ["in"]);
    assert!(!sandbox.processes().iter().any(|line| line.contains(" mr-")), "{:?}", sandbox.processes());
    job.finish().exits(3);
    sandbox.run(&["app", "wait", id]).exits(3);
    assert_eq!(status(&sandbox, id)["state"], "KILLED");
}

#[test]
fn failed_refused_and_unreachable_have_their_own_exit_codes() {
    let mut sandbox = Sandbox::with_cluster(1);
    sandbox.write("cut.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b");
    sandbox.write("in", TEXT);
    sandbox.run(&["mr", "wordcount", "cut.gz", "out"]).exits(1).says("cut.gz").says("node-1");
    sandbox.run(&["mr", "wordcount", "--queue", "gold", "in", "out"]).exits(2).says("\"gold\"");
    let huge = "mapreduce.map.memory.mb=100000000";
    sandbox.run(&["mr", "wordcount", "-D", huge, "in", "out"]).exits(2).says("no node can hold");
    sandbox.run(&["run", "--gpus", "1", "--", "true"]).exits(2).says("1 gpu): the node").says("`gpus`");
    assert_eq!(sandbox.run(&["app", "list", "--json"]).json().as_array().unwrap().len(), 1);

    sandbox.stop_cluster();
    sandbox.run(&["mr", "wordcount", "in", "out"]).exits(4).says("cannot reach");
    sandbox.run(&["node", "list"]).exits(4);
    assert_eq!(sandbox.list("."), ["cut.gz", "in"]);
}
