//! Where a job's output is put together, and the steps that make it appear whole.
//!
//! ```text
//! <staging>/master-2/<attempt>   what each attempt under the second master writes
//! <staging>/master-2/journal     its winners, with those that it took over
//! <staging>/master-2/output/     the winners' files under their final names, and _SUCCESS
//! <staging>/retired-1/           the first master's folder, out of its and its workers' reach
//! ```
//!
//! S3 has no rename, so there the attempts' files and the commit are a [`PendingOutput`]'s, and a master's
//! folder holds only its journal. A replaced master can still write to that, but cannot record a decision.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_mapreduce::wire::{JournalEntry, Plan};
use ryarn_storage::{Location, PendingOutput, SUCCESS, Storage, failed_to, in_parallel};

use crate::job::Part;
use crate::journal::{self, Journal, Segments};

const JOURNAL: &str = "journal";
const SEALED: &str = "output";

/// One job's staging folder and output.
#[derive(Clone)]
pub(crate) struct Staging {
    root: Location,
    output: Location,
    /// On S3.
    pending: Option<PendingOutput>,
    journal_key: String,
}

impl Staging {
    pub(crate) fn of(plan: &Plan, storage: &Storage) -> io::Result<Self> {
        let root = storage.locate_bytes(&plan.staging)?;
        let output = storage.locate_bytes(plan.tasks.as_ref().map_or(&[], |tasks| &tasks.output))?;
        Ok(Self {
            pending: PendingOutput::of(&root, &output),
            root,
            output,
            journal_key: plan.journal_key.clone(),
        })
    }

    fn folder(&self, master: u32) -> Location {
        self.root.join(format!("master-{master}"))
    }

    fn retired(&self, master: u32) -> Location {
        if self.pending.is_some() { self.folder(master) } else { self.root.join(format!("retired-{master}")) }
    }

    /// The file that an attempt writes.
    pub(crate) fn file(&self, master: u32, attempt: &str) -> Location {
        self.pending
            .as_ref()
            .map_or_else(|| self.folder(master).join(attempt), |pending| pending.receipt(attempt))
    }

    fn segments(&self, folder: &Location) -> Segments {
        Segments {
            folder: folder.join(JOURNAL),
            pending: self.pending.clone(),
            key: self.journal_key.clone(),
        }
    }

    /// The entries of the journal in a master's folder, if it has one.
    fn read_journal(
        &self,
        folder: &Location,
    ) -> io::Result<Option<impl Iterator<Item = JournalEntry> + use<>>> {
        let content = match folder.local_path() {
            Some(_) => folder.join(JOURNAL).open(0).ok().map(|file| file as Box<dyn io::Read>),
            None => self.segments(folder).read()?.map(|content| Box::new(io::Cursor::new(content)) as _),
        };
        Ok(content.map(journal::read))
    }

    /// Makes a master's folder, after moving its predecessors' away so that they can change nothing more.
    /// Takes over their winners, and hands each entry that it keeps of their journal to `recall`.
    pub(crate) fn begin(&self, master: u32, mut recall: impl FnMut(JournalEntry)) -> io::Result<Journal> {
        let folder = self.folder(master);
        if self.pending.is_none() {
            (1..master).try_for_each(|earlier| {
                unless_missing(self.folder(earlier).rename(&self.retired(earlier)))
            })?;
            folder.make_folder().map_err(|cause| match cause.kind() {
                ErrorKind::NotFound if folder.local_path().is_some() => io::Error::other(format!(
                    "the master's node does not see {}, which the client made. For files on several hosts, the \
                     input and output must be on one shared mount, at the same path on the client and every node",
                    self.root
                )),
                _ => cause,
            })?;
        }
        // A master that died while taking over has left no journal, but may have moved some files.
        let with_journal = |author| {
            self.read_journal(&self.retired(author)).map(|entries| Some((author, entries?))).transpose()
        };
        let latest = (1..master).rev().find_map(with_journal).transpose()?;
        let kept = latest
            .into_iter()
            .flat_map(|(author, entries)| entries.filter(move |entry| self.adopt(entry, author, master)));
        let kept = kept.inspect(|entry| recall(entry.clone()));
        match folder.local_path() {
            Some(folder) => Journal::create(&folder.join(JOURNAL), kept),
            None => Journal::create_remote(self.segments(&folder), kept),
        }
    }

