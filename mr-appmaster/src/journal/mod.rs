//! The file in which a master notes its winners, for the next master.
//!
//! After a header that states the version, each record is a length, a checksum and a `JournalEntry`; the two
//! numbers are little-endian, of 4 and 8 bytes. Nothing is synced: any beginning of a journal is true, and
//! what is missing from its end is done again.

mod segments;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use prost::Message;
use ryarn_mapreduce::wire::{JournalEntry, MESSAGE_LIMIT};
use ryarn_storage::failed_to;
use xxhash_rust::xxh3::xxh3_64;

use segments::SegmentWriter;
pub(crate) use segments::Segments;

pub(crate) const HEADER: &[u8; 16] = b"ryarn journal 1\n";

pub(crate) struct Journal {
    path: PathBuf,
    /// `None` once a write has failed, so that no entry follows a gap.
    file: Option<Box<dyn Write + Send>>,
}

impl Journal {
    /// Makes a journal that begins with `entries`. It appears with all of them, or not at all.
    pub(crate) fn create(path: &Path, entries: impl Iterator<Item = JournalEntry>) -> io::Result<Self> {
        let draft = path.with_extension("new");
        let create = || {
            // It holds the tokens for the nodes that have map output.
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            let mut writer = BufWriter::new(file);
            writer.write_all(HEADER)?;
            for entry in entries {
                writer.write_all(&record(&entry))?;
            }
            let file = writer.into_inner()?;
            fs::rename(&draft, path).map(|()| file)
        };
        Ok(Self { path: path.into(), file: Some(Box::new(create().map_err(failed_to("write", path))?)) })
    }

    /// Likewise, on S3 or HDFS, in the background. Until it appears, a later master reads the one before.
    pub(crate) fn create_remote(
        segments: Segments,
        entries: impl Iterator<Item = JournalEntry>,
    ) -> io::Result<Self> {
        let first = HEADER.iter().copied().chain(entries.flat_map(|entry| record(&entry))).collect();
        Ok(Self { path: segments.folder.url(), file: Some(Box::new(SegmentWriter::start(segments, first)?)) })
    }

    /// A job can finish without its journal, so a failure is only logged.
    pub(crate) fn append(&mut self, entry: &JournalEntry) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(&record(entry))) {
            let error = failed_to("write", &self.path)(error);
            tracing::warn!("{error}; if this master dies, the tasks that finish from now on will run again");
            self.file = None;
        }
    }

    /// Returns once `work` is done and all entries are written.
    pub(crate) fn close_after<T>(self, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            scope.spawn(|| self.file.map(|mut file| file.flush()));
            work()
        })
    }
}

pub(crate) fn record(entry: &JournalEntry) -> Vec<u8> {
    let body = entry.encode_to_vec();
    [&(body.len() as u32).to_le_bytes()[..], &xxh3_64(&body).to_le_bytes(), &body].concat()
}

/// A journal's entries, up to the first that is torn or damaged. One of another version has none.
pub(crate) fn read(file: impl Read) -> impl Iterator<Item = JournalEntry> {
    let mut reader = BufReader::new(file);
    let is_ours = read_array(&mut reader).as_ref() == Some(HEADER);
    std::iter::from_fn(move || is_ours.then(|| read_entry(&mut reader))?).fuse()
}

fn read_entry(reader: &mut impl Read) -> Option<JournalEntry> {
    let length = u32::from_le_bytes(read_array(reader)?) as usize;
    let checksum = u64::from_le_bytes(read_array(reader)?);
    let mut body = Vec::new();
    reader.take(length.min(MESSAGE_LIMIT) as u64).read_to_end(&mut body).ok()?;
    (body.len() == length && xxh3_64(&body) == checksum).then(|| JournalEntry::decode(&*body).ok())?
}

fn read_array<const N: usize>(reader: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).ok().map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use ryarn_mapreduce::wire::journal_entry::Fact;

    use super::*;

    #[test]
    fn a_journal_cut_or_damaged_anywhere_gives_the_entries_before_that() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let entries = [1, 2, 3].map(|map| JournalEntry { fact: Some(Fact::LostMap(map)) });
        Journal::create(&path, entries[..2].iter().cloned()).unwrap().append(&entries[2]);
        let whole = fs::read(&path).unwrap();
        let reread = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            read(File::open(&path).unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(reread(&[&whole[..], &[0; 100]].concat()), entries);
        for place in 0..whole.len() {
            let intact = &entries[..place.saturating_sub(HEADER.len()) / record(&entries[0]).len()];
            let mut flipped = whole.clone();
            flipped[place] ^= 0x80;
            assert_eq!([reread(&whole[..place]), reread(&flipped)], [intact, intact], "at {place}");
        }
    }
}
