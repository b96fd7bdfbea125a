//! The cluster that runs for one command, and what it leaves behind.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cluster::{COUNTS, TEXT};
use crate::harness::{Process, Sandbox, wait_until};

#[track_caller]
fn assert_only_left(sandbox: &Sandbox, files: &[&str]) {
    assert_eq!(sandbox.processes(), [""; 0]);
    assert_eq!(sandbox.list("../tmp"), [""; 0]);
    assert_eq!(sandbox.list("../home"), [""; 0]);
    assert_eq!(sandbox.list("."), files);
}

fn start_endless_job(sandbox: &Sandbox) -> Process {
    sandbox.write_endless_input("in");
    let job = sandbox.spawn(&["mr", "wordcount", "in", "out"]);
    sandbox.wait_for_a_task();
    assert_eq!(sandbox.list("../tmp").len(), 1);
    job
}

#[test]
fn a_job_needs_no_set_up_and_leaves_only_its_output() {
    let sandbox = Sandbox::new();
    sandbox.write("in", TEXT);
    sandbox.run(&["mr", "wordcount", "in", "out"]).succeeds().says("embedded");
    assert_eq!(sandbox.output("out"), COUNTS);
    assert_only_left(&sandbox, &["in", "out"]);
}

#[test]
fn tasks_run_the_clients_own_file_and_no_copy() {
    let sandbox = Sandbox::new();
    let _job = start_endless_job(&sandbox);
    let copies =
        Process::spawn(&mut sandbox.program("find", &["../tmp", "-name", "content", "-size", "+1M"]));
    assert_eq!(copies.finish().stdout, "");
}

#[test]
fn a_refused_job_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run(&["mr", "wordcount", "missing", "out"]).exits(2).says("missing");
    assert_only_left(&sandbox, &[]);
}

#[test]
fn a_failed_job_leaves_its_logs_and_says_where() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b");
    let stderr = sandbox.run(&["mr", "wordcount", "cut.gz", "out"]).exits(1).says("logs are kept in ").stderr;
    let logs = stderr.rsplit("logs are kept in ").next().unwrap().trim();
    assert!(sandbox.list(logs).iter().any(|name| name.starts_with("container_")));
    std::fs::remove_dir_all(sandbox.path(logs).parent().unwrap()).unwrap();
    assert_only_left(&sandbox, &["cut.gz"]);
}

#[test]
fn ctrl_c_and_sigterm_kill_the_job_and_leave_nothing() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let sandbox = Sandbox::new();
        let job = start_endless_job(&sandbox);
        job.signal_group(signal);
        job.finish().exits(3);
        assert_only_left(&sandbox, &["in"]);
    }
}

#[test]
fn a_client_that_is_killed_outright_leaves_nothing() {
    let sandbox = Sandbox::new();
    start_endless_job(&sandbox).signal_group(Signal::SIGKILL);
    wait_until("the embedded cluster to end", || sandbox.processes().is_empty());
    assert_only_left(&sandbox, &["in"]);
}

#[test]
fn a_cluster_that_is_killed_outright_leaves_no_process_and_no_scratch() {
    let sandbox = Sandbox::new();
    sandbox.write_endless_input("in");
    let script = "\"$0\" mr wordcount in out & echo $! >../pid; wait $!";
    let job = Process::spawn(&mut sandbox.program("sh", &["-c", script, env!("CARGO_BIN_EXE_ryarn")]));
    sandbox.wait_for_a_task();
    let client = sandbox.read("../pid");
    let cluster = sandbox.read(&format!("/proc/{0}/task/{0}/children", client.trim()));
    kill(Pid::from_raw(cluster.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    job.finish().exits(4).says("has died");
    assert_eq!(sandbox.list("."), ["in"]);
    assert_eq!((sandbox.processes(), sandbox.list("../tmp")), (Vec::new(), Vec::new()));
}

#[test]
fn commands_that_look_at_a_cluster_need_a_configured_one() {
    Sandbox::new().run(&["app", "list"]).exits(2).says("RYARN_CONFIG");
}
