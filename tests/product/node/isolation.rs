//! Two users with real accounts on a node that is root. The accounts exist only in the node's mount
//! namespace, so the machine's own are not touched.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use ryarn_client::Upload;
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{ArchiveFormat, Launch, LaunchFile, ReadLogsRequest};
use tempfile::TempDir;
use tonic::Code;

use super::rig::{Master, NODE_FILE, Rig, shell};
use super::{assert_ends, fetch, from_url, paths_in, with_files};
use crate::harness::{Process, wait_until};

const ANN: u32 = 61_001;
const BOB: u32 = 61_002;
/// In everything of Ann's, and in the daemon's environment.
const MARK: &str = "ann-and-root-only";

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

struct Shared {
    rig: Rig,
    /// Open to all. It has the node's folders, and in `cluster` all that `init` and the ResourceManager wrote.
    place: TempDir,
}

impl Shared {
    fn new() -> Option<Self> {
        let place = geteuid().is_root().then(|| tempfile::tempdir().unwrap())?;
        set_mode(place.path(), 0o755);
        let mut rig = Rig::configured(|node, _| {
            node.state_dir = place.path().join("state");
            node.scratch_dirs = Some(vec![place.path().join("disk")]);
        });
        rig.sandbox
            .write("passwd", format!("root:x:0:0::/:\nann:x:{ANN}:{ANN}::/:\nbob:x:{BOB}:{BOB}::/:\n"));
        rig.sandbox.write("group", format!("root:x:0:\nann:x:{ANN}:\nbob:x:{BOB}:\n"));
        // The daemon is started carelessly: with a secret in its environment, an open file, and no umask.
        let before = format!(
            "mount --bind passwd /etc/passwd; mount --bind group /etc/group
             mkdir {0}/cluster; mount --bind ../cluster {0}/cluster
             export TOKEN={MARK}; exec 7<../cluster/keys/root.secret; umask 0",
            place.path().display()
        );
        rig.restart_node_in(&[], &before).then_some(Self { rig, place })
    }

    fn master_of(&self, user: &str) -> Master {
        self.rig.become_user(user);
        self.rig.master()
    }

    /// A folder of root's with a file, which only root may read.
    fn decoy(&self) -> PathBuf {
        let folder = self.place.path().join("decoy");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("file"), MARK).unwrap();
        set_mode(&folder.join("file"), 0o600);
        set_mode(&folder, 0o755);
        folder
    }
}

#[test]
fn a_container_sees_no_other_users_files_and_no_daemons_secret() {
    let Some(shared) = Shared::new() else { return };
    let (rig, place) = (&shared.rig, shared.place.path().display());
    let mut ann = shared.master_of("ann");
    let upload = Upload::bytes(MARK.into());
    rig.upload(&upload);
    let script =
        "umask 0; cat file >own; cat file >$RYARN_SHARED_DIR/map; cat file >&2; id -u; exec sleep 600";
    let launch = Launch {
        secrets: [("key".into(), MARK.into())].into(),
        env: [("PASSWORD".into(), MARK.into())].into(),
        ..with_files([upload.launch_file("file")], script)
    };
    assert_eq!(rig.first_line(rig.start(&mut ann, launch)), ANN.to_string());

    // Folders that cannot be listed are no defence, so root tells the prowler every path.
    let list = format!(
        "find {place}/state {place}/disk -type f; find ../cluster -type f -printf '{place}/cluster/%P\\n'"
    );
    let paths = Process::spawn(&mut rig.sandbox.program("sh", &["-c", &list])).finish().stdout;
    let paths = Vec::from_iter(paths.lines().filter(|path| {
        !path.ends_with(".crt") && !path.ends_with("node-1.toml") && !path.ends_with("resourcemanager.toml")
    }));
    let readable = |master: &mut Master| {
        let script = "for path; do ! cat $path >/dev/null 2>&1 || echo $path; done";
        let mut launch = shell(script);
        launch.argv.extend(["sh"].iter().chain(&paths).map(|&word| word.into()));
        rig.output(master, launch)
    };
    // The pattern is not the mark itself, which would otherwise be in the prowler's own command line.
    let processes = "for file in /proc/[0-9]*/environ /proc/[0-9]*/cwd/own; do grep -l 'ann-and-root-onl[y]' $file; done 2>/dev/null; true";
    let anns = readable(&mut ann);
    assert!(["/own\n", "/map\n", "/key\n", "/content\n"].iter().all(|name| anns.contains(name)), "{anns}");
    assert_eq!(rig.output(&mut ann, shell(processes)).lines().count(), 2, "her environment and her file");

    let mut bob = shared.master_of("bob");
    assert!(
        ["root.secret", "node-1.secret", "client.toml", ".stderr", "exits"]
            .iter()
            .all(|name| paths.iter().any(|path| path.ends_with(name))),
        "{paths:?}"
    );
    assert_eq!(readable(&mut bob), "");
    assert_eq!(rig.output(&mut bob, shell(processes)), "");
    let own = "id; env | grep -c TOKEN; ls /proc/self/fd; ls /proc/$PPID/fd /proc/$PPID/cwd/ || kill -0 $PPID || echo shut";
    assert_eq!(
        rig.output(&mut bob, shell(own)),
        format!("uid={BOB}(bob) gid={BOB}(bob) groups={BOB}(bob)\n0\n0\n1\n2\n3\nshut\n")
    );
    let writable = format!(
        "cd {place}; find state disk state/apps/{0} disk/apps/{0} state/cache disk/apps state/apps -maxdepth 0 -writable",
        bob.application
    );
    assert_eq!(rig.output(&mut bob, shell(&writable)), "");
    assert_ends(rig.run(&mut bob, with_files([upload.launch_file("file")], "")), ABORTED, "cannot localize");
}

