//! The daemon that runs containers on one machine: it localizes their files, starts, limits and reaps them,
//! and serves their logs and the files that they publish. It knows nothing of MapReduce or of queues.
//!
//! `lifecycle` decides, `driver` acts, `link` talks to the ResourceManager, and callers come in through the
//! [`Handle`]. The containers themselves are children of the `keeper`'s processes, so they outlive the daemon.

mod account;
mod adapters;
mod admission;
mod certificate;
mod cgroup;
mod chores;
mod clock;
mod config;
mod daemon;
mod driver;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod gpus;
mod handle;
mod keeper;
mod layout;
#[doc(hidden)]
pub mod lifecycle;
mod link;
mod localize;
mod log_courier;
mod logs;
mod machine;
mod metrics;
mod notes;
mod ports;
#[cfg(test)]
#[path = "../../tests/reference/mod.rs"]
mod reference;
mod removal;
mod scratch;
mod service;
mod shuffle;
mod trust;

pub use adapters::ContainerState;
pub use config::{Config, Device, Devices};
pub use daemon::NodeManager;
pub use handle::{Caller, Handle, Pieces};
pub use keeper::{keeper_main, kill_descendants};
pub use machine::default_memory_bytes;
pub use removal::remove_tree;
