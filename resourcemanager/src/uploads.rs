//! Files that users upload for their launches, kept in the file area as `uploads/<user>/<content hash>`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use ryarn_proto::hash::{ContentHasher, is_hash};
use ryarn_proto::{Chunk, format_mib};
use ryarn_storage::{Kind, Location, Reader};
use tokio::sync::{Notify, mpsc};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::Lifespan;
use crate::file_area::make_private;

/// Holds unfinished uploads. No user's name starts with a dot.
const INCOMING: &str = ".incoming";
/// An unused upload is kept this long, so that the next job with the same program need not send it.
const KEEP: Duration = Duration::from_secs(86_400);
/// The same, for a user who has used half of the quota: enough to get from upload to submission.
const KEEP_WHEN_SHORT: Duration = Duration::from_secs(600);
/// Each job leaves a file of its own. Of a user's files that have served their jobs, only the latest are kept.
const MOST_SPENT: usize = 256;
/// Pruning looks at every file, so it waits for this many new ones, or for a sixteenth more.
const FILES_PER_PRUNING: usize = 16;
/// What a file counts for beyond its bytes, so that the quota also bounds their number.
const FILE_OVERHEAD: u64 = 64 << 10;
const CHUNK_BYTES: usize = 256 << 10;

struct Entry {
    charge: u64,
    last_used: Instant,
    /// A node has fetched it since a client last named it.
    is_spent: bool,
}

#[derive(Default)]
struct Account {
    files: BTreeMap<String, Entry>,
    /// Unfinished uploads included.
    charged: u64,
}

impl Account {
    fn enter(&mut self, hash: String, bytes: u64) {
        let entry = Entry { charge: bytes + FILE_OVERHEAD, last_used: Instant::now(), is_spent: false };
        self.charged += entry.charge;
        self.charged -= self.files.insert(hash, entry).map_or(0, |replaced| replaced.charge);
    }
}

pub struct Uploads {
    folder: Location,
    /// On this machine. Unless the file area is remote, it is within `folder`.
    incoming: PathBuf,
    pub quota: u64,
    lifespan: Lifespan,
    accounts: Mutex<BTreeMap<String, Account>>,
    /// False while the accounts may lack what another leader did.
    is_stock_known: AtomicBool,
    /// Shared by those who add a file. Taking stock or removing a file excludes them.
    changing: RwLock<()>,
    files_until_pruning: AtomicUsize,
    /// Says that it is time to prune.
    pub crowded: Notify,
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
        let (hash, uploads) = (self.hasher.finish(), &self.uploads);
        let (folder, _adding) = (uploads.folder.join(&self.user), uploads.changing.read());
        match folder.local_path() {
            Some(folder) => self.move_to(&folder, &hash)?,
            None => self.send_to(&folder, &hash)?,
        }
        uploads
            .accounts()
            .entry(self.user.clone())
            .or_default()
            .enter(hash.clone(), self.charge - FILE_OVERHEAD);
        let count_down = |left: usize| left.checked_sub(1);
        if uploads.files_until_pruning.try_update(Ordering::Relaxed, Ordering::Relaxed, count_down).is_err() {
            uploads.crowded.notify_one();
        }
        Ok(hash)
    }

    fn move_to(&self, folder: &Path, hash: &str) -> io::Result<()> {
        let durable = self.uploads.lifespan == Lifespan::Durable;
        if !folder.is_dir() {
            fs::create_dir_all(folder)?;
            durable.then(|| self.uploads.folder.sync_folder()).transpose()?;
        }
        durable.then(|| self.file.sync_data()).transpose()?;
        fs::rename(&self.path, folder.join(hash))?;
        durable.then(|| File::open(folder)?.sync_all()).transpose().map(drop)
    }

    fn send_to(&self, folder: &Location, hash: &str) -> io::Result<()> {
        let copy = |mut writer: ryarn_storage::Writer| {
            io::copy(&mut File::open(&self.path)?, &mut writer)?;
            writer.finish().map(drop)
        };
        let target = folder.join(hash);
        if target.is_on_s3() {
            return copy(target.replace()?);
        }
        let drafts = self.uploads.folder.join(INCOMING);
        let draft = drafts.join(self.path.file_name().unwrap_or_default());
        [&drafts, folder].into_iter().try_for_each(Location::make_folders)?;
        match copy(draft.create()?).and_then(|()| draft.rename(&target)) {
            Ok(()) => Ok(()),
            Err(cause) => {
                let _ = draft.remove();
                // The same name means the same content.
                if cause.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(cause) }
            }
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.uploads.accounts().entry(self.user.clone()).or_default().charged -= self.charge;
    }
}

