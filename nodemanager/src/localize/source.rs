//! Where a launch's files come from: the user's uploads at the ResourceManager, or storage.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use bytes::{Buf, Bytes};
use nix::libc;
use parking_lot::Mutex;
use ryarn_proto::channel::{Channel, describe, is_connection_loss};
use ryarn_proto::hash::hash_reader;
use ryarn_proto::node_service_client::NodeServiceClient;
use ryarn_proto::{Chunk, DownloadRequest};
use ryarn_storage::failed_to;
use tokio::sync::{OnceCell, mpsc};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::cache::{Content, too_large};
use crate::account::Account;

const REMEMBERED_HASHES: usize = 4096;
/// A file written again within one tick of its file system's clock would look unchanged.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// Tells one state of one file from any other.
#[derive(PartialEq, Eq, Hash)]
struct Version {
    device: u64,
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

pub struct Sources {
    resourcemanager: NodeServiceClient<Channel>,
    /// Saves reading a file in storage for each container, just to learn its hash.
    hashes: Mutex<HashMap<Version, Arc<OnceCell<String>>>>,
}

impl Sources {
    pub fn new(resourcemanager: NodeServiceClient<Channel>) -> Self {
        Self { resourcemanager, hashes: Mutex::default() }
    }

    /// Starts to download one of a user's uploads.
    pub async fn download(&self, user: &str, hash: &str) -> anyhow::Result<Content> {
        let request = DownloadRequest { user: user.into(), hash: hash.into() };
        let response = self.resourcemanager.clone().download(request).await;
        let mut chunks = response.map_err(download_failure)?.into_inner();
        let (sender, receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            while let Some(next) = chunks.message().await.transpose()
                && sender.send(next).await.is_ok()
            {}
        });
        Ok(Box::new(Download { chunks: receiver, rest: Bytes::new() }))
    }

    /// Opens a local file with the user's rights, and returns its hash with its content.
    pub async fn open(
        &self,
        path: PathBuf,
        account: &Arc<Account>,
        limit: u64,
    ) -> anyhow::Result<(String, Content)> {
        let account = account.clone();
        let open = move || open_as(&account, &path).map_err(failed_to("read", &path));
        let (file, metadata) = spawn_blocking(open).await??;
        ensure!(metadata.len() <= limit, too_large(limit));
        let hash_file = async || {
            let mut file = file.try_clone()?;
            let length = metadata.len();
            let hash =
                move || hash_reader((&file).take(length)).and_then(|hash| file.rewind().map(|()| hash));
            spawn_blocking(hash).await?
        };
        let hash = self.remembered_hash(&metadata).get_or_try_init(hash_file).await?.clone();
        Ok((hash, Box::new(file.take(metadata.len()))))
    }

    fn remembered_hash(&self, metadata: &Metadata) -> Arc<OnceCell<String>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if now.saturating_sub(CLOCK_TICK).as_secs() <= metadata.ctime().unsigned_abs() {
            return Arc::default();
        }
        let mut hashes = self.hashes.lock();
        if hashes.len() >= REMEMBERED_HASHES {
            hashes.clear();
        }
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        let version =
            Version { device: metadata.dev(), inode: metadata.ino(), length: metadata.len(), changed };
        hashes.entry(version).or_default().clone()
    }
}

fn open_as(account: &Account, path: &Path) -> io::Result<(File, Metadata)> {
    // Without O_NONBLOCK, opening a pipe would wait for ever.
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let file = account.act(open)??;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if account.credentials.is_some() {
        // Under /proc/self lie the daemon's open files, past the folders that guard them. So the user must
        // also be able to reach the file by its real name.
        let real_name = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let reached = account.act(|| real_name.metadata())??;
        if (reached.dev(), reached.ino()) != (metadata.dev(), metadata.ino()) {
            return Err(io::Error::other("it was replaced while it was opened; try again"));
        }
    }
    Ok((file, metadata))
}

/// The kind of error that says that the ResourceManager is away, and a download may succeed later.
pub const INTERRUPTED_DOWNLOAD: io::ErrorKind = io::ErrorKind::ConnectionAborted;

fn download_failure(status: Status) -> io::Error {
    let kind = if is_connection_loss(&status) { INTERRUPTED_DOWNLOAD } else { io::ErrorKind::Other };
    io::Error::new(kind, format!("cannot download it from the ResourceManager: {}", describe(&status)))
}

/// A download, for a blocking thread to read.
struct Download {
    chunks: mpsc::Receiver<Result<Chunk, Status>>,
    rest: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty()
            && let Some(next) = self.chunks.blocking_recv()
        {
            self.rest = next.map_err(download_failure)?.data;
        }
        (&mut self.rest).reader().read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::account::tests::second_account;
    use crate::layout::set_mode;

    #[test]
    fn a_url_gives_only_what_its_user_could_read() {
        let Some(account) = second_account() else { return };
        let root = tempfile::tempdir().unwrap();
        let [open, closed, link] = ["open", "closed", "link"].map(|name| root.path().join(name));
        fs::create_dir(&closed).unwrap();
        for file in [&open, &closed.join("file")] {
            fs::write(file, "x").unwrap();
            set_mode(file, 0o644).unwrap();
        }
        std::os::unix::fs::symlink(closed.join("file"), &link).unwrap();
        set_mode(root.path(), 0o755).unwrap();
        set_mode(&closed, 0o700).unwrap();
        let held = File::open(&link).unwrap();

        assert!(open_as(&account, &open).is_ok());
        for refused in [link, format!("/proc/self/fd/{}", held.as_raw_fd()).into()] {
            assert_eq!(open_as(&account, &refused).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        }
    }
}
