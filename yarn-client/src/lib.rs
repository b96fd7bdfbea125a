//! The library through which everything uses a ryarn cluster. It knows nothing of MapReduce.
//!
//! - [`Client`] submits an application and follows it to its end.
//! - [`master`] is for the application's master, which asks for containers and starts them.
//! - [`commands`] holds `ryarn app`, `node`, `queue`, `user`, `logs` and `ui`.
//! - [`run`] is `ryarn run`, a small framework that is built on the first two.

mod client;
mod cluster;
pub mod commands;
mod error;
mod follow;
mod interrupts;
mod key;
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

pub use client::Client;
pub use cluster::Cluster;
pub use error::Error;
pub use interrupts::Interrupts;
pub use key::Key;
pub use platform::platform_of;
pub use progress::counters_text;
pub use terminal::{note, one_line, printable};
pub use upload::{Upload, archive_format};
