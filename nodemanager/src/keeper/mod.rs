//! The processes that stand between the daemon and its containers.
//!
//! The keeper is a small, single-threaded process that outlives the daemon and knows which containers run.
//! It gives each to a supervisor, a fork of itself, which is the container's parent and subreaper. Forking
//! costs as much as the rest of a short container, so a supervisor whose container is gone takes the next.
//! A pid is signalled only by its own parent, which alone can know that it has not been reused.

pub mod client;
pub mod exits;
mod fixtures;
mod limits;
mod log_sink;
mod process;
mod process_tree;
pub mod protocol;
mod spawn;
mod supervisor;
mod work_folder;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
pub use process::keeper_main;
pub use process_tree::kill_descendants;

/// Sleeps until one of `sources` can be read or has closed, or until `deadline`, and says which can.
fn wait_for_input<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    deadline: Option<Instant>,
) -> std::io::Result<Vec<bool>> {
    let mut polled = Vec::from_iter(sources.into_iter().map(|source| PollFd::new(source, PollFlags::POLLIN)));
    let timeout: Option<Duration> =
        deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    match ppoll(&mut polled, timeout.map(Into::into), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled.iter().map(|source| source.any().unwrap_or(true)).collect()),
        Err(errno) => Err(errno.into()),
    }
}
