//! Choosing where an embedded cluster keeps its files.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;
use tempfile::TempDir;

use crate::discovery::{path_variable, user_folder};

/// A new folder in `parent` that only this user can enter.
pub fn private_folder(parent: &Path, prefix: &str) -> io::Result<PathBuf> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)
        .map(TempDir::keep)
}

/// A private folder in the first of $TMPDIR, /var/tmp, the user's cache folder and /tmp that is writable and
/// on a disk, because spilling to memory would defeat the point. Memory is the last resort.
pub fn create() -> anyhow::Result<PathBuf> {
    let cache = user_folder("XDG_CACHE_HOME", ".cache");
    let places = [path_variable("TMPDIR"), Some("/var/tmp".into()), cache, Some("/tmp".into())];
    let mut places: Vec<(bool, PathBuf)> = places.into_iter().flatten().filter_map(examine).collect();
    places.sort_by_key(|&(in_memory, _)| in_memory);
    places.iter().find_map(|(_, place)| private_folder(place, "ryarn-").ok()).context(
        "found no folder for scratch files; set TMPDIR to one that you may write to and run programs from",
    )
}

/// Whether a place is in memory, and its full path. `None` if containers' programs could not run there.
fn examine(place: PathBuf) -> Option<(bool, PathBuf)> {
    let system = statfs(&place).ok().filter(|system| !system.flags().contains(FsFlags::ST_NOEXEC))?;
    Some((system.filesystem_type() == TMPFS_MAGIC, fs::canonicalize(place).ok()?))
}
