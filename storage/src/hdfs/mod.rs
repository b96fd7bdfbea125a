//! One HDFS, with simple authentication.

mod blocks;
mod writer;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryFutureExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileReader;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::sync::OnceCell;

use crate::remote::{Allowance, ReadAhead, failure, runtime, wait};
use crate::site::Keys;
use crate::status::Ownership;
use crate::store::{Store, changed};
use crate::{Block, Kind, Location, Reader, Status, Storage, Version, Writer, invalid};
use blocks::Locator;
use writer::OpenFile;

const DEFAULT_PORT: u16 = 8020;
/// Keeps the libraries from reading a site of their own choice.
const NO_FOLDER: &str = "/dev/null";
const KERBEROS: &str =
    "this HDFS uses Kerberos, which ryarn does not support; copy the data to other storage";

#[derive(Clone)]
pub(crate) struct Hdfs {
    client: Client,
    locator: Arc<Locator>,
    allowance: Allowance,
}

impl Hdfs {
    /// `authority` is a name service, or a NameNode's address. Also gives the settings that were used.
    pub fn new(storage: &Storage, authority: &str, allowance: Allowance) -> io::Result<(Self, Keys)> {
        if storage
            .setting("hadoop.security.authentication")?
            .is_some_and(|method| !method.eq_ignore_ascii_case("simple"))
        {
            return Err(io::Error::new(ErrorKind::Unsupported, KERBEROS));
        }
        let used = storage.settings_below(&["dfs.", "ipc.client.", "fs.permissions."])?;
        let mut keys = used.clone();
        let (name, has_port) =
            authority.rsplit_once(':').map_or((authority, false), |(name, _)| (name, true));
        let (address, namenodes) = match keys.get_mut(&format!("dfs.ha.namenodes.{name}")) {
            Some(ids) => {
                ids.retain(|letter| !letter.is_whitespace());
                let address_of = |id| used.get(&format!("dfs.namenode.rpc-address.{name}.{id}")).cloned();
                (name.to_owned(), ids.split(',').filter_map(address_of).collect())
            }
            None => {
                // The library's default suits a failover, and would keep a mistyped address waiting for minutes.
                keys.entry("dfs.client.failover.max.attempts".into()).or_insert("1".into());
                let address = match used.get(&format!("dfs.namenode.rpc-address.{name}")) {
                    Some(address) => address.clone(),
                    None if has_port => authority.into(),
                    None => format!("{authority}:{DEFAULT_PORT}"),
                };
                (address.clone(), vec![address])
            }
        };
        let builder = ClientBuilder::new().with_url(format!("hdfs://{address}")).with_user(storage.user());
        let builder = builder.with_config_dir(NO_FOLDER).with_config(keys.clone());
        let client = builder.with_io_runtime(runtime()?.clone()).build().map_err(explain)?;
        let locator = Arc::new(Locator::new(namenodes, storage.user(), keys)?);
        Ok((Self { client, locator, allowance }, used))
    }

    /// The library fails over by itself, but does not repeat a change whose answer was lost.
    async fn call<T, F: Future<Output = hdfs_native::Result<T>>>(
        &self,
        call: impl FnMut(bool) -> F,
    ) -> io::Result<T> {
        let may_pass = |error: &HdfsError| match error {
            HdfsError::IOError(_) => true,
            HdfsError::RPCError(class, _) => {
                class.ends_with(".RetriableException") || class.ends_with(".StandbyException")
            }
            _ => false,
        };
        self.allowance.retry(may_pass, call).await.map_err(explain)
    }

    /// Blocks never change, so this stays the version that it was checked to be.
    async fn open_checked(&self, path: &str, version: Version) -> io::Result<FileReader> {
        let file = self.call(|_| self.client.read(path)).await?;
        let now = version_of(&self.call(|_| self.client.get_file_info(path)).await?);
        if now == version && file.file_length() as u64 >= version.length { Ok(file) } else { Err(changed()) }
    }
}

fn path(at: &Location) -> io::Result<&str> {
    at.path().to_str().ok_or_else(|| invalid("a path on HDFS must be UTF-8".into()))
}

fn version_of(file: &FileStatus) -> Version {
    Version { length: file.length as u64, stamp: file.modification_time as i64 }
}

fn status(location: Location, file: FileStatus) -> Status {
    Status {
        location,
        kind: if file.isdir { Kind::Folder } else { Kind::File },
        version: version_of(&file),
        modified: SystemTime::UNIX_EPOCH + Duration::from_millis(file.modification_time),
        mode: u32::from(file.permission) & 0o1777,
        replication: file.replication.unwrap_or_default(),
        block_size: file.blocksize.filter(|&size| size > 0),
        ownership: Ownership::Names { user: file.owner, group: file.group },
        identity: None,
    }
}

