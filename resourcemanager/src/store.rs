//! The records that survive a crash, in sled.
//!
//! One tree holds them all, because a batch is atomic only within a tree. The keys are `starts`, `writes`,
//! `node/<name>`, `application/<id>`, `standing/user/<name>` and `standing/node/<name>`. A value is one byte
//! for the format's version, then protobuf.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use prost::Message;

use crate::cluster::{ApplicationRecord, Batch, Holder, Snapshot, Standing};

const VERSION: u8 = 1;
const STARTS: &str = "starts";
/// How many batches have been written. It is both a key, and a file beside sled's.
const WRITES: &str = "writes";
const NODE: &str = "node/";
const USER_STANDING: &str = "standing/user/";
const NODE_STANDING: &str = "standing/node/";
const APPLICATION: &str = "application/";
/// The core keeps all records in memory, and reads none back while it runs.
const CACHE_BYTES: u64 = 1 << 20;
/// Every batch is synced as it is written, which leaves sled's own thread only the collection of garbage.
const COLLECT_EVERY_MILLIS: u64 = 30_000;

/// The latest start of a ResourceManager.
#[derive(Message)]
struct Starts {
    #[prost(uint64, tag = "1")]
    epoch: u64,
    #[prost(uint64, tag = "2")]
    cluster_timestamp: u64,
}

fn encode(record: &impl Message) -> Vec<u8> {
    [&[VERSION], &record.encode_to_vec()[..]].concat()
}

fn decode<T: Message + Default>(value: &[u8]) -> Result<T, String> {
    match value.split_first() {
        Some((&VERSION, record)) => T::decode(record).map_err(|cause| cause.to_string()),
        Some((version, _)) => {
            Err(format!("it has format {version}, and this release reads format {VERSION}"))
        }
        None => Err("it is empty".into()),
    }
}

fn standing_key(holder: &Holder) -> String {
    match holder {
        Holder::User(name) => format!("{USER_STANDING}{name}"),
        Holder::Node(name) => format!("{NODE_STANDING}{name}"),
    }
}

fn holder_of(key: &str) -> Option<Holder> {
    let user = key.strip_prefix(USER_STANDING).map(|name| Holder::User(name.into()));
    user.or_else(|| Some(Holder::Node(key.strip_prefix(NODE_STANDING)?.into())))
}

pub struct Store {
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

impl Store {
    /// Opens or creates the store, reads it, and durably begins a new epoch.
    pub fn open(folder: &Path, unix_millis: u64) -> anyhow::Result<(Self, Snapshot)> {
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
        let mut store = Self { db, folder: folder.into(), log, synced_blobs: BTreeSet::new(), writes, tally };

        let last: Starts = match store.db.get(STARTS)? {
            Some(value) => {
                decode(&value).map_err(|cause| anyhow!("its record of epochs is unreadable: {cause}"))?
            }
            None => Starts::default(),
        };
        let mut snapshot = store.read(&last)?;
        snapshot.begin_epoch(unix_millis);
        let starts = Starts { epoch: snapshot.epoch, cluster_timestamp: snapshot.cluster_timestamp };
        let mut first = sled::Batch::default();
        first.insert(STARTS, encode(&starts));
        store.write(first)?;
        if last.epoch == 0 {
            for made in ["conf", ".", "..", "../.."] {
                File::open(folder.join(made))?.sync_all()?;
            }
        }
        Ok((store, snapshot))
    }

    fn read(&self, starts: &Starts) -> anyhow::Result<Snapshot> {
        let mut snapshot = Snapshot {
            epoch: starts.epoch,
            cluster_timestamp: starts.cluster_timestamp,
            ..Snapshot::default()
        };
        for entry in self.db.iter() {
            let (key, value) = entry?;
            let key = String::from_utf8_lossy(&key);
            if let Some(id) = key.strip_prefix(APPLICATION).and_then(|id| id.parse().ok()) {
                let record = decode(&value).and_then(|record: ApplicationRecord| {
                    let is_whole = record.submission.id == Some(id);
                    is_whole.then_some(record).ok_or_else(|| "it does not name this application".into())
                });
                snapshot.applications.insert(id, record);
            } else if let Some(name) = key.strip_prefix(NODE) {
                match decode(&value) {
                    Ok(record) => drop(snapshot.nodes.insert(name.into(), record)),
                    Err(cause) => {
                        tracing::warn!("node {name} counts as new; its record is unreadable: {cause}")
                    }
                }
            } else if let Some(holder) = holder_of(&key) {
                let standing = decode(&value).unwrap_or_else(|cause| {
                    tracing::error!("{holder} counts as revoked; its record is unreadable: {cause}");
                    Standing { generation: starts.cluster_timestamp, revoked: true }
                });
                snapshot.standings.insert(holder, standing);
            }
        }
        Ok(snapshot)
    }

