//! A place in some store, and what can be done there.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::local::Local;
use crate::store::Store;
use crate::{Block, Kind, Reader, Status, Version, Writer, invalid, s3};

/// A file or a folder, which need not exist. Every call blocks, and its error names the location.
#[derive(Clone)]
pub struct Location {
    origin: Arc<Origin>,
    /// Absolute, within the store.
    path: PathBuf,
}

/// What all locations that come from one written URL share.
struct Origin {
    store: Arc<dyn Store>,
    /// Such as `s3a://bucket` or `hdfs://`. Empty for a local path.
    prefix: String,
    /// How the user wrote the folder `base`.
    written_base: PathBuf,
    base: PathBuf,
}

impl Location {
    /// The user wrote `path` as `written_prefix` and `written_path`.
    pub(crate) fn new(
        store: Arc<dyn Store>,
        prefix: String,
        path: PathBuf,
        written_prefix: &OsStr,
        written_path: &Path,
    ) -> Self {
        let (mut base, mut written) = (path.clone(), written_path.to_owned());
        while let Some(Component::Normal(_)) = written.components().next_back() {
            base.pop();
            written.pop();
        }
        let written_base = OsString::from_iter([written_prefix, written.as_os_str()]).into();
        Self { origin: Arc::new(Origin { store, prefix, written_base, base }), path }
    }

    /// A path on this machine, which is never taken for a URL.
    pub fn local(path: impl AsRef<Path>) -> io::Result<Self> {
        let absolute = std::path::absolute(&path)?.components().collect();
        Ok(Self::new(
            Arc::new(Local { root: "/".into() }),
            String::new(),
            absolute,
            "".as_ref(),
            path.as_ref(),
        ))
    }

    /// The full form, which [`Storage::locate`](crate::Storage::locate) reads back in any container of the
    /// job: an absolute path for a local file, and otherwise a URL.
    pub fn url(&self) -> PathBuf {
        OsString::from_iter([self.origin.prefix.as_ref(), self.path.as_os_str()]).into()
    }