fn disk_error(cause: io::Error) -> Status {
    Status::internal(format!("the ResourceManager cannot use the uploads in its file area: {cause}"))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Status::unavailable(cause.to_string()))?
}

fn unless_missing<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(cause) })
}

fn next_chunk(mut reader: Reader) -> Result<(Reader, Vec<u8>), Status> {
    let mut data = Vec::with_capacity(CHUNK_BYTES);
    (&mut reader).take(CHUNK_BYTES as u64).read_to_end(&mut data).map_err(disk_error)?;
    Ok((reader, data))
}

impl Uploads {
    /// Makes the folder, and touches nothing in it, since another ResourceManager may lead.
    pub fn open(file_area: &Location, state_dir: &Path, quota: u64, lifespan: Lifespan) -> io::Result<Self> {
        let folder = file_area.join("uploads");
        make_private(&folder)?;
        Ok(Self {
            incoming: folder.local_path().unwrap_or_else(|| state_dir.into()).join(INCOMING),
            folder,
            quota,
            lifespan,
            accounts: Mutex::default(),
            is_stock_known: false.into(),
            changing: RwLock::default(),
            files_until_pruning: FILES_PER_PRUNING.into(),
            crowded: Notify::new(),
        })
    }

    /// Has the next call take stock first. A new leader does not wait for that, as a remote listing may be slow.
    pub fn doubt_stock(&self) {
        self.is_stock_known.store(false, Ordering::SeqCst);
    }

    /// Learns what is there, and removes unfinished uploads. Only for the one that leads.
    pub fn take_stock(&self) -> io::Result<()> {
        let _alone = self.changing.write();
        if self.is_stock_known.load(Ordering::SeqCst) {
            return Ok(());
        }
        unless_missing(self.folder.join(INCOMING).remove_all())?;
        unless_missing(fs::remove_dir_all(&self.incoming))?;
        fs::create_dir_all(&self.incoming)?;
        let mut found = Vec::new();
        for user in unless_missing(self.folder.list())?.into_iter().filter(|it| it.kind == Kind::Folder) {
            found.push((
                user.location.name().to_string_lossy().into_owned(),
                unless_missing(user.location.list())?,
            ));
        }
        let mut accounts = self.accounts();
        for Account { files, charged } in accounts.values_mut() {
            *charged -= std::mem::take(files).values().map(|entry| entry.charge).sum::<u64>();
        }
        for (user, files) in found {
            let account = accounts.entry(user).or_default();
            for file in files {
                if let Some(hash) = file.location.name().to_str().filter(|name| is_hash(name)) {
                    account.enter(hash.into(), file.version.length);
                }
            }
        }
        self.is_stock_known.store(true, Ordering::SeqCst);
        Ok(())
    }

    async fn know_stock(self: &Arc<Self>) -> Result<(), Status> {
        if self.is_stock_known.load(Ordering::SeqCst) {
            return Ok(());
        }
        let uploads = self.clone();
        blocking(move || uploads.take_stock().map_err(disk_error)).await
    }

    fn accounts(&self) -> MutexGuard<'_, BTreeMap<String, Account>> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The user's upload, if there is one. It counts as just used.
    fn touch(&self, user: &str, hash: &str, is_spent: bool) -> Option<Location> {
        let mut accounts = self.accounts();
        let entry = accounts.get_mut(user)?.files.get_mut(hash)?;
        (entry.last_used, entry.is_spent) = (Instant::now(), is_spent);
        Some(self.folder.join(user).join(hash)).filter(|file| file.local_path().is_none_or(|it| it.exists()))
    }