    /// Returns once the batch would survive a loss of power.
    pub fn commit(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let applications = batch
            .applications
            .iter()
            .map(|(id, record)| (format!("{APPLICATION}{id}"), record.as_ref().map(encode)));
        let nodes = batch.nodes.iter().map(|(name, record)| (format!("{NODE}{name}"), Some(encode(record))));
        let standings = batch.standings.iter().map(|(holder, it)| (standing_key(holder), Some(encode(it))));
        let mut writes = sled::Batch::default();
        for (key, value) in applications.chain(nodes).chain(standings) {
            match value {
                Some(value) => writes.insert(key.into_bytes(), value),
                None => writes.remove(key.into_bytes()),
            }
        }
        self.write(writes).with_context(|| format!("cannot write to the store in {}", self.folder.display()))
    }

    fn write(&mut self, mut batch: sled::Batch) -> io::Result<()> {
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

#[cfg(test)]
mod tests {
    use ryarn_proto::{ApplicationId, Submission};

    use super::*;

    #[test]
    fn records_come_back_and_a_damaged_one_stands_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, first) = Store::open(folder.path(), 50).unwrap();
        assert_eq!((first.epoch, first.cluster_timestamp), (1, 50));
        let [small, large, damaged, pruned] =
            [1, 2, 3, 4].map(|sequence| ApplicationId { cluster_timestamp: 50, sequence });
        let record = |id| ApplicationRecord {
            submission: Submission { id: Some(id), ..Submission::default() },
            diagnostics: "x".repeat(if id == large { 200_000 } else { 1 }),
            ..ApplicationRecord::default()
        };
        let applications = [small, large, pruned].map(|id| (id, Some(record(id)))).into();
        store.commit(&Batch { applications, ..Batch::default() }).unwrap();
        store.commit(&Batch { applications: vec![(pruned, None)], ..Batch::default() }).unwrap();
        store.db.insert(format!("{APPLICATION}{damaged}"), &[VERSION, 0xff]).unwrap();
        assert!(!store.synced_blobs.is_empty());

        let found = store.read(&Starts::default()).unwrap().applications;
        assert_eq!(found.keys().copied().collect::<Vec<_>>(), [small, large, damaged]);
        assert_eq!(found[&large], Ok(record(large)));
        assert!(found[&damaged].is_err());
    }

    #[test]
    fn a_failed_sync_fails_the_commit_and_names_the_store() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1).unwrap();
        store.log = File::open("/dev/null").unwrap(); // It cannot be synced.
        let error = store.commit(&Batch::default()).unwrap_err().to_string();
        assert!(error.contains(folder.path().to_str().unwrap()), "{error}");
    }

    #[test]
    fn a_damaged_standing_shuts_its_holder_out() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1).unwrap();
        let (ann, node) = (Holder::User("ann".into()), Holder::Node("ann".into()));
        store
            .commit(&Batch { standings: vec![(ann.clone(), Standing::default())], ..Batch::default() })
            .unwrap();
        store.db.insert(standing_key(&node), &[VERSION, 0xff]).unwrap();
        let found = store.read(&Starts::default()).unwrap().standings;
        assert_eq!((found[&ann].revoked, found[&node].revoked), (false, true));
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
        let (mut store, _) = Store::open(folder.path(), 1).unwrap();
        let id = |sequence| ApplicationId { cluster_timestamp: 1, sequence };
        let record = ApplicationRecord { diagnostics: "x".repeat(2000), ..ApplicationRecord::default() };
        let mut churn = |sequences: std::ops::Range<u32>| {
            for first in sequences.step_by(50) {
                let replace = |new| [(id(new + KEPT), Some(record.clone())), (id(new), None)];
                let applications = (first..first + 50).flat_map(replace).collect();
                store.commit(&Batch { applications, ..Batch::default() }).unwrap();
            }
            bytes_in(folder.path())
        };
        let (early, late) = (churn(0..3000), churn(3000..12_000));
        assert!(late < 2 * early, "{early} bytes grew to {late}");
    }

    #[test]
    fn a_store_in_use_is_refused_with_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Store::open(folder.path(), 1).unwrap();
        let refusal = Store::open(folder.path(), 1).err().unwrap().to_string();
        assert!(refusal.contains("another ResourceManager"), "{refusal}");
    }
}