    /// [`Self::url`], for a field of a protocol's message.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.url().into_os_string().into_vec()
    }

    /// In the form in which the user wrote the location that this one was reached from.
    pub fn as_written(&self) -> PathBuf {
        let Origin { written_base, base, .. } = &*self.origin;
        match self.path.strip_prefix(base) {
            Ok(rest) if rest.as_os_str().is_empty() && !written_base.as_os_str().is_empty() => {
                written_base.clone()
            }
            Ok(rest) if !rest.as_os_str().is_empty() => written_base.join(rest),
            _ => self.url(),
        }
    }

    /// The path within its store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where it is on this machine, unless it is on S3 or a real HDFS.
    pub fn local_path(&self) -> Option<PathBuf> {
        self.origin.store.local_path(self)
    }

    /// Whether it is on S3, where folders are only prefixes, and a rename copies.
    pub fn is_on_s3(&self) -> bool {
        self.bucket().is_some()
    }

    pub(crate) fn bucket(&self) -> Option<&s3::Client> {
        self.origin.store.bucket()
    }

    /// The last part of the path. Empty for a root.
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The folder that it is in, unless it is a root.
    pub fn parent(&self) -> Option<Self> {
        self.path.parent().map(|path| Self { origin: self.origin.clone(), path: path.into() })
    }

    /// What lies below this folder. `..` goes no higher than the store's root.
    pub fn join(&self, names: impl AsRef<Path>) -> Self {
        let mut path = self.path.clone();
        for component in names.as_ref().components() {
            match component {
                Component::Normal(name) => path.push(name),
                // A local `..` follows links.
                Component::ParentDir if self.origin.prefix.is_empty() => path.push(".."),
                Component::ParentDir => drop(path.pop()),
                _ => {}
            }
        }
        Self { origin: self.origin.clone(), path }
    }

    fn attempt<T>(&self, action: &str, call: impl FnOnce(&dyn Store) -> io::Result<T>) -> io::Result<T> {
        call(&*self.origin.store).map_err(|cause| crate::failed_to(action, &self.url())(cause))
    }

    /// What is here, or an error of the kind `NotFound`.
    pub fn status(&self) -> io::Result<Status> {
        self.attempt("read", |store| store.status(self))
    }

    /// What is here, if anything.
    pub fn find(&self) -> io::Result<Option<Status>> {
        match self.status() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            status => status.map(Some),
        }
    }

    /// All that is directly in this folder, in name order.
    pub fn list(&self) -> io::Result<Vec<Status>> {
        self.list_where(&|_| true)
    }

    pub(crate) fn list_where(&self, keep: &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>> {
        let mut found = self.attempt("list", |store| store.list(self, keep))?;
        found.sort_by(|a, b| a.location.path.as_os_str().cmp(b.location.path.as_os_str()));
        Ok(found)
    }

    /// Reads the file from `offset` to its end.
    pub fn open(&self, offset: u64) -> io::Result<Reader> {
        let status = self.status()?;
        if status.kind == Kind::Folder {
            return self.attempt("read", |_| Err(ErrorKind::IsADirectory.into()));
        }
        self.open_version(status.version, offset..u64::MAX)
    }

    /// Reads a known version of the file from `wanted.start`. A remote file is fetched in the background up
    /// to `wanted.end`, and beyond that as it is read; this call does not wait, so its errors come with a read.
    pub fn open_version(&self, version: Version, wanted: Range<u64>) -> io::Result<Reader> {
        self.attempt("open", |store| store.open(self, version, wanted))
    }

    /// The whole of a small file.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let (mut reader, mut content) = (self.open(0)?, Vec::new());
        self.attempt("read", |_| reader.read_to_end(&mut content)).map(|_| content)
    }

    /// Starts a file where there is none, in a folder that exists.
    pub fn create(&self) -> io::Result<Writer> {
        self.attempt("create", |store| store.create(self))
    }

    /// Starts a file that takes the place of this one, whole, when it is finished. Only S3 can do that.
    pub fn replace(&self) -> io::Result<Writer> {
        self.attempt("replace", |store| store.replace(self))
    }

    /// Like [`Self::create`], for a file that a commit may later make into `target`. On S3 the content goes
    /// straight there, unseen, and this file is its [receipt](crate::PendingOutput::receipt).
    pub fn create_staged(&self, target: &Self) -> io::Result<Writer> {
        s3::create_staged(self, target).unwrap_or_else(|| self.create())
    }

    /// Makes a folder where nothing is, in a folder that exists.
    pub fn make_folder(&self) -> io::Result<()> {
        self.attempt("create", |store| store.make_folder(self, false))
    }

    /// Makes this folder and those above it, as far as they are missing.
    pub fn make_folders(&self) -> io::Result<()> {
        self.attempt("create", |store| store.make_folder(self, true))
    }

    /// Moves a file or a folder within its store, to where nothing is. On S3 this copies, and is not atomic.
    pub fn rename(&self, to: &Self) -> io::Result<()> {
        let are_local = self.local_path().is_some() && to.local_path().is_some();
        self.attempt("move", |store| match are_local || Arc::ptr_eq(&self.origin.store, &to.origin.store) {
            true => store.rename(self, to),
            false => Err(io::Error::new(ErrorKind::CrossesDevices, format!("{to} is in another store"))),
        })
    }

    /// Removes a file, or an empty folder.
    pub fn remove(&self) -> io::Result<()> {
        self.remove_below_root(false)
    }

    /// Removes a file, or a folder with all that is in it.
    pub fn remove_all(&self) -> io::Result<()> {
        self.remove_below_root(true)
    }

    fn remove_below_root(&self, with_content: bool) -> io::Result<()> {
        self.attempt("remove", |store| match self.path.parent() {
            Some(_) => store.remove(self, with_content),
            None => Err(invalid("it is the root; name what is in it".into())),
        })
    }

    /// Sets the permission bits. S3 has none, so there this does nothing.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.attempt("set the mode of", |store| store.set_mode(self, mode))
    }

    /// Sets the time of the last change. On S3 this does nothing.
    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.attempt("set the time of", |store| store.set_modified(self, time))
    }

    /// Sets the owner, the group or both, by name. On S3 this does nothing.
    pub fn set_owner(&self, user: Option<&str>, group: Option<&str>) -> io::Result<()> {
        self.attempt("set the owner of", |store| store.set_owner(self, user, group))
    }

    /// Sets how many copies of the file HDFS keeps. Elsewhere this does nothing.
    pub fn set_replication(&self, copies: u32) -> io::Result<()> {
        self.attempt("set the replication of", |store| store.set_replication(self, copies))
    }

    /// Writes on at the end of a file.
    pub fn append(&self) -> io::Result<Writer> {
        self.attempt("append to", |store| store.append(self))
    }

    /// If the store itself keeps what is removed, as a NameNode may, moves this there and says where.
    pub fn move_to_trash(&self) -> io::Result<Option<Self>> {
        let kept = self.attempt("move to the trash", |store| store.move_to_trash(self))?;
        Ok(kept.map(|path| Self { origin: self.origin.clone(), path }))
    }

    /// Where the file's blocks are. Only HDFS has any.
    pub fn blocks(&self) -> io::Result<Vec<Block>> {
        self.attempt("find the blocks of", |store| store.blocks(self))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.origin.prefix, self.path.display())
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.url().fmt(formatter)
    }
}
