//! Applications outlive the ResourceManager's process.

use std::fs::{self, File};
use std::io::Write;

use nix::sys::signal::Signal;

use crate::cluster::{COUNTS, TEXT, detach, status};
use crate::harness::{Process, Sandbox, wait_for, wait_until};

fn start_resourcemanager(sandbox: &Sandbox) -> Process {
    sandbox.spawn(&["resourcemanager", "--config", "../cluster/resourcemanager.toml"]).up()
}

fn crash_and_restart(sandbox: &Sandbox, resourcemanager: Process) -> Process {
    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    start_resourcemanager(sandbox)
}

#[test]
fn waiting_running_and_finished_applications_survive_a_crash() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    // So that no container outlives a run of this test that fails.
    sandbox.configure("node-1", "restart_grace", "0s");
    sandbox.write("in", TEXT);
    sandbox.write_endless_input("endless");

    let resourcemanager = start_resourcemanager(&sandbox);
    let short = detach(&sandbox, "in", "out");
    let resourcemanager = crash_and_restart(&sandbox, resourcemanager);
    let _node = sandbox.spawn(&["nodemanager", "--config", "../cluster/node-1.toml"]).up();
    sandbox.run(&["app", "wait", &short]).succeeds();
    assert_eq!(sandbox.output("out"), COUNTS);

    let endless = detach(&sandbox, "endless", "never");
    let has_tasks =
        || Some(status(&sandbox, &endless)).filter(|it| it["running_containers"].as_u64() > Some(1));
    wait_for("tasks to be granted", has_tasks);
    let _resourcemanager = crash_and_restart(&sandbox, resourcemanager);
    assert_eq!(status(&sandbox, &short)["final_status"], "SUCCEEDED");
    wait_until("the master to report again", || status(&sandbox, &endless)["phases"][0].is_object());
    assert_eq!(wait_for("the tasks to be relearned", has_tasks)["attempt"], 1);

    sandbox.run(&["app", "kill", &endless]).succeeds();
    assert_eq!(sandbox.list("."), ["endless", "in", "out"]);
}

#[test]
fn up_stops_its_containers_and_resumes_their_application_at_the_next_start() {
    let mut sandbox = Sandbox::with_cluster(1);
    sandbox.write_endless_input("in");
    let id = detach(&sandbox, "in", "out");
    sandbox.wait_for_a_task();
    sandbox.stop_cluster().succeeds();
    assert_eq!(sandbox.processes(), [""; 0]);

    sandbox.start_cluster();
    sandbox.wait_for_a_task();
    assert_eq!(status(&sandbox, &id)["attempt"], 2);
}

#[test]
fn up_leaves_nothing_running_when_it_is_killed_and_that_costs_no_attempt() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.write_endless_input("in");
    let mut id = None;
    for attempt in 1..=3 {
        let cluster = sandbox.spawn(&["up", "../cluster"]).up();
        let id = id.get_or_insert_with(|| detach(&sandbox, "in", "out"));
        sandbox.wait_for_a_task();
        assert_eq!(status(&sandbox, id)["attempt"], attempt);
        cluster.signal(Signal::SIGKILL);
        wait_until("every process to end", || sandbox.processes().is_empty());
    }
}

#[test]
fn a_store_whose_last_write_is_torn_keeps_what_was_acknowledged() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.write("in", TEXT);
    let resourcemanager = start_resourcemanager(&sandbox);
    let id = detach(&sandbox, "in", "out");
    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    let log = File::options().append(true).open(sandbox.path("../cluster/state/resourcemanager/store/db"));
    log.unwrap().write_all(&[0x5a; 300]).unwrap();
    let _resourcemanager = start_resourcemanager(&sandbox);
    assert_eq!(status(&sandbox, &id)["state"], "ACCEPTED");
}

#[test]
fn a_store_that_has_lost_acknowledged_writes_is_not_used_until_the_admin_says_so() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.write("in", TEXT);
    let resourcemanager = start_resourcemanager(&sandbox);
    let kept = detach(&sandbox, "in", "out");
    for name in ["to-be-damaged", "after-the-damage"] {
        let option = format!("-Dmapreduce.job.name={name}");
        sandbox.run(&["mr", "wordcount", "in", name, "--detach", &option]).succeeds();
    }
    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    let store = sandbox.path("../cluster/state/resourcemanager/store");
    let mut log = fs::read(store.join("db")).unwrap();
    let place = log.windows(13).position(|bytes| bytes == b"to-be-damaged").unwrap();
    log[place] ^= 1;
    fs::write(store.join("db"), log).unwrap();

    for _ in 0..2 {
        let refusal = sandbox.run(&["resourcemanager", "--config", "../cluster/resourcemanager.toml"]);
        assert_ne!(refusal.says("its store is damaged").says("store/writes").code, Some(0));
    }
    fs::remove_file(store.join("writes")).unwrap();
    let _resourcemanager = start_resourcemanager(&sandbox);
    assert_eq!(status(&sandbox, &kept)["state"], "ACCEPTED");
}
