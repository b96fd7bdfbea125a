//! Whether the state is in sled or in etcd. Starting on the wrong one would stop every container, and undo
//! revocations, so a file in `state_dir` remembers that etcd has had it.

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::ensure;

use crate::Config;

pub struct Whereabouts {
    store_folder: PathBuf,
    mark: PathBuf,
}

impl Whereabouts {
    pub fn of(config: &Config) -> Self {
        Self { store_folder: config.store_folder(), mark: config.state_dir.join("state-is-in-etcd") }
    }

    pub fn is_etcd(&self) -> bool {
        self.mark.exists()
    }

    /// A full disk must not keep a ResourceManager on etcd from leading.
    pub fn note_etcd(&self) {
        if !self.is_etcd()
            && let Err(cause) = fs::write(&self.mark, "")
        {
            tracing::warn!("cannot write {}: {cause}", self.mark.display());
        }
    }

    pub fn note_sled(&self) -> io::Result<()> {
        if self.is_etcd() { fs::remove_file(&self.mark) } else { Ok(()) }
    }

    pub fn allow_sled(&self) -> anyhow::Result<()> {
        ensure!(
            !self.is_etcd(),
            "the cluster's state is in etcd, which the configuration no longer names. To keep it, run `ryarn \
             state export` with etcd in the configuration, and then `ryarn state import` without; to do \
             without it, remove {}",
            self.mark.display()
        );
        Ok(())
    }

    pub fn allow_empty_etcd(&self) -> anyhow::Result<()> {
        ensure!(
            !self.is_etcd(),
            "etcd has had the cluster's state, and now holds none. Check `etcd` and `etcd_prefix`, or stop every \
             ResourceManager and restore a backup with `ryarn state import`; to start afresh, remove {}",
            self.mark.display()
        );
        ensure!(
            !self.store_folder.exists(),
            "etcd holds no state, and {} does. To keep it, run `ryarn state export` without `etcd` in the \
             configuration, and then `ryarn state import` with it; to start afresh, remove that folder",
            self.store_folder.display()
        );
        Ok(())
    }
}
