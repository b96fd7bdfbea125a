//! Hadoop Streaming: jobs whose mapper, combiner and reducer are commands.
//!
//! The client turns the flags into settings under Hadoop's names, and each task reads its [`spec::Spec`] from
//! those. [`run`] is the whole command.

mod aggregate;
mod arguments;
mod command;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod input;
mod java_number;
mod key_fields;
mod keys;
mod order;
mod output;
mod pairs;
mod partition;
mod process;
mod sequence;
mod shipping;
mod spec;
mod splits;
mod stage;
mod tasks;
mod text;

pub use command::run;
pub(crate) use tasks::job;

/// The job's name.
pub(crate) const NAME: &str = tasks::NAME;
pub use text::read_as_text;

pub use crate::client::Event;
