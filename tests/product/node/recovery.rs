//! What a node must not trust after a fault: process ids, half a download, and the wall clock.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use ryarn_client::Upload;
use ryarn_proto::ContainerId;
use ryarn_proto::exit_status::ABORTED;

use super::rig::{Master, Rig, shell};
use super::{assert_ends, paths_in, with_files};
use crate::cluster::status;
use crate::harness::{Process, wait_for, wait_until};

/// The node writes no process id down. A process is signalled only by its parent, before that has reaped it,
/// and a new daemon learns what runs from the keeper, through a socket. So ids that were the keeper's, a
/// supervisor's and a container's mean nothing to it.
#[test]
fn decoys_with_the_process_ids_of_a_dead_node_get_no_signal_and_are_not_adopted() {
    let mut rig = Rig::new();
    // The script is the first process of a namespace, in which it can choose the next process id.
    let script = r#"
        "$@" & node=$!
        until test -s pids; do sleep 0.05; done
        test $$ = 1; kill -KILL -1; wait
        for pid in $(cat pids); do
            while test -e /proc/$pid; do sleep 0.05; done
            echo $((pid - 1)) >/proc/sys/kernel/ns_last_pid
            setsid sleep 600 &
            test $! = $pid
        done
        "$@" & node=$!
        until test -e done; do sleep 0.05; done
        kill $node; wait $node
        for pid in $(cat pids); do cut -d' ' -f1-3 /proc/$pid/stat; done >survivors
        exit"#;
    if !rig.restart_node_in(&["--pid", "--kill-child", "--mount-proc"], script) {
        return;
    }
    let mut master = rig.master();
    let container =
        rig.start(&mut master, shell("echo $$ $PPID $(cut -d' ' -f4 /proc/$PPID/stat); exec sleep 600"));
    let pids = rig.first_line(container);
    rig.sandbox.write("pids", &pids);

    let id = master.application.to_string();
    wait_until("the old containers to be given up", || {
        let status = status(&rig.sandbox, &id);
        status["attempt"] == 2 || status["state"] == "FAILED"
    });
    rig.sandbox.run(&["app", "kill", &id]).succeeds();
    assert_eq!(rig.output(&mut rig.master(), shell("echo again")), "again\n");
    rig.sandbox.write("done", "");
    let survivors =
        || fs::read_to_string(rig.sandbox.path("survivors")).ok().filter(|text| text.lines().count() == 3);
    let expected = String::from_iter(pids.split(' ').map(|pid| format!("{pid} (sleep) S\n")));
    assert_eq!(wait_for("the decoys to be counted", survivors), expected);
}

/// Passes connections on to `target`. While the flag that it returns is set, answers come at about 1 MB/s.
fn slow_proxy(target: String) -> (String, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, flag) = (listener.local_addr().unwrap().to_string(), Arc::<AtomicBool>::default());
    let copy = |from: &TcpStream, to: &TcpStream, is_slow: Arc<AtomicBool>| {
        let (mut from, mut to, mut buffer) =
            (from.try_clone().unwrap(), to.try_clone().unwrap(), [0; 16 << 10]);
        std::thread::spawn(move || {
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && to.write_all(&buffer[..count]).is_ok()
            {
                if is_slow.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_micros(count as u64));
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    };
    let is_slow = flag.clone();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { continue };
            copy(&near, &far, Arc::default());
            copy(&far, &near, is_slow.clone());
        }
    });
    (address, flag)
}

/// Two containers that wait for one download, of which a part is on the node's disk.
struct Download {
    master: Master,
    containers: [ContainerId; 2],
    upload: Upload,
    is_slow: Arc<AtomicBool>,
    rig: Rig,
}

const DOWNLOAD_BYTES: usize = 48 << 20;

impl Download {
    fn under_way() -> Self {
        let mut is_slow = Arc::default();
        let rig = Rig::configured(|node, _| {
            (node.resourcemanager, is_slow) = slow_proxy(node.resourcemanager.clone());
            node.restart_grace = Some("2min".into());
        });
        let (mut master, upload) = (rig.master(), Upload::bytes(vec![7; DOWNLOAD_BYTES]));
        rig.upload(&upload);
        let grants = [(); 2].map(|()| rig.grant(&mut master));
        is_slow.store(true, Ordering::Relaxed);
        let launch = with_files([upload.launch_file("file")], "wc -c <file");
        let containers = grants.map(|grant| rig.start_granted(&grant, launch.clone()).unwrap());
        let download = Self { master, containers, upload, is_slow, rig };
        wait_until("a part of the file", || {
            download.cached().iter().any(|bytes| (1..DOWNLOAD_BYTES).contains(bytes))
        });
        download
    }

