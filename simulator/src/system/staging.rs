//! A job's staging folder and output, on the shared mount. Each method is one step that a crash cannot split.

use std::collections::BTreeMap;

use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_mapreduce::wire::{JournalEntry, Win};
use ryarn_mr_appmaster::job::Part;

/// What a task of the last kind wrote.
#[derive(Clone, Debug)]
pub struct PartFile {
    pub task: u32,
    /// For a reduce: the fingerprint of each map's output that it took.
    pub inputs: Vec<u64>,
}

/// By name.
type Files = BTreeMap<String, PartFile>;

/// One master's.
#[derive(Default)]
struct Folder {
    /// Renamed, out of the reach of its master and that one's workers.
    is_retired: bool,
    written: Files,
    journal: Option<Vec<JournalEntry>>,
    sealed: Option<Files>,
}

#[derive(Default)]
pub struct Staging {
    is_removed: bool,
    folders: BTreeMap<u32, Folder>,
    output: Option<Files>,
}

impl Staging {
    fn folder(&mut self, master: u32) -> Option<&mut Folder> {
        self.folders.get_mut(&master).filter(|folder| !folder.is_retired)
    }

    /// Retires the earlier masters' folders and makes this one's. Like other steps, it returns `None` if a
    /// file or folder that it needs is missing.
    pub fn begin(&mut self, master: u32) -> Option<()> {
        self.folders.range_mut(..master).for_each(|(_, folder)| folder.is_retired = true);
        (!self.is_removed).then(|| drop(self.folders.insert(master, Folder::default())))
    }

    /// Begins the master's journal with what is left of the last one, of which `surviving` says how long it is.
    pub fn take_over(
        &mut self,
        master: u32,
        surviving: impl FnOnce(usize) -> usize,
    ) -> Option<Vec<JournalEntry>> {
        let mut earlier = self.folders.range(..master).rev().filter(|(_, folder)| folder.is_retired);
        let latest = earlier.find_map(|(&author, folder)| Some((author, folder.journal.clone()?)));
        let (author, mut entries) = latest.unwrap_or_default();
        entries.truncate(surviving(entries.len()));
        entries.retain(|entry| match &entry.fact {
            Some(Fact::Win(win)) if win.node.is_none() => self.adopt(win, author, master).is_some(),
            _ => true,
        });
        self.folder(master)?.journal = Some(entries.clone());
        Some(entries)
    }

    fn adopt(&mut self, win: &Win, author: u32, master: u32) -> Option<()> {
        self.folder(master)?;
        let retired = self.folders.range_mut(author..master).filter(|(_, folder)| folder.is_retired);
        let file = retired.into_iter().find_map(|(_, folder)| folder.written.remove(&win.attempt)).or_else(
            || self.folders.get_mut(&author)?.sealed.as_mut()?.remove(&win.done.as_ref()?.part_name),
        )?;
        self.write(master, &win.attempt, file)
    }

    /// An open file can be written wherever it has been moved to.
    pub fn append(&mut self, master: u32, entry: JournalEntry) {
        if let Some(journal) = self.folders.get_mut(&master).and_then(|folder| folder.journal.as_mut()) {
            journal.push(entry);
        }
    }

    pub fn write(&mut self, master: u32, attempt: &str, file: PartFile) -> Option<()> {
        self.folder(master)?.written.insert(attempt.into(), file);
        Some(())
    }

    /// Moves the next winner's file into the folder that is to be published, which it makes if need be.
    pub fn seal(&mut self, master: u32, part: Option<Part>) -> Option<()> {
        let folder = self.folder(master)?;
        let sealed = folder.sealed.get_or_insert_default();
        if let Some(Part { attempt, name }) = part {
            sealed.insert(name, folder.written.remove(&attempt)?);
        }
        Some(())
    }

    /// Renames the sealed folder of the master that decided, and returns whether there was one.
    pub fn publish(&mut self, master: u32) -> bool {
        let decided = self.folders.range_mut(..=master).rev().find(|(_, folder)| !folder.is_retired);
        let Some(sealed) = decided.and_then(|(_, folder)| folder.sealed.take()) else { return false };
        self.output = Some(sealed);
        true
    }

    pub fn remove(&mut self) {
        self.is_removed = true;
        self.folders.clear();
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed
    }

    pub fn output(&self) -> Option<&Files> {
        self.output.as_ref()
    }
}
