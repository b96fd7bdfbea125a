//! This machine's files.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, PosixFadviseAdvice, posix_fadvise};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Group, User, chown};

use crate::direct_file::DirectFile;
use crate::status::Ownership;
use crate::store::{Store, changed};
use crate::{Kind, Location, Reader, Sink, Source, Status, Version, Writer, invalid};

pub(crate) struct Local {
    /// `/`, or the folder that `fs.defaultFS` names.
    pub root: PathBuf,
}

impl Local {
    fn path(&self, at: &Location) -> PathBuf {
        self.root.components().chain(at.path().components().skip(1)).collect()
    }
}

impl Store for Local {
    fn local_path(&self, at: &Location) -> Option<PathBuf> {
        Some(self.path(at))
    }

    fn status(&self, at: &Location) -> io::Result<Status> {
        let path = self.path(at);
        let metadata = fs::metadata(&path).or_else(|error| fs::symlink_metadata(&path).map_err(|_| error))?;
        Ok(Status {
            location: at.clone(),
            kind: match metadata.file_type() {
                kind if kind.is_file() => Kind::File,
                kind if kind.is_dir() => Kind::Folder,
                _ => Kind::Other,
            },
            version: version_of(&metadata),
            modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
            mode: metadata.mode() & 0o7777,
            replication: 1,
            block_size: None,
            ownership: Ownership::Ids { user: metadata.uid(), group: metadata.gid() },
            identity: Some((metadata.dev(), metadata.ino())),
        })
    }

    fn list(&self, folder: &Location, keep: &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.path(folder))? {
            let name = entry?.file_name();
            match keep(&name).then(|| self.status(&folder.join(name))) {
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => {}
                status => found.extend(status.transpose()?),
            }
        }
        Ok(found)
    }

    fn open(&self, file: &Location, version: Version, wanted: Range<u64>) -> io::Result<Reader> {
        let mut file = File::open(self.path(file))?;
        if wanted.start > 0 {
            file.seek(SeekFrom::Start(wanted.start))?;
        }
        Ok(Box::new(OpenFile { file, version }))
    }

    fn create(&self, file: &Location) -> io::Result<Writer> {
        Ok(Box::new(DirectFile::new(File::create_new(self.path(file))?)))
    }

    fn make_folder(&self, at: &Location, with_parents: bool) -> io::Result<()> {
        fs::DirBuilder::new().recursive(with_parents).create(self.path(at))
    }

    fn rename(&self, from: &Location, to: &Location) -> io::Result<()> {
        let to = to.local_path().ok_or(Errno::EXDEV)?;
        // NFS lacks `RENAME_NOREPLACE`.
        if fs::symlink_metadata(&to).is_ok() {
            return fs::symlink_metadata(self.path(from)).and(Err(Errno::EEXIST.into()));
        }
        fs::rename(self.path(from), to)
    }

    fn remove(&self, at: &Location, with_content: bool) -> io::Result<()> {
        let path = self.path(at);
        match (fs::symlink_metadata(&path)?.is_dir(), with_content) {
            (false, _) => fs::remove_file(path),
            (true, false) => fs::remove_dir(path),
            (true, true) => fs::remove_dir_all(path),
        }
    }

    fn set_mode(&self, at: &Location, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.path(at), Permissions::from_mode(mode))
    }

    fn set_modified(&self, at: &Location, time: SystemTime) -> io::Result<()> {
        let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into();
        Ok(utimensat(AT_FDCWD, &self.path(at), &TimeSpec::UTIME_OMIT, &time, UtimensatFlags::FollowSymlink)?)
    }

    fn set_owner(&self, at: &Location, user: Option<&str>, group: Option<&str>) -> io::Result<()> {
        let unknown = |kind, name| invalid(format!("this machine has no {kind} {name:?}"));
        let user = user.map(|name| User::from_name(name)?.ok_or_else(|| unknown("user", name)));
        let group = group.map(|name| Group::from_name(name)?.ok_or_else(|| unknown("group", name)));
        let (user, group) =
            (user.transpose()?.map(|user| user.uid), group.transpose()?.map(|group| group.gid));
        Ok(chown(&self.path(at), user, group)?)
    }

    fn append(&self, file: &Location) -> io::Result<Writer> {
        Ok(Box::new(File::options().append(true).open(self.path(file))?))
    }
}

impl Sink for File {
    fn finish(self: Box<Self>) -> io::Result<u64> {
        self.sync_data()?;
        Ok(self.metadata()?.len())
    }
}

fn version_of(metadata: &Metadata) -> Version {
    Version {
        length: if metadata.is_file() { metadata.len() } else { 0 },
        stamp: metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec()),
    }
}

struct OpenFile {
    file: File,
    version: Version,
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Source for OpenFile {
    fn check_unchanged(&self) -> io::Result<()> {
        if version_of(&self.file.metadata()?) == self.version { Ok(()) } else { Err(changed()) }
    }

    fn evict(&self, range: Range<u64>) {
        let (start, length) = (range.start as _, (range.end - range.start) as _);
        let _ = posix_fadvise(&self.file, start, length, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
}