    /// The sizes of the files in the node's cache, unfinished ones too.
    fn cached(&self) -> Vec<usize> {
        let entries = paths_in(&paths_in(&self.rig.state.join("cache"))[0]);
        entries
            .iter()
            .map(|entry| entry.join("content").metadata().map_or(0, |found| found.len() as usize))
            .collect()
    }

    /// Lets the download go on, and checks that these containers see the whole file, and no part is left.
    fn finish(&self, containers: &[ContainerId]) {
        self.is_slow.store(false, Ordering::Relaxed);
        for &container in containers {
            assert_eq!(self.rig.first_line(container), DOWNLOAD_BYTES.to_string());
        }
        wait_until("the part to be removed", || self.cached() == [DOWNLOAD_BYTES]);
        self.rig.sandbox.run(&["app", "kill", &self.master.application.to_string()]).succeeds();
    }
}

#[test]
fn when_the_container_that_downloads_is_killed_the_one_that_waits_takes_over() {
    let mut download = Download::under_way();
    let [first, second] = download.containers;
    assert_ends(download.rig.release(&mut download.master, first), ABORTED, "");
    download.finish(&[second]);
    assert_eq!(download.rig.log(first, "stdout"), "");
}

#[test]
fn a_download_that_the_resourcemanagers_death_cuts_short_is_repeated() {
    let mut download = Download::under_way();
    download.rig.crash_resourcemanager();
    download.finish(&download.containers);
}

#[test]
fn a_node_that_is_killed_while_it_downloads_never_uses_the_part() {
    let mut download = Download::under_way();
    let Download { rig, master, upload, containers, .. } = &mut download;
    rig.stop_node(Signal::SIGKILL);
    rig.start_node();
    for container in *containers {
        assert!(rig.completion(master, container).exit_status < 0);
    }
    let again = rig.start(master, with_files([upload.launch_file("file")], "wc -c <file"));
    download.finish(&[again]);
}

/// Moves the wall clock of the processes that load it by the seconds that the link `$STEP` names.
const STEPPED_CLOCK: &str = r#"
    #include <stdlib.h>
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>
    int clock_gettime(clockid_t clock, struct timespec *time) {
        char seconds[32] = "";
        int result = syscall(SYS_clock_gettime, clock, time);
        if (clock == CLOCK_REALTIME && readlink(getenv("STEP"), seconds, sizeof seconds - 1) > 0)
            time->tv_sec += atol(seconds);
        return result;
    }
"#;

#[test]
fn a_step_of_the_nodes_wall_clock_expires_and_stalls_nothing() {
    let mut rig = Rig::configured(|_, cluster| cluster.node_expiry = Some("20s".into()));
    rig.sandbox.write("clock.c", STEPPED_CLOCK);
    Process::spawn(&mut rig.sandbox.program("cc", &["-shared", "-fPIC", "-o", "clock.so", "clock.c"]))
        .finish()
        .succeeds();
    if !rig.restart_node_in(&[], "export STEP=$PWD/step LD_PRELOAD=$PWD/clock.so") {
        return;
    }
    let master = &mut rig.master();
    let bystander = rig.start(master, shell("trap '' TERM; echo up; sleep 600"));
    for days in [30, -30] {
        let grant = rig.grant(master);
        let seconds = (days * 86_400).to_string();
        Process::spawn(&mut rig.sandbox.program("ln", &["-sfT", "--", &seconds, "step"])).finish().succeeds();
        // Tokens from before and after the step, the memory check's timer, and the disk check's.
        let early = rig.start_granted(&grant, shell("echo early")).unwrap();
        assert_eq!(rig.first_line(early), "early");
        let hoard = "dd if=/dev/zero bs=90M count=1 | sleep 600";
        assert_ends(rig.run(master, shell(hoard)), ryarn_proto::exit_status::OVER_MEMORY, "");
        let in_the_way = rig.state.join("private/probe");
        wait_until("a moment between probes", || fs::create_dir(&in_the_way).is_ok());
        rig.node_becomes("UNHEALTHY");
        fs::remove_dir(in_the_way).unwrap();
        rig.node_becomes("RUNNING");
    }
    assert_eq!(rig.log(bystander, "stdout"), "up\n");
    assert_ends(rig.release(master, bystander), ABORTED, "");
    // Each line of the daemon's log starts with the date, so the steps did reach it.
    let log = rig.node().stderr();
    assert!(
        std::collections::BTreeSet::from_iter(log.lines().filter_map(|line| line.get(..10))).len() >= 3,
        "{log}"
    );
}
