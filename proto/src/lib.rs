//! The contract between ryarn's parts: messages and services, ids, resources, tokens and channel set-up.
//! It holds no policy. The `.proto` files beside this crate's source describe each call.
//!
//! ```
//! use std::time::Duration;
//!
//! use ryarn_proto::token::{Key, Purpose, RESOURCEMANAGER};
//! use ryarn_proto::{ContainerId, Resources};
//!
//! // Ids have Hadoop's text forms.
//! let container: ContainerId = "container_1700000000000_0007_01_000001".parse()?;
//! assert_eq!(container.application_id().to_string(), "application_1700000000000_0007");
//! assert!(container.is_master());
//!
//! // Resources are MiB of memory, thousandths of a core, and any named others.
//! let mut free = Resources::new(4096, 2000);
//! free -= &Resources::new(1024, 1500);
//! assert!(!free.covers(&Resources::new(512, 1000)));
//!
//! // A token is good for one key, one audience and a while.
//! let (key, purpose) = (Key::generate()?, Purpose::Master(container.attempt_id()));
//! let token = key.sign(purpose.clone(), RESOURCEMANAGER, Duration::from_mins(5));
//! assert_eq!(key.verify(&token, RESOURCEMANAGER)?.purpose, purpose);
//! assert!(key.verify(&token, "node-1").is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod acceptor;
pub mod callers;
pub mod certificates;
pub mod channel;
pub mod config;
pub mod container_env;
pub mod exit_status;
pub mod folders;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub mod hash;
mod ids;
pub mod introspection;
pub mod join_token;
mod leader;
pub mod metrics;
mod platform;
mod resources;
mod states;
pub mod time;
pub mod token;

#[allow(missing_docs, clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("ryarn.v1");
}

pub use certificates::ServerIdentity;
pub use generated::*;
pub use ids::InvalidId;
pub use resources::{format_mib, parse_size};

/// Unwraps a message field that proto3 makes optional but the protocol does not.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T, tonic::Status> {
    field.ok_or_else(|| tonic::Status::invalid_argument(format!("the field `{name}` is required")))
}
