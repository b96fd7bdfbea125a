//! The records that survive a crash: in sled for one ResourceManager, and in etcd for several.

pub(crate) mod archive;
mod local;
pub(crate) mod records;
pub mod transfer;
mod whereabouts;

use std::sync::Arc;

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

pub use self::local::Local;
use self::records::Starts;
pub use self::records::{Changes, Records, STARTS};
pub use self::whereabouts::Whereabouts;
use crate::cluster::{Batch, Snapshot};
use crate::etcd::Office;

pub enum Store {
    /// Shared with those who export it.
    Local(Arc<Mutex<Local>>),
    Etcd(Office),
}

/// What a new epoch starts from, and the write that must come before it does.
pub fn begin_epoch(records: Records, unix_millis: u64) -> anyhow::Result<(Snapshot, Changes)> {
    ensure!(
        records.is_empty() || records.contains_key(STARTS),
        "the store holds a part of an import; run `ryarn state import` again"
    );
    let mut snapshot = records::snapshot(records)?;
    snapshot.begin_epoch(unix_millis);
    let starts = Starts { epoch: snapshot.epoch, cluster_timestamp: snapshot.cluster_timestamp };
    Ok((snapshot, vec![starts.change()]))
}

impl Store {
    /// Comes back once the batch would survive a loss of power.
    pub async fn commit(mut self, batch: Batch) -> anyhow::Result<Self> {
        match &mut self {
            Self::Local(local) => {
                let local = local.clone();
                let write = move || {
                    let changes = records::changes(&batch);
                    local.lock().write(changes)
                };
                spawn_blocking(write).await??;
            }
            Self::Etcd(office) => office.write(records::changes(&batch)).await?,
        }
        Ok(self)
    }
}
