//! The node's cache of launch files, bounded by evicting what was used longest ago.
//!
//! An entry is a folder that only its user may enter, around content that only the daemon may change. It is
//! built aside and renamed into place, and its name says all there is to know of it, so there is no index to
//! lose. Nothing is synced; instead, entries from before the machine's last boot are thrown away.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use parking_lot::Mutex;
use ryarn_proto::callers::WhileHeld;
use ryarn_proto::hash::{ContentHasher, is_hash};
use ryarn_proto::{ArchiveFormat, format_mib};
use ryarn_storage::failed_to;
use uuid::Uuid;

use super::archive::{self, READ_ONLY};
use crate::account::Account;
use crate::chores::Chores;
use crate::layout::{PASSAGE, PRIVATE, ensure_folder, names_in, set_mode};
use crate::removal::remove_tree;

const CONTENT: &str = "content";
const MAX_ENTRIES: usize = 10_000;
/// Each job leaves a small file of its own, and such a file is quickly fetched again.
const SMALL_BYTES: u64 = 64 << 10;
const MOST_SMALL_ENTRIES: usize = 256;
const MOST_REFUSALS: usize = 64;
/// The modification time of every cached file, in 2000. Modes do not stop a container that runs as root from
/// writing, but this shows that it did.
const SEALED_AT: Duration = Duration::from_secs(946_684_800);

/// The bytes of a file that is not cached yet.
pub type Content = Box<dyn Read + Send>;

/// What identifies an entry.
pub struct Wanted<'a> {
    pub user: &'a str,
    pub account: &'a Arc<Account>,
    pub hash: &'a str,
    pub format: ArchiveFormat,
}

impl Wanted<'_> {
    fn key(&self) -> anyhow::Result<String> {
        let Self { user, account, hash, format } = *self;
        ensure!(is_hash(hash), "{hash:?} is not a content hash");
        // The user's name is spelt out, not hashed, since the hash does not resist crafted collisions.
        let user: String = user.bytes().map(|byte| format!("{byte:02x}")).collect();
        let uid = account.credentials.as_ref().map_or(0, |credentials| credentials.uid);
        Ok(format!("{hash}-{}-{user}-{uid}.", format as i32))
    }
}

/// Keeps an entry from being evicted.
#[derive(Clone)]
pub struct Lease(Arc<str>);

impl Lease {
    /// The entry's name: `<key>.<bytes>.<unique>`.
    pub fn entry(&self) -> &str {
        &self.0
    }
}

struct Entry {
    lease: Lease,
    bytes: u64,
    last_used: u64,
}

#[derive(Default)]
struct Index {
    entries: BTreeMap<String, Entry>,
    bytes: u64,
    uses: u64,
}

impl Index {
    fn add(&mut self, name: &str) -> Option<Lease> {
        let bytes = name.split('.').nth(1)?.parse().ok()?;
        let lease = Lease(name.into());
        self.uses += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.entries.insert(name.into(), Entry { lease: lease.clone(), bytes, last_used: self.uses });
        Some(lease)
    }

    /// The entries of up to `most_bytes` that nobody has leased, the one that was used longest ago first.
    fn unused(&self, most_bytes: u64) -> Vec<Lease> {
        let is_unused = |entry: &&Entry| entry.bytes <= most_bytes && Arc::strong_count(&entry.lease.0) == 1;
        let mut unused = Vec::from_iter(self.entries.values().filter(is_unused));
        unused.sort_unstable_by_key(|entry| entry.last_used);
        unused.into_iter().map(|entry| entry.lease.clone()).collect()
    }

    fn exceeds(&self, limit: u64) -> bool {
        self.bytes > limit || self.entries.len() > MAX_ENTRIES
    }
}

pub struct Cache {
    folder: PathBuf,
    limit: u64,
    chores: Chores,
    index: Mutex<Index>,
    /// Starts that want the same missing entry take turns: the first makes it, and if it fails the next tries.
    turns: WhileHeld<String, tokio::sync::Mutex<()>>,
    /// The latest keys that were over a limit, and why. Finding that out again could take minutes.
    refusals: Mutex<VecDeque<(String, String)>>,
}

