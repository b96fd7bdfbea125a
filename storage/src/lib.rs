//! Files named by path or URL, behind one blocking interface. Knows nothing of the cluster.
//!
//! A [`Storage`] holds settings and credentials, and turns what a user wrote into a [`Location`], which has
//! the operations. Nothing is read or connected before a location needs it.
//!
//! ```
//! use ryarn_storage::{DEFAULT_FS, Storage, WriteOptions};
//!
//! // A folder stands in for HDFS here. `s3://bucket/books` would be used in the same way.
//! let root = tempfile::tempdir()?;
//! let storage = Storage::from_environment([(DEFAULT_FS, format!("file://{}", root.path().display()))]);
//! let books = storage.locate("hdfs:///books")?;
//! books.make_folders()?;
//! books.join("emma.txt").write_whole(WriteOptions::default(), |file| file.write_all(b"Emma Woodhouse"))?;
//!
//! let found = storage.locate("hdfs:///books/*.txt")?.files()?;
//! assert_eq!(found[0].location.to_string(), "hdfs:///books/emma.txt");
//! assert_eq!(found[0].location.read()?, b"Emma Woodhouse");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! To add a kind of store, implement `Store` (in `store.rs`), and give it its scheme in `Storage::store`.

mod braces;
mod direct_file;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod hdfs;
mod listing;
mod local;
mod location;
mod parallel;
mod publish;
mod read_buffer;
mod remote;
mod s3;
mod site;
mod status;
mod storage;
mod store;
mod url;
mod whole_file;

pub use location::Location;
pub use parallel::in_parallel;
pub use publish::{SUCCESS, sync_folder};
pub use read_buffer::ReadBuffer;
pub use s3::PendingOutput;
pub use site::{expand, read_configuration};
pub use status::{Block, Kind, Status, Version};
pub use storage::{DEFAULT_FS, NO_SETTINGS, SECRET, Storage, is_secret};
pub use store::{CHANGED, Reader, Sink, Source, Writer, is_store_failure};
pub use url::locate;
pub use whole_file::WriteOptions;

use std::io;
use std::path::Path;

/// Puts the path, and what was being done to it, into an error's message.
pub fn failed_to(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot {action} {}: {cause}", path.display()))
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
