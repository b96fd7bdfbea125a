//! What each kind of store provides.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::remote::{StoreFailure, failure};
use crate::{Block, Location, Status, Version, s3};

/// The kind of error that says that a file is no longer the version that was asked for.
pub const CHANGED: ErrorKind = ErrorKind::StaleNetworkFileHandle;

/// A file that is being read.
pub type Reader = Box<dyn Source>;
/// A file that is being written.
pub type Writer = Box<dyn Sink>;

/// See [`Reader`].
pub trait Source: Read + Send {
    /// Fails with [`CHANGED`] unless all that was read so far is of the version that was opened.
    fn check_unchanged(&self) -> io::Result<()>;

    /// Says that this part of the file is not worth a place in the page cache.
    fn evict(&self, _range: Range<u64>) {}
}

/// See [`Writer`]. One that is dropped unfinished may leave a beginning of its file.
pub trait Sink: Write + Send {
    /// Writes the rest, makes the file durable, and returns its length.
    fn finish(self: Box<Self>) -> io::Result<u64>;

    /// The local file that this writes to, if nothing is buffered on the way.
    fn plain_file(&mut self) -> Option<&mut File> {
        None
    }
}

/// Whether the error of a stream that wraps a [`Reader`] came from the store, so that another try may work,
/// rather than from what the data says.
pub fn is_store_failure(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || error.get_ref().is_some_and(|cause| cause.is::<StoreFailure>())
}

pub(crate) fn changed() -> io::Error {
    failure(CHANGED, "it was changed or replaced meanwhile")
}

/// See the methods of [`Location`], which add the location to errors.
pub(crate) trait Store: Send + Sync {
    fn local_path(&self, _at: &Location) -> Option<PathBuf> {
        None
    }

    fn bucket(&self) -> Option<&s3::Client> {
        None
    }

    fn status(&self, at: &Location) -> io::Result<Status>;
    fn list(&self, folder: &Location, keep: &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>>;
    fn open(&self, file: &Location, version: Version, wanted: Range<u64>) -> io::Result<Reader>;
    fn create(&self, file: &Location) -> io::Result<Writer>;
    fn replace(&self, _file: &Location) -> io::Result<Writer> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn make_folder(&self, at: &Location, with_parents: bool) -> io::Result<()>;
    fn rename(&self, from: &Location, to: &Location) -> io::Result<()>;
    fn remove(&self, at: &Location, with_content: bool) -> io::Result<()>;
    fn set_mode(&self, at: &Location, mode: u32) -> io::Result<()>;
    fn set_modified(&self, at: &Location, time: SystemTime) -> io::Result<()>;
    fn set_owner(&self, at: &Location, user: Option<&str>, group: Option<&str>) -> io::Result<()>;

    fn set_replication(&self, _file: &Location, _copies: u32) -> io::Result<()> {
        Ok(())
    }

    fn append(&self, _file: &Location) -> io::Result<Writer> {
        Err(io::Error::new(ErrorKind::Unsupported, "this kind of storage does not allow that"))
    }

    /// Returns the new path.
    fn move_to_trash(&self, _at: &Location) -> io::Result<Option<PathBuf>> {
        Ok(None)
    }

    fn blocks(&self, _file: &Location) -> io::Result<Vec<Block>> {
        Ok(Vec::new())
    }
}
