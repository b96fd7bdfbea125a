//! Checking an output, and making hidden folders beside it.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access};
use tempfile::TempDir;

/// A path where nothing is, and where the user can make a folder.
pub(super) struct FreePath(pub PathBuf);

impl FreePath {
    pub fn check(written: &OsStr) -> Result<Self> {
        let free = Self(ryarn_storage::locate(written)?);
        let shown = free.0.display();
        match free.0.symlink_metadata() {
            Ok(_) => bail!("the output {shown} already exists; remove it, or choose another"),
            Err(error) if error.kind() == ErrorKind::NotFound && free.0.file_name().is_some() => {}
            Err(error) => return Err(error).with_context(|| free.unwritable()),
        }
        // Syncing the folder, once the output is in it, takes the right to read it.
        let writable =
            access(free.nearest_folder(), AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK);
        writable.map_err(std::io::Error::from).with_context(|| free.unwritable())?;
        Ok(free)
    }

    fn nearest_folder(&self) -> &Path {
        self.0.ancestors().skip(1).find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(Path::new("/"))
    }

    fn unwritable(&self) -> String {
        format!("cannot write the output {}; choose a folder that you can read and write", self.0.display())
    }

    /// Makes a folder on the same file system, which input listings pass over.
    pub fn hidden_neighbour(&self, purpose: &str) -> Result<TempDir> {
        let prefix = format!(".ryarn-{purpose}-");
        let made = tempfile::Builder::new().prefix(&prefix).rand_bytes(12).tempdir_in(self.nearest_folder());
        made.with_context(|| self.unwritable())
    }
}

/// Removes a staging folder, if it is still there. It is moved first, so that a master that still lives cannot
/// publish half of it.
pub(super) fn discard(staging: &Path) {
    let moved = staging.with_added_extension("discarded");
    let _ = std::fs::rename(staging, &moved).and_then(|()| std::fs::remove_dir_all(moved));
}
