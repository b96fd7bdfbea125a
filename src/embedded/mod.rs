//! The cluster that runs for one command when none is configured.
//!
//! It is a child process in a session of its own, so that it survives whatever ends the client and can
//! clean up. Its stdin is a lifeline: the end of that pipe, however it comes, tells it to stop. On its
//! stdout it writes paths, each ended by a zero byte: its folder once it is ready, and at the end the logs
//! that it kept.

mod cluster;
mod scratch;

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use ryarn_client::{Cluster, Error, note};

pub use cluster::serve;

use crate::layout::CLIENT_FILE;

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "embedded-cluster";

/// The client's end of an embedded cluster.
pub struct Embedded {
    child: Child,
    paths: BufReader<ChildStdout>,
    folder: Option<PathBuf>,
}

impl Embedded {
    /// Starts the cluster, and does not wait for it.
    pub fn spawn() -> Result<Self, Error> {
        let spawn = |program| {
            Command::new(program).arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        };
        let mut child = std::env::current_exe()
            .and_then(spawn)
            .map_err(|cause| Error::Unreachable(format!("cannot start an embedded cluster: {cause}")))?;
        let paths = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self { child, paths, folder: None })
    }

    fn next_path(&mut self) -> Option<PathBuf> {
        let mut bytes = Vec::new();
        self.paths.read_until(0, &mut bytes).ok()?;
        bytes.pop_if(|last| *last == 0)?;
        Some(OsString::from_vec(bytes).into())
    }

    fn folder(&mut self) -> Option<&PathBuf> {
        if self.folder.is_none() {
            self.folder = self.next_path();
        }
        self.folder.as_ref()
    }

    /// Waits until its node is registered.
    pub fn ready(&mut self) -> Result<Cluster, Error> {
        let folder =
            self.folder().ok_or_else(|| Error::Unreachable("the embedded cluster did not start".into()))?;
        let description = "an embedded cluster (none is configured)".into();
        Ok(Cluster { config_path: folder.join(CLIENT_FILE), description, embedded: true })
    }

    /// Stops the cluster, and waits until it and all its processes are gone.
    pub fn finish(mut self) {
        drop(self.child.stdin.take());
        self.folder();
        while let Some(logs) = self.next_path() {
            note(&format!("The job's logs are kept in {}", logs.display()));
        }
        let cleaned_up = self.child.wait().is_ok_and(|status| status.success());
        if let Some(folder) = self.folder.filter(|_| !cleaned_up) {
            let _ = ryarn_nodemanager::remove_tree(&folder);
        }
    }
}
