//! When a node counts as lost, and when it must not.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use ryarn_client::Upload;
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use tonic::Code;

use super::rig::{Rig, shell};
use super::{DETACH, assert_ends, is_alive, with_files};
use crate::cluster::status;
use crate::harness::wait_until;

const EXPIRY: Duration = Duration::from_secs(4);

fn impatient_rig() -> Rig {
    Rig::configured(|node, cluster| {
        node.restart_grace = Some("2min".into());
        cluster.node_expiry = Some(format!("{}s", EXPIRY.as_secs()));
    })
}

fn outlast_the_expiry() {
    let started = Instant::now();
    wait_until("the expiry to pass", || started.elapsed() > EXPIRY * 3 / 2);
}

#[test]
fn a_silent_node_is_lost_and_ends_its_old_containers_when_it_returns() {
    let rig = impatient_rig();
    let mut master = rig.master();
    let detached = rig.first_line(rig.start(&mut master, shell(&format!("{DETACH}; cat pid; sleep 600"))));
    let unused = rig.grant(&mut master);
    rig.node().signal(Signal::SIGSTOP);
    rig.node_becomes("LOST");
    assert!(is_alive(&detached));

    rig.node().signal(Signal::SIGCONT);
    wait_until("the old container to end", || !is_alive(&detached));
    assert_eq!(rig.start_granted(&unused, shell("")).unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(status(&rig.sandbox, &master.application.to_string())["attempt"], 2);
    rig.end(master);
}

#[test]
fn a_frozen_resourcemanager_expires_nobody() {
    let rig = impatient_rig();
    let mut master = rig.master();
    rig.resourcemanager.signal(Signal::SIGSTOP);
    outlast_the_expiry();
    rig.resourcemanager.signal(Signal::SIGCONT);
    assert_eq!(rig.output(&mut master, shell("echo still here")), "still here\n");
    rig.end(master);
}

#[test]
fn a_stream_to_a_frozen_peer_breaks_and_is_opened_again_at_no_loss() {
    let rig = impatient_rig();
    let mut master = rig.master();
    let pid = rig.first_line(rig.start(&mut master, shell("echo $$; sleep 600")));
    rig.resourcemanager.signal(Signal::SIGSTOP);
    wait_until("the node to give up its stream", || rig.node().stderr().contains("no stream"));
    rig.resourcemanager.signal(Signal::SIGCONT);
    wait_until("a second registration", || rig.node().stderr().matches("registered with").count() > 1);
    assert!(is_alive(&pid) && !rig.resourcemanager.stderr().contains("node lost"));
    rig.end(master);
}

#[test]
fn a_clean_stop_is_no_loss_and_only_unstarted_grants_lapse() {
    let mut rig = impatient_rig();
    let mut master = rig.master();
    let running = rig.start(&mut master, shell("echo $$; sleep 600"));
    let (pid, unused) = (rig.first_line(running), rig.grant(&mut master));
    rig.stop_node(Signal::SIGTERM);
    outlast_the_expiry();
    assert!(rig.node_becomes("SHUTDOWN").contains("expected back"));

    rig.start_node();
    let lapsed = rig.completion(&mut master, unused.container.unwrap());
    assert_ends(lapsed, KILLED_BY_RESOURCEMANAGER, "reconnected");
    assert!(is_alive(&pid));
    assert_ends(rig.release(&mut master, running), ABORTED, "released");
    rig.end(master);
}

#[test]
fn a_download_outlasts_a_restart_of_the_resourcemanager() {
    let mut rig = Rig::new();
    let mut master = rig.master();
    let upload = Upload::bytes(b"fetched\n".into());
    rig.upload(&upload);
    let grant = rig.grant(&mut master);
    rig.resourcemanager.signal(Signal::SIGSTOP);
    let container = rig.start_granted(&grant, with_files([upload.launch_file("file")], "cat file")).unwrap();
    rig.crash_resourcemanager();
    assert_eq!(rig.first_line(container), "fetched");
}
