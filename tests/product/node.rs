//! What a NodeManager does with plain commands: their files, limits, accounts and ends.

mod disk;
mod floods;
mod isolation;
mod offers;
mod presence;
mod recovery;
mod rig;

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use rig::{Rig, shell};
use ryarn_client::Upload;
use ryarn_proto::exit_status::{ABORTED, OVER_MEMORY};
use ryarn_proto::launch_file::Source;
use ryarn_proto::{
    ArchiveFormat, Completion, FetchRequest, FileRange, Grant, Launch, LaunchFile, NodeAccess,
};
use tonic::Code;

use crate::cluster::status;
use crate::harness::{Process, wait_until};

/// Leaves a process that is in no one's session or tree and ignores SIGTERM, with its pid in the file `pid`.
const DETACH: &str = "(setsid sh -c 'trap \"\" TERM; echo $$ >pid; exec sleep 600' &); \
    until test -s pid; do sleep 0.01; done";

#[track_caller]
fn assert_ends(completion: Completion, exit_status: i32, words: &str) {
    assert!(
        completion.exit_status == exit_status && completion.diagnostics.contains(words),
        "{completion:?}"
    );
}

fn from_url(name: &str, path: &Path) -> LaunchFile {
    let source = Some(Source::Url(format!("file://{}", path.display())));
    LaunchFile { name: name.into(), source, ..LaunchFile::default() }
}