    /// Drops a file from the books, if it meets the condition.
    fn strike_off(&self, user: &str, hash: &str, condition: impl Fn(&Entry) -> bool) -> bool {
        let mut accounts = self.accounts();
        let Some(account) = accounts.get_mut(user).filter(|it| it.files.get(hash).is_some_and(condition))
        else {
            return false;
        };
        account.charged -= account.files.remove(hash).map_or(0, |entry| entry.charge);
        true
    }

    /// Those of the hashes that name no upload of the user.
    pub async fn missing(
        self: &Arc<Self>,
        user: &str,
        mut hashes: Vec<String>,
    ) -> Result<Vec<String>, Status> {
        if !hashes.is_empty() {
            self.know_stock().await?;
        }
        hashes.retain(|hash| self.touch(user, hash, false).is_none());
        Ok(hashes)
    }

    /// Makes a file that never changes one of the user's uploads, without copying it.
    pub fn link(&self, user: &str, hash: &str, file: &Path) -> io::Result<()> {
        let folder = self.folder.local_path().ok_or(ErrorKind::Unsupported)?.join(user);
        fs::create_dir_all(&folder)?;
        std::os::unix::fs::symlink(file, folder.join(hash))?;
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
        self.know_stock().await?;
        let path = self.incoming.join(uuid::Uuid::new_v4().to_string());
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
    pub async fn send(
        self: &Arc<Self>,
        user: &str,
        hash: &str,
    ) -> Result<mpsc::Receiver<Result<Chunk, Status>>, Status> {
        self.know_stock().await?;
        let absent =
            || Status::not_found(format!("{user} has no upload {hash:?}; upload it and submit again"));
        let file = self.touch(user, hash, true).ok_or_else(absent)?;
        let open =
            move || unless_missing(file.open(0).map(Some)).map_err(disk_error)?.map(next_chunk).transpose();
        let Some(first) = blocking(open).await? else {
            self.strike_off(user, hash, |_| true);
            return Err(absent());
        };
        let (sender, receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            let mut next = Ok(first);
            loop {
                let (reader, data) = match next {
                    Ok(read) => read,
                    Err(cause) => return drop(sender.send(Err(cause)).await),
                };
                let is_last = data.len() < CHUNK_BYTES;
                if data.is_empty() || sender.send(Ok(Chunk { data: data.into() })).await.is_err() || is_last {
                    return;
                }
                next = blocking(move || next_chunk(reader)).await;
            }
        });
        Ok(receiver)
    }

    /// What may go, as (user, hash, time of last use).
    fn stale(&self, in_use: &BTreeSet<(String, String)>, now: Instant) -> Vec<(String, String, Instant)> {
        let (mut stale, mut count) = (Vec::new(), 0);
        for (user, Account { files, charged }) in self.accounts().iter() {
            let keep = if *charged > self.quota / 2 { KEEP_WHEN_SHORT } else { KEEP };
            let mut unused =
                Vec::from_iter(files.iter().filter(|it| !in_use.contains(&(user.clone(), it.0.clone()))));
            unused.sort_by_key(|(_, entry)| Reverse(entry.last_used));
            let mut spent = 0;
            for (hash, entry) in unused {
                spent += usize::from(entry.is_spent);
                if now.duration_since(entry.last_used) >= keep || (entry.is_spent && spent > MOST_SPENT) {
                    stale.push((user.clone(), hash.clone(), entry.last_used));
                }
            }
            count += files.len();
        }
        self.files_until_pruning.store(FILES_PER_PRUNING.max((count - stale.len()) / 16), Ordering::Relaxed);
        stale
    }

