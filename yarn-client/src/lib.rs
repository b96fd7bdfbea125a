//! The library through which everything uses a ryarn cluster. It knows nothing of MapReduce.
//!
//! - [`Client`] submits an application and follows it to its end.
//! - [`master`] is for the application's master, which asks for containers and starts them.
//! - [`commands`] holds `ryarn app`, `ryarn node` and `ryarn logs`.
//! - [`run`] is `ryarn run`, a small framework that is built on the first two.

mod client;
pub mod commands;
mod error;
mod follow;
mod interrupts;
mod known_hashes;
mod lines;
mod log_sources;
pub mod master;
mod platform;
mod progress;
mod queries;
mod retry;
pub mod run;
mod terminal;
mod upload;

use std::path::PathBuf;

pub use client::Client;
pub use error::Error;
pub use interrupts::Interrupts;
pub use platform::platform_of;
pub use progress::counters_text;
pub use terminal::{note, one_line, printable};
pub use upload::{Upload, archive_format};

/// The cluster that a command is to use.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Its `client.toml`.
    pub config_path: PathBuf,
    /// Which cluster it is and why it was chosen, in words for the user.
    pub description: String,
    /// Whether it was started for this command, and ends with it.
    pub embedded: bool,
}