impl Cache {
    /// Takes over the whole entries of this boot in `root`, and starts to remove all else.
    pub fn open(root: &Path, limit: u64, chores: Chores) -> io::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let boot = boot.map_or_else(|_| Uuid::new_v4().to_string(), |boot| boot.trim().into());
        for stale in names_in(root)?.into_iter().filter(|name| *name != boot) {
            chores.remove(root.join(stale));
        }
        let folder = root.join(boot);
        ensure_folder(&folder, PASSAGE)?;
        let mut index = Index::default();
        for unfinished in names_in(&folder)?.into_iter().filter(|name| index.add(name).is_none()) {
            chores.remove(folder.join(unfinished));
        }
        let (turns, refusals) = Default::default();
        Ok(Self { folder, limit, chores, index: index.into(), turns, refusals })
    }

    /// How many bytes the cache keeps, and so the most that one entry may have.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The file, or the folder of an unpacked archive.
    pub fn content(&self, lease: &Lease) -> PathBuf {
        self.folder.join(lease.entry()).join(CONTENT)
    }

    /// Leases an entry that an adopted container uses.
    pub fn lease_again(&self, entry: &str) -> Option<Lease> {
        Some(self.index.lock().entries.get(entry)?.lease.clone())
    }

    /// Leases an entry. If it is missing, `content` is awaited, checked against the hash and stored.
    pub async fn lease(
        &self,
        wanted: Wanted<'_>,
        content: impl Future<Output = anyhow::Result<Content>>,
    ) -> anyhow::Result<Lease> {
        self.obtain(wanted, content, true).await
    }

    /// As [`Cache::lease`], where the hash names one version of a file rather than its content.
    pub async fn lease_unchecked(
        &self,
        wanted: Wanted<'_>,
        content: impl Future<Output = anyhow::Result<Content>>,
    ) -> anyhow::Result<Lease> {
        self.obtain(wanted, content, false).await
    }

    async fn obtain(
        &self,
        wanted: Wanted<'_>,
        content: impl Future<Output = anyhow::Result<Content>>,
        is_checked: bool,
    ) -> anyhow::Result<Lease> {
        let (key, Wanted { account, hash, format, .. }) = (wanted.key()?, wanted);
        if let Some(lease) = self.find(&key, format) {
            return Ok(lease);
        }
        let _turn = self.turns.get_or_make(&key, Default::default).lock_owned().await;
        if let Some(lease) = self.find(&key, format) {
            return Ok(lease);
        }
        if let Some((_, cause)) = self.refusals.lock().iter().find(|(refused, _)| *refused == key) {
            bail!("{cause}");
        }
        let content = content.await?;
        let (draft, hash, limit) = (Draft(self.aside()), is_checked.then(|| hash.to_owned()), self.limit);
        let filled = self.chores.spawn(move || draft.fill(content, hash.as_deref(), format, limit)).await?;
        let (draft, bytes) = filled.inspect_err(|error| self.remember_if_lasting(&key, error))?;
        self.publish(&draft, &key, bytes, account)
    }

    fn remember_if_lasting(&self, key: &str, error: &anyhow::Error) {
        if error.is::<OverLimit>() {
            let mut refusals = self.refusals.lock();
            refusals.push_front((key.into(), format!("{error:#}")));
            refusals.truncate(MOST_REFUSALS);
        }
    }

    /// Makes an entry whose content is a link to `file`. The caller vouches for the hash.
    pub fn link(&self, wanted: Wanted<'_>, file: &Path) -> anyhow::Result<()> {
        let draft = Draft(self.aside());
        let (content, sealed) = (draft.0.join(CONTENT), TimeSpec::from(SEALED_AT));
        ensure_folder(&draft.0, PRIVATE)?;
        std::os::unix::fs::symlink(file, &content)?;
        utimensat(AT_FDCWD, &content, &sealed, &sealed, UtimensatFlags::NoFollowSymlink)?;
        self.publish(&draft, &wanted.key()?, 0, wanted.account).map(drop)
    }

    fn publish(&self, draft: &Draft, key: &str, bytes: u64, account: &Account) -> anyhow::Result<Lease> {
        let name = format!("{key}{bytes}.{:08x}", Uuid::new_v4().as_fields().0);
        account.give(&draft.0)?;
        fs::rename(&draft.0, self.folder.join(&name)).map_err(failed_to("publish", &draft.0))?;
        let lease = self.index.lock().add(&name).context("the entry's name is malformed")?;
        self.trim();
        Ok(lease)
    }

    /// Evicts entries until the cache is within its bounds, or all that is left is in use.
    pub fn trim(&self) {
        self.trim_to(self.limit);
    }

    /// As [`Cache::trim`], with another bound on its bytes.
    pub fn trim_to(&self, limit: u64) {
        let mut index = self.index.lock();
        if index.exceeds(limit) {
            let mut unused = index.unused(u64::MAX).into_iter();
            while index.exceeds(limit)
                && let Some(stalest) = unused.next()
            {
                self.evict(&mut index, &stalest);
            }
        }
    }

    /// Evicts all but the latest small entries. For the end of an application, which leaves some.
    pub fn trim_small(&self) {
        let mut index = self.index.lock();
        for stale in index.unused(SMALL_BYTES).iter().rev().skip(MOST_SMALL_ENTRIES) {
            self.evict(&mut index, stale);
        }
    }

    fn evict(&self, index: &mut Index, evicted: &Lease) {
        let bytes = index.entries.remove(evicted.entry()).map_or(0, |entry| entry.bytes);
        index.bytes = index.bytes.saturating_sub(bytes);
        // Renamed first, so that a crash never leaves half an entry under an entry's name.
        let aside = self.aside();
        if fs::rename(self.folder.join(evicted.entry()), &aside).is_ok() {
            self.chores.remove(aside);
        }
    }

    /// A damaged entry is passed over, and so ages until it is evicted.
    fn find(&self, key: &str, format: ArchiveFormat) -> Option<Lease> {
        let is_intact = |lease: &Lease| {
            let found = self.content(lease).symlink_metadata();
            found.is_ok_and(|found| match format {
                ArchiveFormat::None => found.modified().ok() == Some(SystemTime::UNIX_EPOCH + SEALED_AT),
                _ => found.is_dir(),
            })
        };
        let Index { entries, uses, .. } = &mut *self.index.lock();
        let mut copies = entries.range_mut(key.to_owned()..).take_while(|(name, _)| name.starts_with(key));
        let (_, entry) = copies.find(|(_, entry)| is_intact(&entry.lease))?;
        *uses += 1;
        entry.last_used = *uses;
        Some(entry.lease.clone())
    }

    /// A fresh path that is no entry's.
    fn aside(&self) -> PathBuf {
        self.folder.join(Uuid::new_v4().to_string())
    }
}

