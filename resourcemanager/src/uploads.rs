//! Files that users upload for their launches, kept as `<user>/<content hash>`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ryarn_proto::hash::{ContentHasher, is_hash};
use ryarn_proto::{Chunk, format_mib};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::Lifespan;

/// Holds unfinished uploads. No user's name starts with a dot.
const INCOMING: &str = ".incoming";
/// An unused upload is kept this long, so that the next job with the same program need not send it.
const KEEP: Duration = Duration::from_secs(86_400);
/// The same, for a user who has used half of the quota: enough to get from upload to submission.
const KEEP_WHEN_SHORT: Duration = Duration::from_secs(600);
/// What a file counts for beyond its bytes, so that the quota also bounds their number.
const FILE_OVERHEAD: u64 = 64 << 10;
const CHUNK_BYTES: usize = 256 << 10;

struct Entry {
    charge: u64,
    last_used: Instant,
}

#[derive(Default)]
struct Account {
    files: BTreeMap<String, Entry>,
    /// Unfinished uploads included.
    charged: u64,
}

impl Account {
    fn enter(&mut self, hash: String, bytes: u64) {
        let entry = Entry { charge: bytes + FILE_OVERHEAD, last_used: Instant::now() };
        self.charged += entry.charge;
        self.charged -= self.files.insert(hash, entry).map_or(0, |replaced| replaced.charge);
    }
}

pub struct Uploads {
    folder: PathBuf,
    quota: u64,
    lifespan: Lifespan,
    accounts: Mutex<BTreeMap<String, Account>>,
}

/// An upload in progress. Dropping it removes the file, unless that was renamed, and returns its charge.
struct Incoming {
    uploads: Arc<Uploads>,
    user: String,
    path: PathBuf,
    file: File,
    hasher: ContentHasher,
    charge: u64,
}

impl Incoming {
    fn charge(&mut self, bytes: u64) -> Result<(), Status> {
        let mut accounts = self.uploads.accounts();
        let account = accounts.entry(self.user.clone()).or_default();
        if account.charged + bytes > self.uploads.quota {
            return Err(Status::resource_exhausted(format!(
                "the uploads of {} would exceed {}; unused ones are removed within 20 minutes, or raise \
                 `upload_quota` in resourcemanager.toml",
                self.user,
                format_mib(self.uploads.quota >> 20)
            )));
        }
        account.charged += bytes;
        self.charge += bytes;
        Ok(())
    }

    fn write(mut self, data: &[u8]) -> Result<Self, Status> {
        self.charge(data.len() as u64)?;
        self.hasher.update(data);
        self.file.write_all(data).map_err(disk_error)?;
        Ok(self)
    }

    fn publish(self) -> io::Result<String> {
        let (hash, folder) = (self.hasher.finish(), self.uploads.folder.join(&self.user));
        let durable = self.uploads.lifespan == Lifespan::Durable;
        if !folder.is_dir() {
            fs::create_dir_all(&folder)?;
            durable.then(|| File::open(&self.uploads.folder)?.sync_all()).transpose()?;
        }
        durable.then(|| self.file.sync_data()).transpose()?;
        // Marks an older copy as used, so that pruning does not remove the new one in its place.
        self.uploads.lacks(&self.user, &hash);
        fs::rename(&self.path, folder.join(&hash))?;
        durable.then(|| File::open(&folder)?.sync_all()).transpose()?;
        self.uploads
            .accounts()
            .entry(self.user.clone())
            .or_default()
            .enter(hash.clone(), self.charge - FILE_OVERHEAD);
        Ok(hash)
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.uploads.accounts().entry(self.user.clone()).or_default().charged -= self.charge;
    }
}

fn disk_error(cause: io::Error) -> Status {
    Status::internal(format!("the ResourceManager cannot use the uploads in its `state_dir`: {cause}"))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Status::unavailable(cause.to_string()))?
}

impl Uploads {
    /// Takes stock of the folder. The caller must hold the store's lock.
    pub fn open(folder: PathBuf, quota: u64, lifespan: Lifespan) -> io::Result<Self> {
        let incoming = folder.join(INCOMING);
        if incoming.exists() {
            fs::remove_dir_all(&incoming)?;
        }
        fs::create_dir_all(incoming)?;
        let mut accounts = BTreeMap::<String, Account>::new();
        for user in fs::read_dir(&folder)?.flatten() {
            for file in fs::read_dir(user.path()).into_iter().flatten().flatten() {
                let names = (user.file_name().into_string(), file.file_name().into_string());
                if let (Ok(user), Ok(hash)) = names
                    && is_hash(&hash)
                {
                    accounts.entry(user).or_default().enter(hash, file.metadata()?.len());
                }
            }
        }
        Ok(Self { folder, quota, lifespan, accounts: Mutex::new(accounts) })
    }

