//! Telling which of the node's disks can take new containers.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use ryarn_storage::failed_to;

use crate::layout::{Disk, Layout, claim};
use crate::localize::is_caused_by;

/// An amount, not a share: the last percent of a large disk is room enough for many jobs.
const LEAST_FREE_BYTES: u64 = 16 << 20;
const LEAST_FREE_INODES: u64 = 64;
/// A container's failure has the disks checked at once, so the regular checks can be rare.
const CHECK_WHEN_HEALTHY: Duration = Duration::from_secs(5);
const CHECK_WHEN_UNHEALTHY: Duration = Duration::from_secs(1);

/// What is wrong with each disk, if anything.
#[derive(Default)]
pub struct Health {
    state: Option<String>,
    pub scratch: Vec<Option<String>>,
}

impl Health {
    /// Why the node can take no new containers: it needs its state folder, and one scratch disk.
    pub fn trouble(&self) -> Option<String> {
        let all_bad = || Option::<Vec<_>>::from_iter(self.scratch.iter().cloned());
        self.state.clone().or_else(|| Some(all_bad()?.join("; ")))
    }

    /// Takes note of what a failure to localize shows, even if what was being written has since been removed.
    pub fn learn_from(&mut self, error: &anyhow::Error, layout: &Layout) {
        if is_caused_by(error, io::ErrorKind::StorageFull) {
            self.state.get_or_insert_with(|| full(&layout.root));
        }
    }

    /// How long until the next routine check.
    pub fn pause(&self) -> Duration {
        let is_sound = self.state.is_none() && self.scratch.iter().all(Option::is_none);
        if is_sound { CHECK_WHEN_HEALTHY } else { CHECK_WHEN_UNHEALTHY }
    }
}

/// Checks the disks. It also sets a scratch disk up, so one that is bad at the start can join later.
pub struct Inspector {
    layout: Layout,
    /// Each with the lock that keeps other nodes off it.
    disks: Vec<(Disk, Mutex<Option<File>>)>,
}

impl Inspector {
    pub fn new(layout: &Layout, disks: &[Disk]) -> Self {
        Self {
            layout: layout.clone(),
            disks: disks.iter().map(|disk| (disk.clone(), Mutex::default())).collect(),
        }
    }

    pub fn check(&self) -> Health {
        let state = check(&self.layout.root, &self.layout.private());
        let check_scratch = |(disk, lock): &(Disk, Mutex<_>)| {
            if disk.root == self.layout.root {
                return state.clone();
            }
            match take_over(disk, &mut lock.lock()) {
                Ok(()) => check(&disk.root, &disk.applications()),
                Err(cause) => Some(format!("its disk cannot be used at {}: {cause}", disk.root.display())),
            }
        };
        Health { scratch: self.disks.iter().map(check_scratch).collect(), state }
    }

    /// The scratch disks that this node has to itself, full ones too.
    pub fn own_disks(&self) -> Vec<Disk> {
        let own =
            self.disks.iter().filter(|(disk, lock)| disk.root == self.layout.root || lock.lock().is_some());
        own.map(|(disk, _)| disk.clone()).collect()
    }
}

fn take_over(disk: &Disk, lock: &mut Option<File>) -> io::Result<()> {
    let folder = disk.applications();
    if let Err(cause) = claim(&disk.root, &folder) {
        *lock = None;
        return Err(cause);
    }
    if lock.is_none() {
        let opened = File::open(&folder).map_err(failed_to("open", &folder))?;
        opened.try_lock().map_err(|refusal| match refusal {
            TryLockError::Error(cause) => cause,
            TryLockError::WouldBlock => io::Error::other("another NodeManager has it; change `scratch_dirs`"),
        })?;
        *lock = Some(opened);
    }
    Ok(())
}

fn check(root: &Path, own_folder: &Path) -> Option<String> {
    let is_full = statvfs(root).is_ok_and(|disk| {
        // A file system with no fixed number of blocks or inodes reports none at all.
        (disk.blocks() > 0 && disk.blocks_available().saturating_mul(disk.fragment_size()) < LEAST_FREE_BYTES)
            || (disk.files() > 0 && disk.files_available() < LEAST_FREE_INODES)
    });
    if is_full {
        return Some(full(root));
    }
    let cause = probe(own_folder).err()?;
    Some(format!("its disk cannot be written at {}: {cause}; repair it", root.display()))
}

fn full(root: &Path) -> String {
    format!("its disk is full at {}; free some space", root.display())
}

/// Writes a byte. Two checks may overlap, so the other may have removed the file already.
fn probe(folder: &Path) -> io::Result<()> {
    let path = folder.join("probe");
    let written = fs::write(&path, "?");
    let _ = fs::remove_file(path);
    written
}