#[test]
fn a_container_holds_none_of_the_daemons_kernel_keys() {
    use nix::libc::{
        KEY_SPEC_SESSION_KEYRING, KEYCTL_JOIN_SESSION_KEYRING, SYS_add_key, SYS_keyctl, syscall,
    };
    // SAFETY: the strings end with NUL, and the payload has the stated length. The keyring is this thread's alone.
    let has_key = unsafe {
        let (kind, name, payload) = (c"user".as_ptr(), c"daemons-key".as_ptr(), MARK.as_ptr());
        syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<u8>()) > 0
            && syscall(SYS_add_key, kind, name, payload, MARK.len(), KEY_SPEC_SESSION_KEYRING) > 0
    };
    let Some(shared) = has_key.then(Shared::new).flatten() else { return };
    let keys = shared.rig.output(&mut shared.master_of("bob"), shell("cat /proc/keys"));
    assert!(!keys.contains("daemons-key"), "{keys}");
}

#[test]
fn a_user_cannot_read_kill_or_fetch_from_anothers_application() {
    let Some(shared) = Shared::new() else { return };
    let rig = &shared.rig;
    let mut ann = shared.master_of("ann");
    rig.output(&mut ann, shell(&format!("echo {MARK} | tee $RYARN_SHARED_DIR/map")));
    let (anns, id) = (rig.grant(&mut ann).access.unwrap(), ann.application.to_string());
    assert!(fetch(rig, &anns, "map", 1).is_ok() && rig.sandbox.run(&["logs", &id]).stdout.contains(MARK));

    let mut bob = shared.master_of("bob");
    for command in [&["logs", &id][..], &["app", "status", &id], &["app", "kill", &id]] {
        assert!(!rig.sandbox.run(command).exits(2).stdout.contains(MARK));
    }
    let theirs = shared.place.path().join(format!("disk/apps/{id}/shared/map"));
    rig.output(
        &mut bob,
        shell(&format!("cd $RYARN_SHARED_DIR; ln -s {0} soft; ! ln {0} hard", theirs.display())),
    );
    let bobs = rig.grant(&mut bob).access.unwrap();
    for name in ["map", "soft", &format!("../../{id}/shared/map"), theirs.to_str().unwrap()] {
        assert_eq!(fetch(rig, &bobs, name, 1), Err(Code::NotFound), "{name}");
    }
    assert_ends(rig.run(&mut bob, with_files([from_url("file", &theirs)], "")), ABORTED, "Permission denied");
    let mut logs =
        rig.wait(rig.node_client(&bobs).read_logs(ReadLogsRequest::default())).unwrap().into_inner();
    while let Some(chunk) = rig.wait(logs.message()).unwrap() {
        assert_eq!(chunk.container.unwrap().application_id(), bob.application);
    }
}