    fn accounts(&self) -> MutexGuard<'_, BTreeMap<String, Account>> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the user has no such upload. One that is there counts as just used.
    pub fn lacks(&self, user: &str, hash: &str) -> bool {
        let mut accounts = self.accounts();
        let Some(entry) = accounts.get_mut(user).and_then(|account| account.files.get_mut(hash)) else {
            return true;
        };
        entry.last_used = Instant::now();
        !self.folder.join(user).join(hash).exists()
    }

    /// Makes a file that never changes one of the user's uploads, without copying it.
    pub fn link(&self, user: &str, hash: &str, file: &Path) -> io::Result<()> {
        fs::create_dir_all(self.folder.join(user))?;
        std::os::unix::fs::symlink(file, self.folder.join(user).join(hash))?;
        self.accounts().entry(user.into()).or_default().enter(hash.into(), 0);
        Ok(())
    }

    /// Stores a stream, and returns its hash.
    pub async fn receive(
        self: Arc<Self>,
        user: String,
        mut chunks: impl Stream<Item = Result<Chunk, Status>> + Unpin,
    ) -> Result<String, Status> {
        if user.starts_with('.') || user.contains(['/', '\0']) {
            return Err(Status::invalid_argument(format!("{user:?} cannot be the name of a user")));
        }
        let path = self.folder.join(INCOMING).join(uuid::Uuid::new_v4().to_string());
        let file = File::create_new(&path).map_err(disk_error)?;
        let mut incoming =
            Incoming { uploads: self, user, path, file, hasher: ContentHasher::default(), charge: 0 };
        incoming.charge(FILE_OVERHEAD)?;
        while let Some(chunk) = chunks.try_next().await? {
            incoming = blocking(move || incoming.write(&chunk.data)).await?;
        }
        blocking(move || incoming.publish().map_err(disk_error)).await
    }

    /// Reads an upload.
    pub fn send(&self, user: &str, hash: &str) -> Result<mpsc::Receiver<Result<Chunk, Status>>, Status> {
        if self.lacks(user, hash) {
            return Err(Status::not_found(format!(
                "{user} has no upload {hash:?}; upload it and submit again"
            )));
        }
        let mut file =
            tokio::fs::File::from_std(File::open(self.folder.join(user).join(hash)).map_err(disk_error)?);
        let (sender, receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            loop {
                let mut data = Vec::with_capacity(CHUNK_BYTES);
                let chunk = match file.read_buf(&mut data).await {
                    Ok(0) => return,
                    Ok(_) => Ok(Chunk { data: data.into() }),
                    Err(cause) => Err(disk_error(cause)),
                };
                let failed = chunk.is_err();
                if sender.send(chunk).await.is_err() || failed {
                    return;
                }
            }
        });
        Ok(receiver)
    }

    /// Removes what has long been unused, unless it is among `in_use`, as (user, hash).
    pub fn prune(&self, in_use: &BTreeSet<(String, String)>, now: Instant) {
        for (user, Account { files, charged }) in self.accounts().iter_mut() {
            let keep = if *charged > self.quota / 2 { KEEP_WHEN_SHORT } else { KEEP };
            files.retain(|hash, entry| {
                if now.duration_since(entry.last_used) < keep
                    || in_use.contains(&(user.clone(), hash.clone()))
                {
                    return true;
                }
                *charged -= entry.charge;
                let _ = fs::remove_file(self.folder.join(user).join(hash));
                false
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn upload(uploads: &Arc<Uploads>, user: &str, data: Vec<u8>) -> Result<String, Status> {
        uploads.clone().receive(user.into(), tokio_stream::once(Ok(Chunk { data: data.into() }))).await
    }

    #[tokio::test]
    async fn uploads_belong_to_one_user_survive_a_restart_and_are_pruned_when_unused() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Arc::new(Uploads::open(folder.path().into(), 1 << 20, Lifespan::Durable).unwrap());
        let needed = upload(&open(), "ann", b"needed".into()).await.unwrap();
        let uploads = open();
        let stale = upload(&uploads, "ann", b"stale".into()).await.unwrap();
        assert!(uploads.lacks("bob", &needed));
        assert_eq!(uploads.send("ann", "../ann").unwrap_err().code(), tonic::Code::NotFound);

        uploads.prune(&[("ann".into(), needed.clone())].into(), Instant::now() + KEEP);
        assert!(uploads.lacks("ann", &stale) && !folder.path().join("ann").join(stale).exists());
        assert_eq!(uploads.send("ann", &needed).unwrap().recv().await.unwrap().unwrap().data, "needed");
    }

    #[tokio::test]
    async fn an_upload_over_the_quota_is_refused_and_costs_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = Arc::new(Uploads::open(folder.path().into(), 1 << 20, Lifespan::Durable).unwrap());
        let refusal = upload(&uploads, "ann", vec![0; 1 << 20]).await.unwrap_err();
        assert!(refusal.message().contains("upload_quota"), "{refusal}");
        assert_eq!(fs::read_dir(folder.path().join(INCOMING)).unwrap().count(), 0);
        upload(&uploads, "ann", vec![0; 900 << 10]).await.unwrap();
    }
}
