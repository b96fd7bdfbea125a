//! The processes that a Streaming task starts, and their surroundings.

mod debugged;
mod environment;
mod lines;
mod program;
mod script;
mod stderr;
mod workspace;

pub(super) use debugged::Debugged;
pub(super) use environment::{COMMAND_VARIABLE, Environment, LONGEST_VARIABLE};
pub(super) use program::split_words;
pub(super) use script::Script;
pub(super) use workspace::Workspace;
#[cfg(any(test, feature = "fuzzing"))]
pub(super) use {environment::split_list, stderr::Stderr};