/// A refusal that the same content would meet again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OverLimit(pub String);

/// The refusal of a file or archive that exceeds the whole cache.
pub fn too_large(limit: u64) -> OverLimit {
    let limit = format_mib(limit >> 20);
    OverLimit(format!("it is larger than the node's cache, {limit}; raise the node's `cache_size`"))
}

/// The folder of an entry in the making. Dropping it removes whatever has not been renamed into place.
struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}

impl Draft {
    /// Returns the draft with its size.
    fn fill(
        self,
        content: Content,
        hash: Option<&str>,
        format: ArchiveFormat,
        limit: u64,
    ) -> anyhow::Result<(Self, u64)> {
        ensure_folder(&self.0, PRIVATE)?;
        let target = self.0.join(CONTENT);
        let stored = if format == ArchiveFormat::None { target.clone() } else { self.0.join("archive") };
        let mut bytes = store(content, &stored, hash, limit)?;
        if format != ArchiveFormat::None {
            bytes =
                archive::unpack(File::open(&stored)?, format, &target, limit).context("cannot unpack it")?;
            fs::remove_file(&stored)?;
        }
        Ok((self, bytes))
    }
}

fn store(mut content: Content, path: &Path, hash: Option<&str>, limit: u64) -> anyhow::Result<u64> {
    let mut file = File::create_new(path).map_err(failed_to("create", path))?;
    let (mut hasher, mut buffer, mut bytes) = (ContentHasher::default(), vec![0; 64 << 10], 0);
    while let count @ 1.. = content.read(&mut buffer)? {
        bytes += count as u64;
        ensure!(bytes <= limit, too_large(limit));
        hasher.update(&buffer[..count]);
        file.write_all(&buffer[..count]).map_err(failed_to("write", path))?;
    }
    ensure!(
        hash.is_none_or(|hash| hasher.finish() == hash),
        "it changed, or was damaged, on its way to the node; submit it again"
    );
    file.set_modified(SystemTime::UNIX_EPOCH + SEALED_AT)?;
    set_mode(path, READ_ONLY)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use ryarn_proto::hash::hash_reader;

    use super::*;

    struct Fixture {
        root: tempfile::TempDir,
        cache: Cache,
        fetches: AtomicUsize,
    }

    impl Fixture {
        fn new(limit: u64) -> Self {
            let root = tempfile::tempdir().unwrap();
            let cache = Cache::open(root.path(), limit, Chores::default()).unwrap();
            Self { root, cache, fetches: AtomicUsize::new(0) }
        }

        async fn lease_as(&self, user: &str, text: &str, served: &'static str) -> anyhow::Result<Lease> {
            let hash = hash_reader(text.as_bytes()).unwrap();
            let wanted = Wanted { user, account: &Arc::default(), hash: &hash, format: ArchiveFormat::None };
            let content = async {
                self.fetches.fetch_add(1, Ordering::Relaxed);
                Ok(Box::new(served.as_bytes()) as Content)
            };
            self.cache.lease(wanted, content).await
        }

        async fn lease(&self, text: &'static str) -> Lease {
            self.lease_as("ann", text, text).await.unwrap()
        }

        async fn on_disk(&self) -> Vec<String> {
            self.cache.chores.finished().await;
            let read = |name: String| fs::read_to_string(self.cache.folder.join(name).join(CONTENT)).unwrap();
            let mut texts = Vec::from_iter(names_in(&self.cache.folder).unwrap().into_iter().map(read));
            texts.sort();
            texts
        }
    }

    #[tokio::test]
    async fn one_users_starts_share_a_fetch_and_another_user_gets_nothing_from_it() {
        let fixture = Fixture::new(100);
        let (first, second) = tokio::join!(fixture.lease("abc"), fixture.lease("abc"));
        assert_eq!((first.entry(), fixture.fetches.load(Ordering::Relaxed)), (second.entry(), 1));
        assert!(fixture.lease_as("bob", "abc", "").await.is_err());
    }

    #[tokio::test]
    async fn bad_content_is_not_kept_and_the_next_start_tries_again() {
        let fixture = Fixture::new(5);
        let (damaged, whole) =
            tokio::join!(fixture.lease_as("ann", "abc", "ab"), fixture.lease_as("ann", "abc", "abc"));
        assert!(damaged.is_err() && whole.is_ok());
        assert_eq!(fixture.on_disk().await, ["abc"]);
    }

    #[tokio::test]
    async fn what_is_too_large_is_fetched_only_once() {
        let fixture = Fixture::new(5);
        for _ in 0..2 {
            let too_large = fixture.lease_as("ann", "abcdef", "abcdef").await.err().unwrap();
            assert!(too_large.to_string().contains("cache_size"));
        }
        assert_eq!((fixture.fetches.load(Ordering::Relaxed), fixture.on_disk().await.len()), (1, 0));
    }

    #[tokio::test]
    async fn the_stalest_entry_that_is_not_in_use_is_evicted() {
        let fixture = Fixture::new(3);
        let held = fixture.lease("a").await;
        for text in ["b", "c", "b", "d"] {
            fixture.lease(text).await;
        }
        assert_eq!(fixture.on_disk().await, ["a", "b", "d"]);
        let _also_held = fixture.lease("eee").await;
        assert_eq!(fixture.on_disk().await, ["a", "eee"]);
        drop(held);
        fixture.cache.trim();
        assert_eq!(fixture.on_disk().await, ["eee"]);
    }

    #[tokio::test]
    async fn a_linked_file_is_not_fetched_and_outlives_its_entry() {
        let fixture = Fixture::new(100);
        let (file, hash) = (fixture.root.path().join("file"), hash_reader(&b"abc"[..]).unwrap());
        fs::write(&file, "abc").unwrap();
        let wanted =
            Wanted { user: "ann", account: &Arc::default(), hash: &hash, format: ArchiveFormat::None };
        fixture.cache.link(wanted, &file).unwrap();
        fixture.lease("abc").await;
        assert_eq!(
            (fixture.on_disk().await, fixture.fetches.load(Ordering::Relaxed)),
            (vec!["abc".into()], 0)
        );
        fixture.lease("d").await;
        fixture.cache.trim_to(0);
        assert!(fixture.on_disk().await.is_empty() && file.exists());
    }

    #[tokio::test]
    async fn a_file_that_was_written_to_is_fetched_again() {
        let fixture = Fixture::new(100);
        let damaged = fixture.cache.content(&fixture.lease("abc").await);
        set_mode(&damaged, 0o700).unwrap();
        fs::write(damaged, "xyz").unwrap();
        assert_eq!(fs::read_to_string(fixture.cache.content(&fixture.lease("abc").await)).unwrap(), "abc");
    }

    #[tokio::test]
    async fn a_restart_keeps_whole_entries_of_this_boot_and_nothing_else() {
        let mut fixture = Fixture::new(100);
        let lease = fixture.lease("abc").await;
        let other_boot = fixture.root.path().join("other");
        for leftover in [&fixture.cache.aside(), &other_boot] {
            fs::create_dir(leftover).unwrap();
        }
        fixture.cache = Cache::open(fixture.root.path(), 100, Chores::default()).unwrap();

        assert_eq!(fixture.on_disk().await, ["abc"]);
        assert!(fixture.cache.lease_again(lease.entry()).is_some() && !other_boot.exists());
        assert!(fixture.lease_as("ann", "abc", "not fetched").await.is_ok());
    }
}