    /// Moves the part that an entry names, if any, into a master's folder, and says whether it is there.
    fn adopt(&self, entry: &JournalEntry, author: u32, master: u32) -> bool {
        let Some(Fact::Win(win)) = &entry.fact else { return true };
        let Some(name) = win.done.as_ref().map(|done| &done.part_name).filter(|name| !name.is_empty()) else {
            return true;
        };
        let as_written = (author..master).map(|earlier| self.retired(earlier).join(&win.attempt));
        let mut places = as_written.chain([self.retired(author).join(SEALED).join(name)]);
        let is_moved = |place: Location| place.rename(&self.file(master, &win.attempt)).is_ok();
        is_plain(name) && is_plain(&win.attempt) && (self.pending.is_some() || places.any(is_moved))
    }

    /// The folder of the master that decided. Those after it make none, so it is the latest.
    fn decided(&self, master: u32) -> io::Result<Option<Location>> {
        let found = (1..=master).rev().find_map(|number| self.folder(number).find().transpose());
        Ok(found.transpose()?.map(|folder| folder.location))
    }

    /// The journal of the master that decided, unless that has been cleared away.
    pub(crate) fn decided_journal(&self, master: u32) -> impl Iterator<Item = JournalEntry> {
        let entries =
            self.decided(master).ok().flatten().and_then(|folder| self.read_journal(&folder).ok()?);
        entries.into_iter().flatten()
    }

    /// Gathers the winners' files, which their workers have synced, in a folder that is ready to publish.
    pub(crate) fn seal(&self, master: u32, parts: &[Part]) -> io::Result<()> {
        let mut taken = HashSet::from([SUCCESS]);
        if let Some(Part { attempt, name }) =
            parts.iter().find(|part| !is_plain(&part.name) || !taken.insert(&part.name))
        {
            return Err(io::Error::other(format!(
                "{attempt} calls its file {name:?}; each task's file needs a plain name of its own"
            )));
        }
        if let Some(pending) = &self.pending {
            return pending.prepare(master, parts.iter().map(|part| &*part.attempt).collect());
        }
        let sealed = self.folder(master).join(SEALED);
        sealed.make_folder()?;
        let gather = |part: &Part| self.file(master, &part.attempt).rename(&sealed.join(&part.name));
        in_parallel(&sealed, parts.iter().collect(), gather)?;
        let marker = sealed.join(SUCCESS).create()?;
        match self.root.local_path().zip(sealed.local_path()) {
            Some((root, sealed)) => {
                apply_clients_umask(&root, &sealed).map_err(failed_to("set the modes in", &sealed))?
            }
            None => drop(marker.finish().map_err(failed_to("write in", &sealed.url()))?),
        }
        sealed.sync_folder()
    }

    /// Carries out the recorded decision, from wherever this master or an earlier one had got to.
    pub(crate) fn publish(&self, master: u32) -> io::Result<()> {
        if let Some(pending) = &self.pending {
            return pending.publish();
        }
        if let Some(sealed) = self.decided(master)?.map(|folder| folder.join(SEALED)) {
            match sealed.publish_as(&self.output) {
                Ok(()) => return Ok(()),
                Err(error) if sealed.find()?.is_some() => return Err(self.explain(error)),
                // An earlier master has made the rename, perhaps just now.
                Err(_) => {}
            }
        }
        if self.output.join(SUCCESS).find()?.is_none() {
            let advice =
                if self.root.local_path().is_some() { "; check that every node has that mount" } else { "" };
            return Err(io::Error::other(format!(
                "the finished output is neither in {} nor at {}{advice}",
                self.root, self.output
            )));
        }
        self.output.parent().map_or(Ok(()), |parent| parent.sync_folder())
    }

    fn explain(&self, error: io::Error) -> io::Error {
        if matches!(self.output.find(), Ok(Some(_))) {
            return io::Error::other(format!("{error}; something else made that output while the job ran"));
        }
        error
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        self.pending.as_ref().map_or_else(|| self.root.discard(), PendingOutput::remove)
    }
}

/// Containers have the node's umask. The mode of the staging folder, `root`, shows the submitter's.
fn apply_clients_umask(root: &Path, folder: &Path) -> io::Result<()> {
    let mode = fs::metadata(root)?.permissions();
    if fs::metadata(folder)?.permissions() == mode {
        return Ok(());
    }
    for file in fs::read_dir(folder)? {
        fs::set_permissions(file?.path(), Permissions::from_mode(mode.mode() & 0o666))?;
    }
    fs::set_permissions(folder, mode)
}

fn is_plain(name: &str) -> bool {
    Path::new(name).file_name() == Some(OsStr::new(name))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests;
