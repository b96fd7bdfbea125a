//! What to run a job on.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ryarn_proto::ArchiveFormat;

use crate::Settings;

pub(super) enum Source {
    Files(Vec<OsString>),
    Rows(u64),
}

pub(super) struct SideFile {
    pub path: PathBuf,
    pub archive: ArchiveFormat,
}

/// A job's input, settings and side files.
pub struct Request {
    pub(super) source: Source,
    pub(super) settings: Settings,
    side_files: Vec<(String, PathBuf, bool)>,
}

impl Request {
    fn new(source: Source) -> Self {
        Self { source, settings: Settings::default(), side_files: Vec::new() }
    }

    /// Reads files, folders with their subfolders, and globs.
    pub fn files(inputs: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::new(Source::Files(inputs.into_iter().map(|input| input.as_ref().into()).collect()))
    }

    /// Reads nothing: the mappers get `count` empty records, with offsets from 0, to generate data from.
    pub fn rows(count: u64) -> Self {
        Self::new(Source::Rows(count))
    }

    /// Adds a setting, which takes precedence over the command line's.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.set(key, value);
        self
    }

    /// Sends a file to every task, which finds it with [`Task::side_file`](crate::Task::side_file).
    pub fn side_file(mut self, name: &str, path: impl AsRef<Path>) -> Self {
        self.side_files.push((name.into(), path.as_ref().into(), false));
        self
    }

    /// Like [`Self::side_file`], for a zip, jar, tar or tar.gz file that tasks see unpacked, as a folder.
    /// The client does not unpack it, so tests and the sampling for a total order cannot read it.
    pub fn side_archive(mut self, name: &str, path: impl AsRef<Path>) -> Self {
        self.side_files.push((name.into(), path.as_ref().into(), true));
        self
    }

    pub(super) fn checked_side_files(&self) -> Result<BTreeMap<String, SideFile>> {
        let mut files = BTreeMap::new();
        for (name, path, is_archive) in &self.side_files {
            let path = ryarn_storage::locate(path)?;
            let metadata =
                path.metadata().with_context(|| format!("cannot read the side file {}", path.display()))?;
            ensure!(
                metadata.is_file(),
                "the side file {} is not a file; send a folder as an archive",
                path.display()
            );
            let archive = if *is_archive { archive_format(&path)? } else { ArchiveFormat::None };
            ensure!(
                files.insert(name.clone(), SideFile { path, archive }).is_none(),
                "two side files are called {name:?}"
            );
        }
        Ok(files)
    }
}

fn archive_format(path: &Path) -> Result<ArchiveFormat> {
    let name = path.to_string_lossy().to_lowercase();
    Ok(match name.rsplit('.').next() {
        Some("zip" | "jar") => ArchiveFormat::Zip,
        Some("tar") => ArchiveFormat::Tar,
        _ if name.ends_with(".tgz") || name.ends_with(".tar.gz") => ArchiveFormat::TarGzip,
        _ => bail!("the archive {} must end in .zip, .jar, .tar, .tar.gz or .tgz", path.display()),
    })
}
