//! The ResourceManager's folders: `state_dir`, and the file area for what is too large for the store.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ryarn_proto::folders::create_passage;
use ryarn_storage::{Location, Storage};

use crate::Config;

/// Gives each open remote file 8 MiB.
const BUFFERS_AS_FOR_MIB: u64 = 256;

impl Config {
    /// sled's folder.
    pub(crate) fn store_folder(&self) -> PathBuf {
        self.state_dir.join("store")
    }

    /// `file_area`, or else `state_dir`. Nothing is read or made yet.
    pub(crate) fn file_area(&self) -> anyhow::Result<Location> {
        let Some(url) = &self.file_area else {
            ensure!(
                self.etcd.is_none(),
                "`etcd` is set, so add `file_area`: a folder on a shared mount, S3 or HDFS, where every \
                 ResourceManager finds the jobs' files"
            );
            return Ok(Location::local(&self.state_dir)?);
        };
        Storage::from_environment([("", ""); 0])
            .within_memory(BUFFERS_AS_FOR_MIB)
            .locate(url)
            .context("cannot use `file_area`")
    }
}

/// Makes a folder of the file area, if it is missing, and closes it to other accounts.
pub fn make_private(folder: &Location) -> io::Result<()> {
    folder.make_folders()?;
    folder.set_mode(0o700)
}

/// Makes a folder for this user alone. Those above it stay open, because a node's folder may lie there too.
pub fn create_closed(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    create_passage(folder.parent().unwrap_or(&folder))?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
