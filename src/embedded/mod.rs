//! The cluster that runs for one command when none is configured.
//!
//! It is a child process in a session of its own, so that it survives whatever ends the client and can
//! clean up; if it is killed itself, the client cleans up. Its stdin is a lifeline: it brings one line, the
//! hash of the executable that both run, and its end, however it comes, tells the cluster to stop. On its
//! stdout it writes paths, each ended by a zero byte: its folder, its `client.toml` once it is ready, and at
//! the end the logs that it kept.

mod cluster;
mod scratch;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use ryarn_client::{Cluster, Error, Upload, note};

pub use cluster::serve;

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "embedded-cluster";
const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The client's end of an embedded cluster.
pub struct Embedded {
    lifeline: Option<ChildStdin>,
    config_path: mpsc::Receiver<PathBuf>,
    watcher: JoinHandle<Remains>,
}

/// What a cluster leaves when its process has ended.
enum Remains {
    /// It has cleaned up, but for these logs.
    Logs(Vec<PathBuf>),
    /// It was killed, so its containers and its folder are still there.
    Wreck(ExitStatus, Option<PathBuf>),
}

impl Embedded {
    /// Starts the cluster, and does not wait for it.
    pub fn spawn() -> Result<Self, Error> {
        let spawn = || -> io::Result<Self> {
            // Should the cluster be killed, its processes become this one's children.
            nix::sys::prctl::set_child_subreaper(true)?;
            let mut command = Command::new(OWN_EXECUTABLE);
            command.arg0(std::env::current_exe()?);
            let mut child = command.arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let (lifeline, (ready, config_path)) = (child.stdin.take(), mpsc::channel());
            let watcher = thread::Builder::new().spawn(move || watch(child, &ready))?;
            Ok(Self { lifeline, config_path, watcher })
        };
        spawn().map_err(|cause| Error::Unreachable(format!("cannot start an embedded cluster: {cause}")))
    }

    /// Waits until its node is registered.
    pub fn ready(&self) -> Result<Cluster, Error> {
        let executable = Upload::file(OWN_EXECUTABLE.as_ref()).map_err(crate::refused)?;
        // A cluster that has died shows below.
        let _ = self.lifeline.as_ref().map(|mut lifeline| writeln!(lifeline, "{}", executable.hash()));
        let config_path = (self.config_path.recv())
            .map_err(|_| Error::Unreachable("the embedded cluster did not start".into()))?;
        let description = "an embedded cluster (none is configured)".into();
        Ok(Cluster { config_path, description, embedded: true })
    }

    /// Stops the cluster, and waits until it and all its processes are gone.
    pub fn finish(self) {
        drop(self.lifeline);
        match self.watcher.join() {
            Ok(Remains::Logs(kept)) => {
                kept.iter().for_each(|logs| note(&format!("The job's logs are kept in {}", logs.display())));
            }
            Ok(Remains::Wreck(status, folder)) => {
                note(&format!(
                    "error: the embedded cluster's process has died ({status}); run the job again"
                ));
                ryarn_nodemanager::kill_descendants(&[]);
                let _ = folder.as_deref().map(ryarn_nodemanager::remove_tree);
            }
            Err(_) => {}
        }
    }
}

/// Follows the cluster to its end.
fn watch(mut cluster: Child, ready: &mpsc::Sender<PathBuf>) -> Remains {
    let mut stdout = BufReader::new(cluster.stdout.take().expect("stdout is piped"));
    let mut paths = std::iter::from_fn(|| {
        let mut bytes = Vec::new();
        stdout.read_until(0, &mut bytes).ok()?;
        bytes.pop_if(|last| *last == 0)?;
        Some(PathBuf::from(OsString::from_vec(bytes)))
    });
    let folder = paths.next();
    if let Some(config_path) = paths.next() {
        let _ = ready.send(config_path);
    }
    let logs = paths.collect();
    // With 0 or 1, it has cleaned up and said whatever there was to say.
    match cluster.wait().ok().filter(|status| !matches!(status.code(), Some(0 | 1))) {
        Some(status) => Remains::Wreck(status, folder),
        None => Remains::Logs(logs),
    }
}
