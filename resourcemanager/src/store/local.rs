//! The store of a ResourceManager that has no standby, in sled.
//!
//! One tree holds all records, because a batch is atomic only within a tree.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::records::{Changes, Records, decode, encode};

/// How many batches have been written. It is both a key, and a file beside sled's.
const WRITES: &str = "writes";
/// The core keeps all records in memory, and reads none back while it runs.
const CACHE_BYTES: u64 = 1 << 20;
/// Every batch is synced as it is written, which leaves sled's own thread only the collection of garbage.
const COLLECT_EVERY_MILLIS: u64 = 30_000;

pub struct Local {
    db: sled::Db,
    folder: PathBuf,
    /// sled's main file. On Linux its `flush` only hands the data to the disk's cache.
    log: File,
    /// sled keeps large pages in files of their own, which it never syncs.
    synced_blobs: BTreeSet<PathBuf>,
    writes: u64,
    /// sled takes damage anywhere in its log for a torn end, and drops all after it without a word. This file
    /// is written after each sync, so a count above the store's own shows that acknowledged writes are gone.
    tally: File,
}

impl Local {
    /// Opens or creates the store.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        remove_unfinished_snapshots(folder)?;
        let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES);
        let db = config.flush_every_ms(Some(COLLECT_EVERY_MILLIS)).open().map_err(|cause| {
            // sled has no error kind for this.
            if cause.to_string().contains("could not acquire lock") {
                anyhow!("another ResourceManager is using it; stop that one, or choose another `state_dir`")
            } else {
                cause.into()
            }
        })?;
        let log = File::open(folder.join("db"))?;
        let tally_path = folder.join(WRITES);
        let tally = File::options().write(true).create(true).truncate(false).open(&tally_path)?;
        let count = |bytes: &[u8]| decode::<u64>(bytes).unwrap_or(0);
        let (writes, acknowledged) =
            (count(&db.get(WRITES)?.unwrap_or_default()), count(&fs::read(&tally_path)?));
        ensure!(
            writes >= acknowledged,
            "its store is damaged: the last {} of {acknowledged} writes are unreadable, and with them \
             applications or revocations. Restore {} from a copy, or remove {} to go on without those writes",
            acknowledged - writes,
            folder.display(),
            tally_path.display()
        );
        if writes == 0 {
            for made in ["conf", ".", "..", "../.."] {
                File::open(folder.join(made))?.sync_all()?;
            }
        }
        Ok(Self { db, folder: folder.into(), log, synced_blobs: BTreeSet::new(), writes, tally })
    }

    pub fn records(&self) -> anyhow::Result<Records> {
        let mut records = Records::new();
        for entry in self.db.iter() {
            let (key, value) = entry?;
            records.insert(String::from_utf8_lossy(&key).into(), value.to_vec());
        }
        records.remove(WRITES);
        Ok(records)
    }

    /// Writes all or nothing, and returns once that would survive a loss of power.
    pub fn write(&mut self, changes: Changes) -> anyhow::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key.into_bytes(), value),
                None => batch.remove(key.into_bytes()),
            }
        }
        self.apply(batch).with_context(|| format!("cannot write to the store in {}", self.folder.display()))
    }

    fn apply(&mut self, mut batch: sled::Batch) -> io::Result<()> {
        self.writes += 1;
        let count = encode(&self.writes);
        batch.insert(WRITES, &*count);
        self.db.apply_batch(batch)?;
        self.sync()?;
        self.tally.write_all_at(&count, 0)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.db.flush()?;
        let folder = self.folder.join("blobs");
        let blobs =
            fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<BTreeSet<_>>>()?;
        if !blobs.is_subset(&self.synced_blobs) {
            for path in blobs.difference(&self.synced_blobs).chain([&folder]) {
                match File::open(path) {
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => {} // Collected as garbage.
                    opened => opened?.sync_all()?,
                }
            }
        }
        self.synced_blobs = blobs;
        self.log.sync_data()
    }
}

/// sled writes a snapshot as it opens. If a kill or a full disk cuts that short, it takes the draft for the latest
/// one, and calls the store corrupt from then on. The snapshot before it and the log have everything.
fn remove_unfinished_snapshots(folder: &Path) -> io::Result<()> {
    // This is sled's lock. Whoever else has it may be writing a draft.
    let Some(locked) = File::open(folder.join("db")).ok().filter(|log| log.try_lock().is_ok()) else {
        return Ok(());
    };
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    // Closing would leave it locked for as long as a child that is being started has a copy.
    locked.unlock()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn put(key: impl ToString, bytes: usize) -> (String, Option<Vec<u8>>) {
        (key.to_string(), Some(vec![7; bytes]))
    }

    #[test]
    fn records_come_back_and_large_ones_are_synced_too() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Local::open(folder.path()).unwrap();
        store.write(vec![put("small", 1), put("large", 200_000), put("pruned", 1)]).unwrap();
        store.write(vec![("pruned".into(), None)]).unwrap();
        assert!(!store.synced_blobs.is_empty());
        let expected = [("small".into(), vec![7]), ("large".into(), vec![7; 200_000])];
        assert!(store.records().unwrap() == expected.into());
    }

    #[test]
    fn a_start_that_was_cut_short_loses_nothing() {
        let top = tempfile::tempdir().unwrap();
        let mut folder = top.path().join("0");
        for start in 1..=3 {
            let mut store = Local::open(&folder).unwrap();
            assert_eq!(store.records().unwrap().len(), start - 1);
            store.write(vec![put(start, 1)]).unwrap();
            let crashed = top.path().join(start.to_string());
            assert!(Command::new("cp").arg("-r").args([&folder, &crashed]).status().unwrap().success());
            fs::write(crashed.join("snap.0000000010000000.generating"), vec![1; 20 * (start - 1)]).unwrap();
            folder = crashed;
        }
    }

    #[test]
    fn a_failed_sync_fails_the_write_and_names_the_store() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Local::open(folder.path()).unwrap();
        store.log = File::open("/dev/null").unwrap(); // It cannot be synced.
        let error = store.write(Changes::new()).unwrap_err().to_string();
        assert!(error.contains(folder.path().to_str().unwrap()), "{error}");
    }

    fn bytes_in(folder: &Path) -> u64 {
        let size = |entry: fs::DirEntry| match entry.metadata() {
            Ok(found) if found.is_dir() => bytes_in(&entry.path()),
            found => found.map_or(0, |found| found.len()),
        };
        fs::read_dir(folder).unwrap().flatten().map(size).sum()
    }

    #[test]
    fn the_files_level_off_when_old_records_are_pruned() {
        const KEPT: u32 = 200;
        let folder = tempfile::tempdir().unwrap();
        let mut store = Local::open(folder.path()).unwrap();
        let mut churn = |sequences: std::ops::Range<u32>| {
            for first in sequences.step_by(50) {
                let replace = |new: u32| [put(new + KEPT, 2000), (new.to_string(), None)];
                store.write((first..first + 50).flat_map(replace).collect()).unwrap();
            }
            bytes_in(folder.path())
        };
        let (early, late) = (churn(0..3000), churn(3000..12_000));
        assert!(late < 2 * early, "{early} bytes grew to {late}");
    }

    #[test]
    fn a_store_in_use_is_refused_with_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Local::open(folder.path()).unwrap();
        let refusal = Local::open(folder.path()).err().unwrap().to_string();
        assert!(refusal.contains("another ResourceManager"), "{refusal}");
    }
}
