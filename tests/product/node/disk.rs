//! A node whose disk is full or cannot be written.

use std::fs;
use std::path::Path;

use nix::unistd::geteuid;
use ryarn_client::Upload;
use ryarn_proto::exit_status::DISKS_FAILED;

use super::rig::{Rig, shell};
use super::{assert_ends, fetch, with_files};
use crate::cluster::status;
use crate::harness::{Process, Sandbox, wait_until};

/// Runs `ryarn` with a file system of `size` over `folder`, in a mount namespace of its own. `None` where
/// this account may not make one.
pub(super) fn spawn_on_small_disk(
    sandbox: &Sandbox,
    folder: &Path,
    size: &str,
    arguments: &[&str],
) -> Option<Process> {
    let spawn = |command: &[&str]| {
        let rights: &[&str] = if geteuid().is_root() { &[] } else { &["--map-current-user", "--keep-caps"] };
        let mount = format!("mount -t tmpfs -o size={size} small \"$0\" && exec \"$@\"");
        let inside = ["--mount", "sh", "-c", &mount, folder.to_str().unwrap()];
        Process::spawn(&mut sandbox.program("unshare", &[rights, &inside, command].concat()))
    };
    let may_mount = spawn(&["true"]).finish().code == Some(0);
    may_mount.then(|| spawn(&[&[env!("CARGO_BIN_EXE_ryarn")], arguments].concat()))
}

#[test]
fn a_full_disk_takes_the_node_out_of_service_until_it_has_room() {
    let mut rig = Rig::new();
    if !rig.move_to_small_disk("24m") {
        return;
    }
    let master = &mut rig.master();
    let grant = rig.grant(master);
    let make_room_on_cue = format!(
        "cd $RYARN_SHARED_DIR; printf kept >file; echo up; until test -e '{}'; do sleep 0.05; done; rm filler",
        rig.sandbox.path("cue").display()
    );
    let bystander = rig.start_granted(&grant, shell(&make_room_on_cue)).unwrap();
    rig.first_line(bystander);

    assert_ends(
        rig.run(master, shell("head -c 25M /dev/zero >$RYARN_SHARED_DIR/filler")),
        DISKS_FAILED,
        "No space",
    );
    assert!(rig.node_becomes("UNHEALTHY").contains("disk is full"));
    assert!(rig.sandbox.run(&["node", "list"]).succeeds().stdout.contains("disk is full"));
    let waiting = rig.submit(shell("sleep 600")).unwrap().to_string();
    wait_until("a reason for waiting", || {
        status(&rig.sandbox, &waiting)["diagnostics"].as_str().unwrap().contains("disk is full")
    });
    assert_eq!(rig.log(bystander, "stdout"), "up\n");
    assert_eq!(fetch(&rig, grant.access.as_ref().unwrap(), "file", 4), Ok(b"kept".into()));

    rig.sandbox.write("cue", "");
    assert_eq!(rig.output(master, shell("echo back")), "back\n");
    assert_eq!(status(&rig.sandbox, &waiting)["running_containers"], 1);
}

#[test]
fn a_download_that_fills_the_disk_is_the_disks_fault_and_leaves_no_part() {
    let mut rig = Rig::new();
    if !rig.move_to_small_disk("20m") {
        return;
    }
    let master = &mut rig.master();
    let upload = Upload::bytes(vec![0; 21 << 20]);
    rig.upload(&upload);
    assert_ends(
        rig.run(master, with_files([upload.launch_file("file")], "")),
        DISKS_FAILED,
        "cannot localize",
    );
    assert_eq!(rig.output(master, shell("echo back")), "back\n");
}

#[test]
fn a_disk_that_refuses_writes_is_noticed_while_nothing_runs() {
    let rig = Rig::new();
    let in_the_way = rig.state.join("private/probe");
    wait_until("a moment between probes", || fs::create_dir(&in_the_way).is_ok());
    assert!(rig.node_becomes("UNHEALTHY").contains("cannot be written"));
    fs::remove_dir(in_the_way).unwrap();
    assert_eq!(rig.node_becomes("RUNNING"), "");
}