    /// Removes what is no longer worth keeping, unless it is among `in_use`, as (user, hash). It stops when this
    /// ResourceManager no longer `leads`.
    pub fn prune(&self, in_use: &BTreeSet<(String, String)>, now: Instant, leads: impl Fn() -> bool) {
        if let Err(cause) = self.take_stock() {
            return tracing::warn!("cannot prune the uploads: {cause}");
        }
        for (user, hash, last_used) in self.stale(in_use, now) {
            let _alone = self.changing.write();
            if leads()
                && self.strike_off(&user, &hash, |entry| entry.last_used == last_used)
                && let Err(cause) = unless_missing(self.folder.join(&user).join(&hash).remove())
            {
                tracing::warn!("{cause}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn upload(uploads: &Arc<Uploads>, user: &str, data: Vec<u8>) -> Result<String, Status> {
        uploads.clone().receive(user.into(), tokio_stream::once(Ok(Chunk { data: data.into() }))).await
    }

    fn open(folder: &Path, quota: u64) -> Arc<Uploads> {
        Arc::new(Uploads::open(&Location::local(folder).unwrap(), folder, quota, Lifespan::Durable).unwrap())
    }

    async fn has(uploads: &Arc<Uploads>, user: &str, hash: &str) -> bool {
        uploads.missing(user, vec![hash.into()]).await.unwrap().is_empty()
    }

    #[tokio::test]
    async fn uploads_belong_to_one_user_survive_a_restart_and_are_pruned_when_unused() {
        let folder = tempfile::tempdir().unwrap();
        let needed = upload(&open(folder.path(), 1 << 20), "ann", b"needed".into()).await.unwrap();
        let uploads = open(folder.path(), 1 << 20);
        let stale = upload(&uploads, "ann", b"stale".into()).await.unwrap();
        assert!(!has(&uploads, "bob", &needed).await);
        assert_eq!(uploads.send("ann", "../ann").await.unwrap_err().code(), tonic::Code::NotFound);

        let (in_use, stale_file) =
            ([("ann".into(), needed.clone())].into(), folder.path().join("uploads/ann").join(&stale));
        uploads.prune(&in_use, Instant::now() + KEEP, || false);
        assert!(stale_file.exists());
        uploads.prune(&in_use, Instant::now() + KEEP, || true);
        assert!(!has(&uploads, "ann", &stale).await && !stale_file.exists());
        assert_eq!(uploads.send("ann", &needed).await.unwrap().recv().await.unwrap().unwrap().data, "needed");
    }

    #[tokio::test]
    async fn of_the_files_that_have_served_only_the_latest_stay() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = open(folder.path(), 1 << 30);
        let (waiting, mut spent) = (upload(&uploads, "ann", b"waiting".into()).await.unwrap(), Vec::new());
        for job in 0..=MOST_SPENT {
            spent.push(upload(&uploads, "ann", job.to_string().into()).await.unwrap());
            uploads.send("ann", &spent[job]).await.unwrap();
        }
        uploads.prune(&BTreeSet::new(), Instant::now(), || true);
        assert!(has(&uploads, "ann", &waiting).await);
        assert_eq!(uploads.missing("ann", spent.clone()).await.unwrap(), spent[..1]);
    }

    #[tokio::test]
    async fn a_leader_that_returns_finds_what_another_stored() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| open(folder.path(), 1 << 20));
        upload(&first, "ann", b"early".into()).await.unwrap();
        let later = upload(&second, "ann", b"later".into()).await.unwrap();
        first.doubt_stock();
        assert!(has(&first, "ann", &later).await);
        assert_eq!(first.accounts()["ann"].charged, 2 * (5 + FILE_OVERHEAD));
    }

    #[tokio::test]
    async fn an_upload_over_the_quota_is_refused_and_costs_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = open(folder.path(), 1 << 20);
        let refusal = upload(&uploads, "ann", vec![0; 1 << 20]).await.unwrap_err();
        assert!(refusal.message().contains("upload_quota"), "{refusal}");
        assert_eq!(fs::read_dir(&uploads.incoming).unwrap().count(), 0);
        upload(&uploads, "ann", vec![0; 900 << 10]).await.unwrap();
    }
}
