//! What to run a job on.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ryarn_client::{Upload, archive_format};
use ryarn_proto::ArchiveFormat;
use ryarn_proto::hash::ContentHasher;
use ryarn_storage::{Kind, Location, Storage, is_secret};
use tempfile::{NamedTempFile, TempPath};

use crate::settings::{JOB_NAME, QUEUE};
use crate::{Job, Settings};

pub(super) enum Source {
    Files(Vec<OsString>),
    Rows(u64),
}

pub(super) struct SideFile {
    pub path: PathBuf,
    pub archive: ArchiveFormat,
    /// Holds `path`, if that is a copy of a remote file.
    _copy: Option<TempPath>,
}

/// A job's input, settings and side files.
///
/// ```
/// use ryarn_mapreduce::*;
///
/// struct Multiples {
///     of: u64,
///     skipped: Counter,
/// }
///
/// impl Mapper for Multiples {
///     type Key<'a> = u64;
///     type Value<'a> = ();
///
///     fn map(&mut self, row: Record, out: &mut impl Emit<Self>) -> Result<()> {
///         if row.offset().is_multiple_of(self.of) {
///             return out.emit(row.offset(), ());
///         }
///         self.skipped.add(1);
///         Ok(())
///     }
/// }
///
/// let job = Job::map("multiples", |task| {
///     Ok(Multiples { of: task.settings().get("of")?.unwrap_or(1), skipped: task.counter("Rows", "Skipped") })
/// });
/// let job = job.map_only(|number, (), out| out.write(Text(number)));
/// let run = job.test_request(Request::rows(10).set("of", 4))?;
/// assert_eq!((&*run.text(), run.counters.get("Rows", "Skipped")), ("0\n4\n8\n", 7));
/// # Ok::<(), Error>(())
/// ```
pub struct Request {
    pub(super) source: Source,
    pub(super) settings: Settings,
    side_files: Vec<(String, PathBuf, bool)>,
}

impl Request {
    fn new(source: Source) -> Self {
        Self { source, settings: Settings::default(), side_files: Vec::new() }
    }

    /// Reads files, folders with their subfolders, and globs, each by path or URL.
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

    /// `settings` are the command line's.
    pub(super) fn storage(&self, settings: &Settings) -> Storage {
        Storage::from_environment(settings.0.iter().chain(&self.settings.0))
    }

    /// Tells this work from other work, without a look at the input, which may be gone. `program` is the hash
    /// of the job's code, and `settings` are the command line's.
    pub(super) fn fingerprint(
        &self,
        job: &Job,
        program: &str,
        mut settings: Settings,
        output: &Location,
        storage: &Storage,
    ) -> Result<String> {
        let mut hasher = ContentHasher::default();
        let mut add = |fact: &[&[u8]]| {
            fact.iter().for_each(|part| {
                [&part.len().to_le_bytes(), *part].iter().for_each(|bytes| hasher.update(bytes))
            })
        };
        add(&[job.name.as_bytes(), program.as_bytes(), &output.to_bytes()]);
        match &self.source {
            Source::Files(inputs) => {
                for input in inputs {
                    add(&[b"input", &storage.locate(input)?.to_bytes()]);
                }
            }
            Source::Rows(count) => add(&[b"rows", &count.to_le_bytes()]),
        }
        settings.0.extend(self.settings.0.clone());
        // These may differ from one try to the next, and do not change the output.
        settings.0.retain(|key, _| !is_secret(key) && ![JOB_NAME, QUEUE].contains(&key.as_str()));
        settings.0.iter().for_each(|(key, value)| add(&[b"setting", key.as_bytes(), value.as_bytes()]));
        for (name, file) in self.checked_side_files(storage)? {
            let content = Upload::file(&file.path)?;
            add(&[file.archive.as_str_name().as_bytes(), name.as_bytes(), content.hash().as_bytes()]);
        }
        Ok(hasher.finish())
    }

    pub(super) fn checked_side_files(&self, storage: &Storage) -> Result<BTreeMap<String, SideFile>> {
        let mut files = BTreeMap::new();
        for (name, path, is_archive) in &self.side_files {
            let location = storage.locate(path)?;
            let kind = location.status().context("the side file is not usable")?.kind;
            ensure!(
                kind == Kind::File,
                "the side file {location} is not a file; send a folder as an archive"
            );
            let archive = if *is_archive { archive_format(&location.url())? } else { ArchiveFormat::None };
            let file = match location.local_path() {
                Some(path) => SideFile { path, archive, _copy: None },
                None => {
                    let copy = download(&location)
                        .with_context(|| format!("cannot fetch the side file {location}"))?;
                    SideFile { path: copy.to_path_buf(), archive, _copy: Some(copy) }
                }
            };
            ensure!(files.insert(name.clone(), file).is_none(), "two side files are called {name:?}");
        }
        Ok(files)
    }
}

/// A remote side file is sent like a local one, so that nodes need no credentials and cache it by content.
fn download(location: &Location) -> io::Result<TempPath> {
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut location.open(0)?, &mut copy)?;
    Ok(copy.into_temp_path())
}