/// Leaves out Java's stack trace.
fn explain(error: HdfsError) -> io::Error {
    let (kind, text) = match error {
        error if error.to_string().contains("SIMPLE authentication is not enabled") => {
            (ErrorKind::Unsupported, KERBEROS.into())
        }
        HdfsError::FileNotFound(_) => (ErrorKind::NotFound, "no such file or folder".into()),
        HdfsError::AlreadyExists(text) => (ErrorKind::AlreadyExists, text),
        HdfsError::PermissionDenied(text) if text.contains("is not a directory") => {
            (ErrorKind::NotADirectory, text)
        }
        HdfsError::PermissionDenied(text) => (ErrorKind::PermissionDenied, text),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => match class
            .rsplit('.')
            .next()
        {
            Some("PathIsNotEmptyDirectoryException") => (ErrorKind::DirectoryNotEmpty, text),
            Some("ParentNotDirectoryException") => (ErrorKind::NotADirectory, text),
            Some("DSQuotaExceededException" | "NSQuotaExceededException") => (ErrorKind::QuotaExceeded, text),
            _ => (ErrorKind::Other, text),
        },
        HdfsError::IOError(cause) => (ErrorKind::Other, format!("HDFS does not answer: {cause}")),
        HdfsError::UnsupportedFeature(text) if text.contains("encryption zone") => {
            (ErrorKind::Unsupported, "it is in an encryption zone, which ryarn does not support".into())
        }
        error => (ErrorKind::Other, error.to_string()),
    };
    failure(kind, text.lines().next().unwrap_or_default().chars().take(500).collect::<String>())
}

impl Store for Hdfs {
    fn status(&self, at: &Location) -> io::Result<Status> {
        let path = path(at)?;
        Ok(status(at.clone(), wait(self.call(|_| self.client.get_file_info(path)))?))
    }

    fn list(&self, folder: &Location, keep: &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>> {
        let path = path(folder)?;
        let files = wait(self.call(|_| self.client.list_status(path, false)))?;
        if files.first().is_some_and(|file| file.path == path) {
            return Err(ErrorKind::NotADirectory.into());
        }
        let describe = |file: FileStatus| {
            let name = file.path.rsplit('/').next().filter(|name| keep(name.as_ref()))?;
            Some(status(folder.join(name), file))
        };
        Ok(files.into_iter().filter_map(describe).collect())
    }

    fn open(&self, file: &Location, version: Version, wanted: Range<u64>) -> io::Result<Reader> {
        let shared = Arc::new((self.clone(), path(file)?.to_owned(), OnceCell::new()));
        let request = move |range: Range<u64>| {
            let shared = shared.clone();
            let content = async move {
                let (hdfs, path, file) = &*shared;
                let file = file.get_or_try_init(|| hdfs.open_checked(path, version)).await?;
                let content =
                    file.read_range_stream(range.start as usize, (range.end - range.start) as usize);
                Ok(content.map_err(explain))
            };
            content.try_flatten_stream().boxed()
        };
        Ok(Box::new(ReadAhead::start(request, version.length, wanted, self.allowance)?))
    }

    fn create(&self, file: &Location) -> io::Result<Writer> {
        Ok(Box::new(OpenFile::create(self, path(file)?)?))
    }

    fn make_folder(&self, at: &Location, with_parents: bool) -> io::Result<()> {
        if !with_parents && self.status(at).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let path = path(at)?;
        wait(self.call(|_| self.client.mkdirs(path, 0o777, with_parents)))
    }

    fn rename(&self, from: &Location, to: &Location) -> io::Result<()> {
        let (from, to) = (path(from)?, path(to)?);
        let rename = |is_repeat| async move {
            match self.client.rename(from, to, false).await {
                Err(HdfsError::FileNotFound(_)) if is_repeat => self.client.get_file_info(to).await.map(drop),
                renamed => renamed,
            }
        };
        wait(self.call(rename))
    }

    fn remove(&self, at: &Location, with_content: bool) -> io::Result<()> {
        let path = path(at)?;
        let delete = |is_repeat| async move {
            match self.client.delete(path, with_content).await? || is_repeat {
                true => Ok(()),
                false => Err(HdfsError::FileNotFound(path.into())),
            }
        };
        wait(self.call(delete))
    }

    fn set_mode(&self, at: &Location, mode: u32) -> io::Result<()> {
        let path = path(at)?;
        wait(self.call(|_| self.client.set_permission(path, mode)))
    }

    fn set_modified(&self, at: &Location, time: SystemTime) -> io::Result<()> {
        let (path, time) = (path(at)?, time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        // The NameNode reads an access time of -1 as no change.
        wait(self.call(|_| self.client.set_times(path, time.as_millis() as u64, u64::MAX)))
    }

    fn set_owner(&self, at: &Location, user: Option<&str>, group: Option<&str>) -> io::Result<()> {
        let path = path(at)?;
        wait(self.call(|_| self.client.set_owner(path, user, group)))
    }

    fn set_replication(&self, file: &Location, copies: u32) -> io::Result<()> {
        let path = path(file)?;
        wait(self.call(|_| self.client.set_replication(path, copies))).map(drop)
    }

    fn append(&self, file: &Location) -> io::Result<Writer> {
        Ok(Box::new(OpenFile::append(self, path(file)?)?))
    }

    fn move_to_trash(&self, at: &Location) -> io::Result<Option<PathBuf>> {
        let path = path(at)?;
        wait(async {
            match self.client.trash(path).await {
                Err(HdfsError::TrashNotEnabled) => Ok(None),
                kept => Ok(kept.map_err(explain)?.map(PathBuf::from)),
            }
        })
    }

    fn blocks(&self, file: &Location) -> io::Result<Vec<Block>> {
        wait(self.locator.blocks(path(file)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kerberos_is_refused_by_name() {
        let storage =
            Storage::new([("hadoop.security.authentication".into(), "Kerberos".into())].into(), Keys::new());
        assert!(storage.locate("hdfs://127.0.0.1:1/a").unwrap_err().to_string().contains("Kerberos"));
        let answer = "SIMPLE authentication is not enabled.  Available:[TOKEN, KERBEROS]";
        assert!(
            explain(HdfsError::FatalRPCError(String::new(), answer.into())).to_string().contains("Kerberos")
        );
    }
}
