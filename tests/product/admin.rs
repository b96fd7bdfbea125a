//! What the cluster's owner does: credentials, new nodes and drains.

use nix::sys::signal::Signal;

use crate::cluster::{COUNTS, TEXT, detach};
use crate::harness::{Finished, Process, Sandbox, wait_until};
use crate::upkeep::invite;

fn start_resourcemanager(sandbox: &Sandbox) -> Process {
    sandbox.spawn(&["resourcemanager", "--config", "../cluster/resourcemanager.toml"]).up()
}

fn add_user(sandbox: &Sandbox, name: &str, file: &str) {
    sandbox.write(file, sandbox.run(&["user", "add", name]).succeeds().stdout);
}

fn run_as(sandbox: &Sandbox, file: &str, arguments: &[&str]) -> Finished {
    sandbox.run(&[&["--config", file], arguments].concat())
}

#[test]
fn a_revoked_credential_stays_dead_through_a_crash_and_a_new_one() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let resourcemanager = start_resourcemanager(&sandbox);
    add_user(&sandbox, "ann", "old.toml");
    sandbox.write("in", TEXT);
    let id = run_as(&sandbox, "old.toml", &["mr", "wordcount", "--detach", "in", "out"]).succeeds().stdout;
    let owners: [&[&str]; 6] = [
        &["user", "add", "root"],
        &["user", "revoke", "ann"],
        &["user", "list"],
        &["node", "add", "n"],
        &["node", "revoke", "node-1"],
        &["node", "drain", "node-1"],
    ];
    for command in owners {
        run_as(&sandbox, "old.toml", command).exits(2).says("only the cluster's owner");
    }

    sandbox.run(&["user", "revoke", "ann"]).succeeds();
    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    let _resourcemanager = start_resourcemanager(&sandbox);
    run_as(&sandbox, "old.toml", &["app", "list"]).exits(2).says("was revoked");
    sandbox.run(&["app", "wait", id.trim()]).exits(3);
    assert_eq!(sandbox.run(&["user", "list", "--json"]).json()[0]["state"], "REVOKED");

    add_user(&sandbox, "ann", "new.toml");
    run_as(&sandbox, "new.toml", &["app", "list"]).succeeds();
    run_as(&sandbox, "old.toml", &["app", "list"]).exits(2).says("was revoked");
    sandbox.run(&["user", "revoke", "an"]).exits(2).says("no credential was issued");
    sandbox.run(&["user", "add", "../ann"]).exits(2).says("account's name");
}

#[test]
fn a_credential_that_the_shell_saves_is_private() {
    let sandbox = Sandbox::with_cluster(1);
    let script = "umask 0; $0 user add ann > ann.toml && stat -c %a ann.toml";
    let saved = Process::spawn(&mut sandbox.program("sh", &["-c", script, env!("CARGO_BIN_EXE_ryarn")]));
    assert_eq!(saved.finish().succeeds().stdout, "600\n");
}

#[test]
fn an_added_node_works_drains_and_is_shut_out_when_revoked() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let _resourcemanager = start_resourcemanager(&sandbox);
    let (address, token) = invite(&sandbox, "extra");
    let node = sandbox.spawn(&["join", &address, &token, "--dir", "../extra"]).up();
    // So that no container outlives a run of this test that fails.
    drop(node);
    sandbox.configure("../extra/node", "restart_grace", "0s");
    let node = sandbox.spawn(&["nodemanager", "--config", "../extra/node.toml"]).up();

    sandbox.write_endless_input("endless");
    let id = detach(&sandbox, "endless", "never");
    sandbox.wait_for_a_task();
    let drain = sandbox.spawn(&["node", "drain", "extra"]);
    wait_until("the drain to say why it waits", || drain.stderr().contains("container(s)"));
    sandbox.run(&["app", "kill", &id]).succeeds();
    assert_eq!(drain.finish().succeeds().stdout, "extra is DECOMMISSIONED\n");
    sandbox.run(&["node", "add", "extra"]).exits(2).says("is running");

    sandbox.write("in", TEXT);
    let job = sandbox.spawn(&["mr", "wordcount", "in", "out"]);
    wait_until("the job to say why it waits", || job.stderr().contains("drain"));
    sandbox.run(&["node", "drain", "--undo", "extra"]).succeeds();
    job.finish().succeeds();
    assert_eq!(sandbox.output("out"), COUNTS);

    sandbox.run(&["node", "revoke", "extra"]).succeeds();
    wait_until("the node to be refused", || node.stderr().contains("was revoked"));
    sandbox.run(&["node", "add", "extra"]).exits(2).says("choose another");
    sandbox.run(&["node", "drain", "nobody"]).exits(2).says("no node called");
}
