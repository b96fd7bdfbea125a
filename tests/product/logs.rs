//! `ryarn logs` when nodes come and go.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::access::run_as;
use crate::harness::{Process, Sandbox, wait_until};
use crate::upkeep::{NODE_1, RESOURCEMANAGER};

fn collecting_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("resourcemanager", "collect_logs_to", "collected");
    sandbox.configure("node-1", "restart_grace", "1min");
    sandbox
}

/// Starts a script in the sandbox's folder, and returns its application's id.
fn start(sandbox: &Sandbox, script: &str) -> String {
    let (script, here) = (format!("cd \"$0\" && {script}"), sandbox.path("").display().to_string());
    sandbox.run(&["run", "--detach", "--", "sh", "-c", &script, &here]).succeeds().stdout.trim().into()
}

/// A script that writes a line, waits for the file `go`, writes another, and waits until the file `stay` is gone.
fn start_waiting(sandbox: &Sandbox) -> String {
    sandbox.write("stay", "");
    start(
        sandbox,
        "echo before; while [ -e stay -a ! -e go ]; do sleep 0.1; done; echo after; while [ -e stay ]; do sleep 0.1; done",
    )
}

pub fn is_collected(sandbox: &Sandbox, id: &str) -> bool {
    let files = fs::read_dir(sandbox.path("../cluster/collected").join(id)).into_iter().flatten().flatten();
    files.into_iter().any(|file| file.file_name().to_string_lossy().starts_with("node-1.whole."))
}

fn stop(daemon: Process, signal: Signal) {
    daemon.signal(signal);
    daemon.finish();
}

#[test]
fn collected_logs_outlast_their_node_and_their_record_and_are_kept_from_others_and_pruned() {
    let sandbox = collecting_sandbox();
    sandbox.configure("resourcemanager", "max_finished_applications", 1);
    let (resourcemanager, node) = (sandbox.spawn(&RESOURCEMANAGER).up(), sandbox.spawn(&NODE_1).up());
    let mut logs = Vec::new();
    for _ in 0..2 {
        let id = start(&sandbox, "seq 200000; printf 'no newline' >&2");
        wait_until("the logs to be collected", || is_collected(&sandbox, &id));
        logs.push(id);
    }
    stop(node, Signal::SIGKILL);
    fs::remove_dir_all(sandbox.path("../cluster/state/node-1/logs")).unwrap();
    sandbox.run(&["app", "status", &logs[0]]).exits(2).says("forgotten");

    let numbers = String::from_iter((1..=200_000).map(|number| format!("{number}\n")));
    for id in &logs {
        for command in [&["logs", id][..], &["logs", "-f", id]] {
            let printed = sandbox.run(command).succeeds().stdout;
            assert!(
                printed.contains(&format!("stdout on node-1 <==\n{numbers}"))
                    && printed.contains("no newline\n")
            );
            assert_eq!(run_as(&sandbox, "bob", command).exits(2).says("belongs to").stdout, "");
        }
        assert_eq!(
            sandbox.path("../cluster/collected").join(id).metadata().unwrap().permissions().mode() & 0o77,
            0
        );
    }

    // Under a new owner, the last one is a user like any other.
    stop(resourcemanager, Signal::SIGTERM);
    let settings: toml::Table = sandbox.read("../cluster/resourcemanager.toml").parse().unwrap();
    sandbox.configure("resourcemanager", "owner", "ann");
    let resourcemanager = sandbox.spawn(&RESOURCEMANAGER).up();
    for reader in [settings["owner"].as_str().unwrap(), "ann"] {
        assert!(run_as(&sandbox, reader, &["logs", &logs[0]]).succeeds().stdout.contains(&numbers));
    }

    stop(resourcemanager, Signal::SIGTERM);
    sandbox.configure("resourcemanager", "log_retention", "1s");
    let _resourcemanager = sandbox.spawn(&RESOURCEMANAGER).up();
    wait_until("the logs to be pruned", || sandbox.list("../cluster/collected").is_empty());
}

#[test]
fn logs_wait_on_their_node_while_the_storage_fails() {
    let sandbox = collecting_sandbox();
    sandbox.write("../cluster/collected", "a file, where a folder should be");
    let (_resourcemanager, node) = (sandbox.spawn(&RESOURCEMANAGER).up(), sandbox.spawn(&NODE_1).up());
    let id = start(&sandbox, "echo kept");
    wait_until("the delivery to fail", || node.stderr().contains("cannot have logs collected"));
    assert!(sandbox.run(&["logs", &id]).succeeds().says("nodes alone").stdout.contains("kept\n"));

    stop(node, Signal::SIGKILL);
    fs::remove_file(sandbox.path("../cluster/collected")).unwrap();
    let _node = sandbox.spawn(&NODE_1).up();
    wait_until("the logs to be collected", || is_collected(&sandbox, &id));
}

#[test]
fn following_rides_out_restarts_of_the_node_and_repeats_nothing() {
    let sandbox = collecting_sandbox();
    let (_resourcemanager, node) = (sandbox.spawn(&RESOURCEMANAGER).up(), sandbox.spawn(&NODE_1).up());
    let id = start_waiting(&sandbox);
    let follower = sandbox.spawn(&["logs", "-f", &id]);
    wait_until("the first line", || follower.stdout().contains("before\n"));

    stop(node, Signal::SIGTERM);
    let meanwhile = sandbox.run(&["logs", &id]).exits(4).says("where the node was last stopped");
    assert!(meanwhile.stdout.contains("before\n"), "{meanwhile:?}");
    stop(sandbox.spawn(&NODE_1).up(), Signal::SIGKILL);
    let _node = sandbox.spawn(&NODE_1).up();
    sandbox.write("go", "");
    // While the application runs, this can only have come from the node.
    wait_until("the second line", || follower.stdout().contains("after\n"));
    fs::remove_file(sandbox.path("stay")).unwrap();
    let printed = follower.finish().succeeds().stdout;
    assert_eq!(["before\n", "after\n"].map(|line| printed.matches(line).count()), [1, 1], "{printed}");
}
