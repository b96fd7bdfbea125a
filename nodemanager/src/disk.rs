//! Telling whether the disk under the state folder can take new containers.

use std::time::Duration;
use std::{fs, io};

use nix::sys::statvfs::statvfs;

use crate::layout::Layout;
use crate::localize::is_caused_by;

/// An amount, not a share: the last percent of a large disk is room enough for many jobs.
const LEAST_FREE_BYTES: u64 = 16 << 20;
const LEAST_FREE_INODES: u64 = 64;
/// A container's failure has the disk checked at once, so the regular checks can be rare.
pub const CHECK_WHEN_HEALTHY: Duration = Duration::from_secs(5);
pub const CHECK_WHEN_UNHEALTHY: Duration = Duration::from_secs(1);

/// What is wrong with the disk, if anything.
pub fn check(layout: &Layout) -> Option<String> {
    let is_full = statvfs(&layout.root).is_ok_and(|disk| {
        // A file system with no fixed number of blocks or inodes reports none at all.
        (disk.blocks() > 0 && disk.blocks_available().saturating_mul(disk.fragment_size()) < LEAST_FREE_BYTES)
            || (disk.files() > 0 && disk.files_available() < LEAST_FREE_INODES)
    });
    if is_full {
        return Some(full(layout));
    }
    let cause = probe(layout).err()?;
    Some(format!("its disk cannot be written at {}: {cause}; repair it", layout.root.display()))
}

/// The trouble that an error shows, even if what was being written has since been removed.
pub fn trouble_in(error: &anyhow::Error, layout: &Layout) -> Option<String> {
    is_caused_by(error, io::ErrorKind::StorageFull).then(|| full(layout))
}

fn full(layout: &Layout) -> String {
    format!("its disk is full at {}; free some space", layout.root.display())
}

/// Writes a byte. Two checks may overlap, so the other may have removed the file already.
fn probe(layout: &Layout) -> io::Result<()> {
    let path = layout.private().join("probe");
    let written = fs::write(&path, "?");
    let _ = fs::remove_file(path);
    written
}
