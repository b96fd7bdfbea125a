//! A node with several disks, or whose disk is full or cannot be written.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use ryarn_client::Upload;
use ryarn_proto::exit_status::DISKS_FAILED;

use super::rig::{Rig, shell};
use super::{assert_ends, fetch, with_files};
use crate::cluster::status;
use crate::harness::wait_until;
use crate::jobs::counter;

/// Starts the node anew with a file system of `size` over `folder`. Says whether this account may mount one.
fn mount_small_disk(rig: &mut Rig, folder: &Path, size: &str) -> bool {
    rig.restart_node_in(&[], &format!("mount -t tmpfs -o size={size} small '{}'", folder.display()))
}

fn move_to_small_disk(rig: &mut Rig, size: &str) -> bool {
    mount_small_disk(rig, &rig.state.clone(), size)
}

/// A node with three scratch disks.
fn with_disks(restart_grace: &str) -> (Rig, [PathBuf; 3]) {
    let disks = |state: &Path| ["a", "b", "c"].map(|name| state.join(name));
    let rig = Rig::configured(|node, _| {
        node.scratch_dirs = Some(disks(&node.state_dir).into());
        (node.restart_grace, node.vcores) = (Some(restart_grace.into()), Some(2.0));
    });
    let disks = disks(&rig.state);
    (rig, disks)
}

#[test]
fn one_applications_folders_are_spread_over_the_disks_and_found_after_a_restart() {
    let (mut rig, disks) = with_disks("2min");
    let mut master = rig.master();
    let mut used = Vec::from_iter((0..3).map(|number| {
        let publish = format!(
            "printf {number} >file; mv file $RYARN_SHARED_DIR/{number}; echo $TMPDIR $RYARN_SHARED_DIR"
        );
        let folders = rig.output(&mut master, shell(&publish));
        disks.iter().position(|disk| folders.split(' ').all(|folder| Path::new(folder).starts_with(disk)))
    }));
    used.sort();
    assert_eq!(used, [0, 1, 2].map(Some));

    rig.stop_node(Signal::SIGKILL);
    rig.start_node();
    let access = rig.grant(&mut master).access.unwrap();
    for name in ["0", "1", "2"] {
        assert_eq!(fetch(&rig, &access, name, 1), Ok(name.into()));
    }
    let all = "IFS=:; find $RYARN_SHARED_DIR $RYARN_MORE_SHARED_DIRS -type f -printf '%f\\n' | sort";
    assert_eq!(rig.output(&mut master, shell(all)), "0\n1\n2\n");
    let application = master.application.to_string();
    rig.end(master);
    assert!(disks.iter().all(|disk| !disk.join("apps").join(&application).exists()));
}

#[test]
fn a_reduce_reads_map_output_in_place_from_other_disks() {
    let (rig, _) = with_disks("0s");
    (0..6).for_each(|number| rig.sandbox.write(&format!("in/{number}"), "common\n"));
    rig.sandbox.write("reducer", "cat; IFS=:; ls $RYARN_MORE_SHARED_DIRS");
    // A reduce of another size gets a container of its own, on the disk after the maps'.
    let job = "mr streaming -D mapreduce.job.maps=6 -D mapreduce.reduce.memory.mb=300 -input in -output out \
        -file reducer -mapper cat -reducer";
    let finished = rig.sandbox.run(&Vec::from_iter(job.split(' ').chain(["sh reducer"]))).succeeds();
    let output = String::from_utf8(rig.sandbox.output("out")).unwrap();
    assert!(output.matches("common").count() == 6 && output.contains(".index"), "{output}");
    assert_eq!(counter(&finished, "Bytes read in place"), counter(&finished, "Reduce shuffle bytes"));
}

#[test]
fn a_full_or_broken_disk_leaves_the_node_in_service_on_the_others() {
    let (mut rig, [small, broken, sound]) = with_disks("0s");
    if !mount_small_disk(&mut rig, &small, "24m") {
        return;
    }
    let master = &mut rig.master();
    let shared = small.join(format!("apps/{}/shared", master.application));
    let fill = format!("cd '{}'; printf kept >file; head -c 25M /dev/zero >filler", shared.display());
    assert_ends(rig.run(master, shell(&fill)), DISKS_FAILED, "disk is full");
    let in_the_way = broken.join("apps/probe");
    wait_until("a moment between probes", || fs::create_dir(&in_the_way).is_ok());
    wait_until("the node to notice", || rig.node().stderr().contains("cannot be written"));

    assert_eq!(rig.node_becomes("RUNNING"), "");
    for _ in 0..3 {
        let folders = rig.output(master, shell("echo $TMPDIR $RYARN_MORE_SHARED_DIRS"));
        assert!(
            Path::new(&folders).starts_with(&sound) && folders.matches("/apps/").count() == 1,
            "{folders}"
        );
    }
    assert_ends(rig.run(master, shell("exit 3")), 3, "");
    assert_eq!(fetch(&rig, &rig.grant(master).access.unwrap(), "file", 4), Ok(b"kept".into()));

    wait_until("a moment between probes", || fs::create_dir(sound.join("apps/probe")).is_ok());
    assert!(rig.node_becomes("UNHEALTHY").contains("disk is full"));
    fs::remove_dir(in_the_way).unwrap();
    assert!(Path::new(&rig.output(master, shell("echo $TMPDIR"))).starts_with(&broken));
}

#[test]
fn a_full_disk_takes_the_node_out_of_service_until_it_has_room() {
    let mut rig = Rig::new();
    if !move_to_small_disk(&mut rig, "24m") {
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
    if !move_to_small_disk(&mut rig, "20m") {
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
