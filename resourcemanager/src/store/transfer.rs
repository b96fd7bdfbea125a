//! Exporting and importing the state, for backups and for moving between sled and etcd.
//!
//! Both need the ResourceManager's own files, not a token: the state holds the secrets of users' submissions.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_blocking;

use super::records::{Changes, Records, STARTS, Starts};
use super::{Local, Whereabouts, archive};
use crate::Config;
use crate::etcd::Etcd;
use crate::file_area::create_closed;

/// sled allows one process, so a running ResourceManager hands its records out through this socket.
const SOCKET: &str = "export.socket";
/// The cluster may have gone through more epochs since the export. Their containers' ids must not come again.
const SKIPPED_EPOCHS: u64 = 1000;

/// A socket's path ends at 107 bytes, so it is reached through its open folder.
fn socket_in(folder: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())
}

/// Serves exports to the account that runs the ResourceManager, which holds the store's lock.
pub(crate) fn serve(
    state_dir: &Path,
    store: Arc<Mutex<Local>>,
) -> io::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let folder = File::open(state_dir)?;
    let _ = fs::remove_file(socket_in(&folder));
    let listener = UnixListener::bind(socket_in(&folder))?;
    let answer = async move |store: Arc<Mutex<Local>>| {
        let (mut caller, _) = listener.accept().await?;
        let account = caller.peer_cred()?.uid();
        ensure!(
            [0, nix::unistd::geteuid().as_raw()].contains(&account),
            "user {account} may not read the state"
        );
        let read = move || store.lock().records();
        let bytes = spawn_blocking(move || read().map(archive::pack)).await??;
        tokio::spawn(async move { caller.write_all(&bytes).await });
        Ok(())
    };
    Ok(async move {
        loop {
            if let Err(cause) = answer(store.clone()).await {
                tracing::warn!("an export failed: {cause:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    })
}

async fn local_records(config: &Config) -> anyhow::Result<Records> {
    Whereabouts::of(config).allow_sled()?;
    let folder = File::open(&config.state_dir)?;
    match UnixStream::connect(socket_in(&folder)).await {
        Ok(mut running) => {
            let mut bytes = Vec::new();
            running.read_to_end(&mut bytes).await?;
            archive::unpack(&bytes).context("the ResourceManager did not hand over its state; see its log")
        }
        Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            Err(cause.into())
        }
        Err(_) if config.store_folder().exists() => Local::open(&config.store_folder())?.records(),
        Err(_) => Ok(Records::new()),
    }
}

fn unusable(config: &Config) -> String {
    format!("cannot use `state_dir`, {}", config.state_dir.display())
}

/// Writes the state of a running or stopped cluster to a new, private file. Returns the number of records.
pub async fn export_state(config: &Config, file: &Path) -> anyhow::Result<usize> {
    let shown = file.display();
    ensure!(file.symlink_metadata().is_err(), "{shown} exists, and is not overwritten; choose another name");
    let records = match Etcd::open(config)? {
        Some(etcd) => etcd.records().await?,
        None => local_records(config).await.with_context(|| unusable(config))?,
    };
    ensure!(
        records.contains_key(STARTS),
        "there is nothing to export: no ResourceManager has used this store"
    );
    let count = records.len();
    write_whole(file, &archive::pack(records)).with_context(|| format!("cannot write {shown}"))?;
    Ok(count)
}

fn write_whole(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    // Only its owner can read it.
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&file)?;
    File::open(folder)?.sync_all()
}

/// Fills a store that has never been used from an exported file. Returns the number of records.
pub async fn import_state(config: &Config, file: &Path) -> anyhow::Result<usize> {
    let read = || archive::unpack(&fs::read(file)?);
    let mut records = read().with_context(|| format!("cannot import {}", file.display()))?;
    let (count, mut starts) = (records.len(), Starts::of(&records)?);
    starts.epoch = starts.epoch.saturating_add(SKIPPED_EPOCHS);
    records.remove(STARTS);
    // Last, so that an import that was cut short is never taken for a state.
    let changes =
        records.into_iter().map(|(key, value)| (key, Some(value))).chain([starts.change()]).collect();
    match Etcd::open(config)? {
        Some(etcd) => {
            let outcome = fill_etcd(&etcd, changes).await;
            let _ = etcd.resign().await;
            outcome?;
        }
        None => fill_local(config, changes).with_context(|| unusable(config))?,
    }
    Ok(count)
}

fn fill_local(config: &Config, changes: Changes) -> anyhow::Result<()> {
    create_closed(&config.state_dir)?;
    let folder = config.store_folder();
    let mut store = Local::open(&folder)?;
    let is_empty = store.records()?.is_empty();
    ensure!(is_empty, "it holds a state, which is not overwritten; move {} away first", folder.display());
    store.write(changes)?;
    Ok(Whereabouts::of(config).note_sled()?)
}

async fn fill_etcd(etcd: &Arc<Etcd>, changes: Changes) -> anyhow::Result<()> {
    let prefix = &etcd.prefix;
    let Some(mut office) = etcd.take_office("an import").await? else {
        bail!("a ResourceManager is using {prefix} in etcd; stop them all, or choose another `etcd_prefix`");
    };
    let remains = etcd.records().await?;
    ensure!(
        !remains.contains_key(STARTS),
        "{prefix} in etcd holds a state, which is not overwritten; choose another `etcd_prefix`, or run \
         `etcdctl del --prefix {prefix}` first"
    );
    office.write(remains.into_keys().map(|key| (key, None)).collect()).await?;
    office.write(changes).await
}