fn with_files(files: impl Into<Vec<LaunchFile>>, script: &str) -> Launch {
    Launch { files: files.into(), ..shell(script) }
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

fn fetch(rig: &Rig, access: &NodeAccess, name: &str, length: u64) -> Result<Vec<u8>, Code> {
    let ranges = vec![FileRange { name: name.into(), offset: 0, length }];
    let mut node = rig.node_client(access);
    let fetched = rig.wait(async {
        let (mut chunks, mut bytes) = (node.fetch(FetchRequest { ranges }).await?.into_inner(), Vec::new());
        while let Some(chunk) = chunks.message().await? {
            bytes.extend(chunk.data);
        }
        Ok(bytes)
    });
    fetched.map_err(|status: tonic::Status| status.code())
}

#[test]
fn a_container_gets_a_small_environment_its_secrets_and_default_signals() {
    let rig = Rig::new();
    let master = &mut rig.master();
    let env =
        [("MINE", "a b"), ("RYARN_NODE", "forged")].map(|(name, value)| (name.into(), value.into())).into();
    let printed = rig.output(master, Launch { argv: vec!["env".into()], env, ..Launch::default() });
    let names = Vec::from_iter(printed.lines().map(|line| line.split_once('=').unwrap().0)).join(" ");
    let expected = "HOME LANG LOGNAME MINE PATH RYARN_CONTAINER_ID RYARN_HOST RYARN_MEMORY_MIB RYARN_NODE \
        RYARN_SECRETS_DIR RYARN_SHARED_DIR TMPDIR USER";
    assert_eq!(names, expected);
    assert!(printed.contains("MINE=a b\n") && printed.contains("RYARN_NODE=node-1\n"), "{printed}");

    let script = "cd $RYARN_SECRETS_DIR; stat -c %a . key; cat key; ls /proc/self/fd; cat; yes | head -1";
    let launch = Launch { secrets: [("key".into(), b"hush\n".into())].into(), ..shell(script) };
    let completion = rig.run(master, launch);
    assert_eq!(rig.log(completion.container.unwrap(), "stdout"), "700\n600\nhush\n0\n1\n2\n3\ny\n");
    assert_eq!(rig.log(completion.container.unwrap(), "stderr"), "");
}

#[test]
fn a_failure_says_why() {
    let rig = Rig::new();
    let master = &mut rig.master();
    assert_ends(rig.run(master, shell("seq 9999 >&2; echo broken >&2; exit 3")), 3, "9999\nbroken");
    assert_ends(rig.run(master, shell("kill -KILL $$")), 137, "SIGKILL");
    assert_ends(rig.run(master, Launch { argv: vec!["no-such".into()], ..Launch::default() }), 127, "PATH");
    assert_ends(rig.run(master, Launch::default()), ABORTED, "argv");
    let never_sent = Upload::bytes(b"never sent".into()).launch_file("file");
    assert_ends(rig.run(master, with_files([never_sent], "")), ABORTED, "cannot localize \"file\"");
}

#[test]
fn uploads_urls_and_archives_appear_read_only_and_executable() {
    let rig = Rig::new();
    let master = &mut rig.master();
    rig.sandbox.write("tree/deep/inner", "packed\n");
    let mut pack = rig.sandbox.program("tar", &["czf", "tree.tgz", "-C", "tree", "."]);
    Process::spawn(&mut pack).finish().succeeds();
    let script = Upload::bytes(b"#!/bin/sh\ncat lib/data tree/deep/inner; stat -Lc %a run tree/deep".into());
    rig.upload(&script);
    let launch = Launch {
        argv: vec!["./run".into()],
        files: vec![
            script.launch_file("run"),
            from_url("lib/data", &rig.sandbox.path("data")),
            LaunchFile {
                archive: ArchiveFormat::TarGzip.into(),
                ..from_url("tree", &rig.sandbox.path("tree.tgz"))
            },
        ],
        ..Launch::default()
    };
    for version in ["one\n", "two\n"] {
        rig.sandbox.write("data", version);
        assert_eq!(rig.output(master, launch.clone()), format!("{version}packed\n555\n555\n"));
    }
}

#[test]
fn the_cache_keeps_to_its_bound_and_to_what_is_in_use() {
    let rig = Rig::configured(|node, _| node.cache_size = Some("250k".into()));
    let master = &mut rig.master();
    let file = |fill: u8, kib: usize| {
        let upload = Upload::bytes(vec![fill; kib << 10]);
        rig.upload(&upload);
        [upload.launch_file("file")]
    };
    let wait_then_read =
        "echo up; until test -e $RYARN_SHARED_DIR/go; do sleep 0.05; done; cat file >/dev/null";
    let holder = rig.start(master, with_files(file(0, 100), wait_then_read));
    rig.first_line(holder);
    for fill in 1..5 {
        assert_eq!(rig.output(master, with_files(file(fill, 100), "wc -c <file")), "102400\n");
    }
    assert_ends(rig.run(master, with_files(file(5, 300), "")), ABORTED, "cache_size");
    let entries = &paths_in(&rig.state.join("cache"))[0];
    wait_until("evictions", || paths_in(entries).len() == 2);
    rig.output(master, shell("touch $RYARN_SHARED_DIR/go"));
    assert_ends(rig.completion(master, holder), 0, "");
}

#[test]
fn resident_memory_of_the_whole_tree_is_limited_and_reserved_memory_is_not() {
    let rig = Rig::new();
    let master = &mut rig.master();
    // Each `dd` fills a buffer, then waits for its reader. Only the three together are too much.
    let hoard = "for n in 1 2 3; do (setsid dd if=/dev/zero bs=30M count=1 | sleep 600 &); done; sleep 600";
    assert_ends(rig.run(master, shell(hoard)), OVER_MEMORY, "MB of 64 MB physical memory used; ask for more");
    rig.output(master, shell("sleep 1 | dd bs=1G count=1"));
    rig.output(master, shell("head -c 100M /dev/zero >file; exec <file; sleep 1; cat >/dev/null"));
}

#[test]
fn a_container_inherits_nothing_from_the_last_one() {
    let rig = Rig::new();
    let master = &mut rig.master();
    let fresh = "ls -A; stat -c %a .; grep -h flags /proc/$$/fdinfo/[12]; ulimit -n";
    let expected = rig.output(master, shell(fresh));
    let folder = rig.output(master, shell("echo $TMPDIR"));
    assert_eq!(rig.output(master, shell("echo $TMPDIR")), folder, "an untouched folder is used again");
    for mess in ["touch file", "mkdir .hidden", "chmod 777 .", "dd if=/dev/null oflag=nonblock", "seq 9999"] {
        rig.output(master, shell(mess));
        assert_eq!(rig.output(master, shell(fresh)), expected, "after {mess}");
    }
    let upload = Upload::bytes(b"side".into());
    rig.upload(&upload);
    for script in ["cat file", "cat file; rm file", "cat file; ln -sf /dev/null file", "cat file"] {
        assert_eq!(rig.output(master, with_files([upload.launch_file("file")], script)), "side");
    }
    assert_eq!(rig.output(master, shell(fresh)), expected);
}

#[test]
fn nothing_outlives_its_container() {
    let rig = Rig::new();
    let mut master = rig.master();
    assert!(!is_alive(&rig.output(&mut master, shell(&format!("{DETACH}; cat pid")))));

    for (trap, last_words) in [("-", ""), ("'echo bye >&2; exit'", "bye"), ("''", "")] {
        let container =
            rig.start(&mut master, shell(&format!("{DETACH}; trap {trap} TERM; cat pid; sleep 600 & wait")));
        let detached = rig.first_line(container);
        assert_ends(rig.release(&mut master, container), ABORTED, last_words);
        assert!(!is_alive(&detached));
    }
    let folder = rig.state.join("apps").join(master.application.to_string());
    let is_work = |path: &&PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("work-");
    wait_until("only the master's folder to be left", || {
        paths_in(&folder).iter().filter(is_work).count() == 1
    });
    rig.end(master);
    assert!(!folder.exists());
}

#[test]
fn a_killed_supervisor_or_keeper_takes_its_containers_along_and_the_node_goes_on() {
    let rig = Rig::new();
    let master = &mut rig.master();
    let script = format!("{DETACH}; echo $(cat pid) $PPID $(cut -d' ' -f4 /proc/$PPID/stat); sleep 600");
    let start_and_kill = |master: &mut _, victim: usize| {
        let container = rig.start(master, shell(&script));
        let pids = Vec::from_iter(rig.first_line(container).split(' ').map(String::from));
        kill(Pid::from_raw(pids[victim].parse().unwrap()), Signal::SIGKILL).unwrap();
        (container, pids[0].clone())
    };
    let (container, detached) = start_and_kill(master, 1);
    assert_ends(rig.completion(master, container), ABORTED, "supervisor");
    assert!(!is_alive(&detached));

    let (_, detached) = start_and_kill(master, 2);
    rig.sandbox.run(&["app", "wait", &master.application.to_string()]).exits(1).says("keeper");
    assert!(!is_alive(&detached));
    assert_eq!(rig.output(&mut rig.master(), shell("echo again")), "again\n");
}

#[test]
fn a_restarted_node_adopts_its_containers_with_their_exit_codes_and_files() {
    let mut rig = Rig::configured(|node, _| node.restart_grace = Some("2min".into()));
    let mut master = rig.master();
    let exit_on_cue = |code| {
        let cue = rig.sandbox.path(format!("cue-{code}"));
        let wait = format!("until test -e '{}'; do sleep 0.05; done", cue.display());
        shell(&format!("printf kept >$RYARN_SHARED_DIR/file; echo $$; {wait}; echo end; exit {code}"))
    };
    let grant = rig.grant(&mut master);
    let early = rig.start_granted(&grant, exit_on_cue(7)).unwrap();
    let late = rig.start(&mut master, exit_on_cue(8));
    let released = rig.start(&mut master, exit_on_cue(9));
    let [early_pid, _, released_pid] = [early, late, released].map(|container| rig.first_line(container));

    rig.stop_node(Signal::SIGKILL);
    rig.sandbox.write("cue-7", "");
    wait_until("an exit while the node is down", || !is_alive(&early_pid));
    rig.start_node();
    assert_ends(rig.completion(&mut master, early), 7, "");
    assert_eq!(fetch(&rig, grant.access.as_ref().unwrap(), "file", 4), Ok(b"kept".into()));
    rig.start_granted(&grant, shell("echo twice")).unwrap();
    rig.sandbox.write("cue-8", "");
    assert_ends(rig.completion(&mut master, late), 8, "");
    assert_ends(rig.release(&mut master, released), ABORTED, "");
    assert!(!is_alive(&released_pid));
    assert_eq!(rig.log(early, "stdout"), format!("{early_pid}\nend\n"));
    rig.end(master);
}

#[test]
fn containers_end_when_the_grace_does_and_that_costs_no_attempt() {
    let mut rig = Rig::configured(|node, _| node.restart_grace = Some("300ms".into()));
    let master = &mut rig.master();
    let detached = rig.first_line(rig.start(master, shell(&format!("{DETACH}; cat pid; sleep 600"))));
    rig.stop_node(Signal::SIGKILL);
    wait_until("the container to end", || !is_alive(&detached));
    rig.start_node();
    // Its one attempt is not used up.
    wait_until("a new master", || status(&rig.sandbox, &master.application.to_string())["attempt"] == 2);
    assert!(rig.resourcemanager.stderr().contains("restart_grace"));
}

#[test]
fn followed_logs_come_as_they_are_written_and_end_with_the_application() {
    let rig = Rig::new();
    let mut master = rig.master();
    let mut logs = rig.read_logs(master.application, true);
    let mut next = || rig.wait(logs.message()).unwrap().map(|chunk| (chunk.name, chunk.data));
    next().expect("the master's secret");
    rig.start(&mut master, shell("trap 'printf last; exit' TERM; printf first >&2; sleep 600 & wait"));
    assert_eq!(next(), Some(("stderr".into(), "first".into())));
    rig.end(master);
    assert_eq!([next(), next()], [Some(("stdout".into(), "last".into())), None]);
}

#[test]
fn a_flood_of_output_is_capped_with_a_note() {
    let rig = Rig::new();
    let mut master = rig.master();
    let flood = rig.run(&mut master, shell("head -c 300M /dev/zero")).container.unwrap();
    let log = rig.state.join(format!("logs/{}/{flood}.stdout", master.application));
    let (file, mut note) = (fs::File::open(log).unwrap(), [0; 200]);
    let length = file.read_at(&mut note, 256 << 20).unwrap();
    assert!(String::from_utf8_lossy(&note[..length]).ends_with("the rest is dropped]\n"));
}

#[test]
fn a_container_cannot_pass_off_another_file_as_its_log() {
    let rig = Rig::new();
    rig.sandbox.write("decoy", "secret");
    let script = format!(
        "ln -s {} stdout; ln -s stdout stderr; readlink /proc/$$/fd/1",
        rig.sandbox.path("decoy").display()
    );
    assert!(rig.output(&mut rig.master(), shell(&script)).starts_with("pipe:"));
    assert_eq!(rig.sandbox.read("decoy"), "secret");
}

#[test]
fn a_token_is_good_for_its_own_application_and_purpose_only() {
    let rig = Rig::new();
    let [mut ours, mut theirs] = [rig.master(), rig.master()];
    rig.output(&mut ours, shell("head -c 3000000 /dev/zero >$RYARN_SHARED_DIR/file"));
    let (grant, foreign) = (rig.grant(&mut ours), rig.grant(&mut theirs).access.unwrap());
    let access = grant.access.clone().unwrap();
    assert!(fetch(&rig, &access, "file", 3_000_000) == Ok(vec![0; 3_000_000]));
    assert_eq!(fetch(&rig, &foreign, "file", 1), Err(Code::NotFound));
    let sideways = format!("../../{}/shared/file", ours.application);
    assert_eq!(fetch(&rig, &foreign, &sideways, 1), Err(Code::NotFound));

    let with_token = |token: &str| NodeAccess { token: token.into(), ..access.clone() };
    for (access, expected) in [
        (foreign, Code::PermissionDenied),
        (with_token(&grant.container_token), Code::PermissionDenied),
        (with_token("nonsense"), Code::Unauthenticated),
    ] {
        let refusal = rig.start_granted(&Grant { access: Some(access), ..grant.clone() }, shell(""));
        assert_eq!(refusal.unwrap_err().code(), expected);
    }
}

#[test]
fn a_system_account_is_refused_to_all_but_the_owner() {
    let rig = Rig::configured(|_, cluster| cluster.owner = "ann".into());
    rig.become_user("nobody");
    match rig.submit(shell("")) {
        Ok(id) if geteuid().is_root() => {
            rig.sandbox.run(&["app", "wait", &id.to_string()]).exits(1).says("system account");
        }
        // A node that is not root has told the ResourceManager that it serves only the owner.
        outcome => assert!(outcome.unwrap_err().to_string().contains("nobody")),
    }
}

/// `nobody` is on every machine, and as the cluster's owner it may be used.
#[test]
fn a_root_node_does_a_users_work_with_only_that_users_rights() {
    if !geteuid().is_root() {
        return;
    }
    let place = tempfile::tempdir().unwrap();
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    let rig = Rig::configured(|node, cluster| {
        (node.state_dir, cluster.owner) = (place.path().join("state"), "nobody".into())
    });
    set_mode(place.path(), 0o700);
    let unreachable = rig.submit(shell("")).unwrap();
    rig.sandbox.run(&["app", "wait", &unreachable.to_string()]).exits(1).says("chmod o+x");

    set_mode(place.path(), 0o755);
    let master = &mut rig.master();
    let [open, closed] = [("open", 0o644), ("closed", 0o640)].map(|(name, mode)| {
        let path = place.path().join(name);
        fs::write(&path, name).unwrap();
        set_mode(&path, mode);
        path
    });
    assert_ends(rig.run(master, with_files([from_url("file", &closed)], "")), ABORTED, "Permission denied");
    let script = format!(
        "id -un; id -G | grep -cw 0; cat file; echo x >>file || chmod u+w file || echo ' unchanged' >>/dev/stdout; \
         cd $RYARN_SHARED_DIR; ln -s {} link; printf mine >own; ! ls ../../../logs",
        closed.display()
    );
    let printed = rig.output(master, with_files([from_url("file", &open)], &script));
    assert_eq!(printed, "nobody\n0\nopen unchanged\n");
    let access = rig.grant(master).access.unwrap();
    assert_eq!(fetch(&rig, &access, "own", 4), Ok(b"mine".into()));
    assert_eq!(fetch(&rig, &access, "link", 1), Err(Code::NotFound));
}
