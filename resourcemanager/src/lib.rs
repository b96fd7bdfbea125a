//! The daemon that schedules applications on nodes.
//!
//! `cluster` decides everything, synchronously. One task owns it and connects it to the store, the clock
//! and the peers' streams. All callers reach that task through a [`Handle`], which checks who they are;
//! the gRPC services and the [`web`] pages only translate.

mod access;
mod adapters;
mod admin;
mod certification;
#[doc(hidden)]
pub mod cluster;
mod collected_logs;
mod config;
mod credentials;
mod daemon;
mod driver;
mod election;
mod etcd;
mod file_area;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod grpc;
mod handle;
mod links;
mod metrics;
mod pacing;
#[doc(hidden)]
pub mod queues;
#[cfg(test)]
#[path = "../../tests/reference/mod.rs"]
mod reference;
mod role;
#[doc(hidden)]
pub mod scheduler;
mod search;
mod sessions;
mod store;
mod throttle;
mod timelines;
mod uploads;
pub mod web;

pub use adapters::{Particulars, QueueRights, Survey};
pub use cluster::{ContainerView, Entry, Outcomes, Overview};
pub use config::Config;
pub use credentials::Caller;
pub use daemon::{Lifespan, ResourceManager};
pub use handle::Handle;
pub use store::transfer::{export_state, import_state};
