//! The daemon that runs containers and serves their files.
#![allow(dead_code)]

mod config;
mod machine;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

pub use config::Config;
use ryarn_proto::ApplicationId;

/// A running NodeManager.
pub struct NodeManager(Config);

impl NodeManager {
    /// Starts to listen, adopts what a predecessor left running, and registers in the background.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        Ok(Self(config))
    }

    /// Waits until the ResourceManager has welcomed the node.
    pub async fn registered(&self) {}

    /// The folder with an application's logs.
    pub fn log_dir(&self, application: ApplicationId) -> PathBuf {
        self.0.state_dir.join("logs").join(application.to_string())
    }

    /// Stops the daemon, and its containers too if asked.
    pub async fn shutdown(self, _stop_containers: bool) {}
}

/// The hidden subcommand `ryarn keeper ARGS...`. Call it before any thread exists.
pub fn keeper_main(_args: Vec<OsString>) -> ExitCode {
    ExitCode::FAILURE
}
