//! Files named by path or URL, behind one blocking interface. Knows nothing of the cluster.
//!
//! A [`Storage`] holds settings and credentials, and turns what a user wrote into a [`Location`], which has
//! the operations. Nothing is read or connected before a location needs it.

mod direct_file;
mod hdfs;
mod listing;
mod local;
mod location;
mod parallel;
mod publish;
mod remote;
mod s3;
mod site;
mod status;
mod storage;
mod store;
mod url;

pub use location::Location;
pub use parallel::in_parallel;
pub use publish::{SUCCESS, publish_folder, sync_folder};
pub use s3::PendingOutput;
pub use site::{expand, read_configuration};
pub use status::{Block, Kind, Status, Version};
pub use storage::{SECRET, Storage, is_secret};
pub use store::{CHANGED, Reader, Sink, Source, Writer, is_store_failure};
pub use url::locate;

use std::io;
use std::path::Path;

/// Puts the path, and what was being done to it, into an error's message.
pub fn failed_to(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot {action} {}: {cause}", path.display()))
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