#[test]
fn the_node_follows_no_users_link_with_its_own_rights() {
    let Some(shared) = Shared::new() else { return };
    let (rig, decoy) = (&shared.rig, shared.decoy());
    let marks = || {
        [decoy.clone(), decoy.join("file")]
            .map(|path| path.metadata().unwrap())
            .map(|found| (found.ctime(), found.ctime_nsec(), found.uid(), found.mode()))
    };
    let (before, mut bob) = (marks(), shared.master_of("bob"));
    let run = |bob: &mut Master, files: &[LaunchFile], script: &str| {
        let env = [("DECOY".into(), decoy.to_str().unwrap().into())].into();
        rig.output(bob, Launch { env, ..with_files(files, script) })
    };

    // Logs, published files, and what clean-up will find.
    let plant = "for folder in . $RYARN_SHARED_DIR; do ln -s $DECOY $folder/folder; \
        for name in stdout stderr $RYARN_CONTAINER_ID.stdout exits; do ln -s $DECOY/file $folder/$name; done; done; echo mine";
    assert_eq!(run(&mut bob, &[], plant), "mine\n");
    let access = rig.grant(&mut bob).access.unwrap();
    for name in ["stdout", "folder/file"] {
        assert_eq!(fetch(rig, &access, name, 1), Err(Code::NotFound));
    }
    // The folders that the node makes or hands over cannot be swapped, nor can the next ones be planted.
    let swap = "for folder in $PWD $RYARN_SHARED_DIR; do mv $folder $folder.old || rmdir $folder || ln -s $DECOY $folder.new || echo kept; done";
    assert_eq!(run(&mut bob, &[], swap), "kept\nkept\n");

    // Localizing: a source that is a link, an archive with one, and a cache entry that was swapped for one.
    let link = shared.place.path().join("link");
    std::os::unix::fs::symlink(decoy.join("file"), &link).unwrap();
    let daemons = ["environ", "fd/7"].map(|name| Path::new("/proc/self").join(name));
    for source in daemons.iter().chain([&link]) {
        assert_ends(
            rig.run(&mut bob, with_files([from_url("file", source)], "")),
            ABORTED,
            "cannot localize",
        );
    }
    let pack = format!(
        "ln -s {} way; echo x >file; tar cf evil.tar way; tar rf evil.tar --transform s,file,way/file, file",
        decoy.display()
    );
    Process::spawn(&mut rig.sandbox.program("sh", &["-c", &pack])).finish().succeeds();
    let evil = Upload::bytes(fs::read(rig.sandbox.path("evil.tar")).unwrap());
    let plain = Upload::bytes(b"plain".into());
    [&evil, &plain].into_iter().for_each(|upload| rig.upload(upload));
    let archive = LaunchFile { archive: ArchiveFormat::Tar.into(), ..evil.launch_file("tree") };
    assert_ends(rig.run(&mut bob, with_files([archive], "")), ABORTED, "cannot localize");
    run(&mut bob, &[plain.launch_file("file")], "ln -sf $DECOY/file $(readlink file)");
    assert_eq!(run(&mut bob, &[plain.launch_file("file")], "cat file"), "plain");

    rig.end(bob);
    wait_until("the folders to go", || paths_in(&shared.place.path().join("disk/apps")).is_empty());
    assert_eq!((marks(), fs::read_to_string(decoy.join("file")).unwrap()), (before, MARK.into()));
}

#[test]
fn a_root_node_refuses_folders_and_keys_that_users_could_tamper_with() {
    let Some(Shared { mut rig, place }) = Shared::new() else { return };
    rig.stop_node(Signal::SIGTERM);
    let start = || rig.sandbox.run(&["nodemanager", "--config", NODE_FILE]).exits(2);
    let logs = place.path().join("state/logs");
    chown(&logs, Some(BOB), None).unwrap();
    start().says("chown root");
    chown(&logs, Some(0), None).unwrap();
    set_mode(&place.path().join("state"), 0o777);
    start().says("chmod go-w");
    set_mode(&place.path().join("state"), 0o755);
    set_mode(&rig.sandbox.path("../cluster/keys/node-1.secret"), 0o644);
    start().says("chmod 600");
}
