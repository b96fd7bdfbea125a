//! Finding the files that a launch's URL stands for, on this machine or on HDFS.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ryarn_proto::LaunchFile;
use ryarn_proto::hash::hash_reader;
use ryarn_proto::time::unix_millis;
use ryarn_storage::{Kind, Location, Status, Storage};
use tokio::task::spawn_blocking;

use super::cache::{Content, too_large};
use crate::account::Account;

/// What one folder may hold, itself included. It also ends a circle of links.
const MAX_ENTRIES: usize = 4096;

pub enum Stored {
    Local(PathBuf),
    Remote(Box<Remote>),
}

/// One version of a file on HDFS.
pub struct Remote(Status);

impl Remote {
    /// Names this version without reading it.
    pub fn fingerprint(&self) -> std::io::Result<String> {
        hash_reader(format!("{} {:?}", self.0.location, self.0.version).as_bytes())
    }

    pub async fn open(&self, limit: u64) -> anyhow::Result<Content> {
        let (location, version) = (self.0.location.clone(), self.0.version);
        ensure!(version.length <= limit, too_large(limit));
        Ok(Box::new(spawn_blocking(move || location.open_version(version, 0..version.length)).await??))
    }
}

/// What one launch may read. It connects to nothing until a URL needs it.
pub struct Stores<'a> {
    secret: Option<&'a Vec<u8>>,
    storage: std::sync::OnceLock<Arc<Storage>>,
}

impl<'a> Stores<'a> {
    pub fn new(secret: Option<&'a Vec<u8>>) -> Self {
        Self { secret, storage: Default::default() }
    }

    /// The file at `url`, with its name in the launch, or the files below the folder there, with names below that.
    pub async fn files(
        &self,
        url: &str,
        file: &LaunchFile,
        account: &Arc<Account>,
    ) -> anyhow::Result<Vec<(String, Stored)>> {
        ensure!(
            url.starts_with('/') || url.contains(":/"),
            "{url:?} is relative; give an absolute path or URL"
        );
        // Other stores' settings could spend the daemon's own credentials.
        let is_on_hdfs = url.strip_prefix("hdfs://").is_some_and(|rest| !rest.starts_with('/'));
        let storage = is_on_hdfs.then(|| self.storage()).transpose()?;
        let (url, file, account) = (url.to_owned(), file.clone(), account.clone());
        spawn_blocking(move || match storage {
            Some(storage) => {
                let top = storage.locate(url)?;
                ensure!(top.local_path().is_none(), "name a NameNode or a name service in the URL");
                walk(&top, file)
            }
            None => account.act(|| walk(&Location::local(ryarn_storage::locate(&url)?)?, file))?,
        })
        .await?
    }

    fn storage(&self) -> anyhow::Result<Arc<Storage>> {
        if let Some(storage) = self.storage.get() {
            return Ok(storage.clone());
        }
        let secret =
            self.secret.context("a file on HDFS needs the secret `storage`, which names the user")?;
        let storage = Storage::from_secret(secret).context("cannot read the secret `storage`")?;
        Ok(self.storage.get_or_init(|| storage.into()).clone())
    }
}

/// Some callers know a time only to the second.
fn check_unchanged(status: &Status, modified_at: u64) -> anyhow::Result<()> {
    let found = unix_millis(status.modified);
    ensure!(
        [0, found, found / 1000 * 1000].contains(&modified_at),
        "{} has changed since it was named: its timestamp is {found}, not {modified_at}; submit again",
        status.location
    );
    Ok(())
}

fn walk(top: &Location, file: LaunchFile) -> anyhow::Result<Vec<(String, Stored)>> {
    let top = top.status()?;
    check_unchanged(&top, file.modified_at)?;
    let (mut files, mut unseen, mut count) = (Vec::new(), vec![(file.name, top)], 1);
    while let Some((name, status)) = unseen.pop() {
        if status.kind != Kind::Folder {
            let local = status.location.local_path().map(Stored::Local);
            files.push((name, local.unwrap_or_else(|| Stored::Remote(Remote(status).into()))));
            continue;
        }
        for inner in status.location.list()? {
            count += 1;
            ensure!(
                count <= MAX_ENTRIES,
                "the folder holds over {MAX_ENTRIES} entries; pack it as an archive"
            );
            let own = inner.location.name().to_str().filter(|own| crate::layout::is_plain_name(own));
            let own = own.with_context(|| format!("{:?} has no usable name", inner.location))?;
            unseen.push((format!("{name}/{own}"), inner));
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_file_is_refused_if_its_time_is_not_the_one_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(5_250)).unwrap();
        let place = Location::local(file.path()).unwrap();
        let is_taken =
            |modified_at| walk(&place, LaunchFile { modified_at, ..LaunchFile::default() }).is_ok();
        assert_eq!([0, 5_250, 5_000, 5_251, 4_000].map(is_taken), [true, true, true, false, false]);
    }
}
