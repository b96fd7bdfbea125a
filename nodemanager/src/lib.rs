//! The daemon that runs containers on one machine: it localizes their files, starts, limits and reaps them,
//! and serves their logs and the files that they publish. It knows nothing of MapReduce or of queues.
//!
//! `lifecycle` decides, `driver` acts, `link` talks to the ResourceManager, and callers come in through the
//! [`Handle`]. The containers themselves are children of the `keeper`'s processes, so they outlive the daemon.
//!
//! [`NodeManager::start`] runs all of that. The [`lifecycle`] also runs alone, here through a master's life:
//!
//! ```
//! use std::time::Duration;
//!
//! use ryarn_nodemanager::lifecycle::{Effect, Event, Lifecycle};
//! use ryarn_proto::{Assignment, Completion, ContainerId, Registration, ToNode};
//!
//! let id: ContainerId = "container_1700000000000_0001_01_000001".parse()?;
//! let (mut node, now, mut effects) = (Lifecycle::default(), Duration::ZERO, Vec::new());
//! let start = Assignment { container: Some(id), ..Assignment::default() };
//! let exit = Completion { container: Some(id), ..Completion::default() };
//! for event in [
//!     Event::Attached(Registration::default()),
//!     Event::Ordered(ToNode { starts: vec![start], ..ToNode::default() }),
//!     Event::Localized(id, Ok(())),
//!     Event::Exited(exit.clone()),
//! ] {
//!     node.handle(now, event, &mut effects);
//! }
//! assert!(matches!(effects[..], [Effect::Localize(_), Effect::Run(_), Effect::Release(_)]));
//! assert_eq!(node.take_report(now).unwrap().completions, [exit]);
//! # Ok::<(), ryarn_proto::InvalidId>(())
//! ```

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
pub mod lifecycle;
mod link;
mod localize;
mod log_courier;
mod log_retention;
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
pub use machine::{default_memory_bytes, raise_open_files_limit};
pub use removal::remove_tree;
