//! The contract between ryarn's parts: messages and services, ids, resources, tokens and channel set-up.
//! It holds no policy. The `.proto` files beside this crate's source describe each call.

pub mod acceptor;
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
mod names;
mod platform;
mod resources;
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

impl ApplicationState {
    /// Whether the application will never change again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }
}
