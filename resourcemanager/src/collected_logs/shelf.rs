//! How collected logs lie in their storage. Every call here blocks.
//!
//! ```text
//! <application>/<node>.whole.<user>     all that the application wrote on the node
//! <application>/<node>.partial.<user>   what it had written when the node was stopped
//! ```
//!
//! A file is a row of `LogChunk`s, each after its length in four bytes, most significant first.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::time::SystemTime;

use prost::Message;
use ryarn_proto::{ApplicationId, CollectedLogs, LogChunk};
use ryarn_storage::{Kind, Location, Status, Writer};
use uuid::Uuid;

const WHOLE: &str = "whole";
const PARTIAL: &str = "partial";
const PRIVATE: u32 = 0o700;
/// Four times what a node sends at once.
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// Applications end roughly in the order of their ids. So pruning looks no further once it has kept this many
/// in a row, and costs the same however many there are.
const KEPT_BEFORE_STOPPING: usize = 256;

#[derive(Clone)]
pub struct Shelf {
    pub root: Location,
}

/// One node's logs of one application.
pub struct Entry {
    pub logs: CollectedLogs,
    pub user: String,
    file: Location,
}

/// An entry that nobody sees until it is finished.
pub struct Draft {
    writer: BufWriter<Writer>,
    /// Absent on S3, where an object appears only when it is whole.
    temporary: Option<Temporary>,
    target: Location,
}

struct Temporary(Location);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = self.0.remove();
    }
}

fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

impl Shelf {
    pub fn begin(&self, id: ApplicationId, logs: CollectedLogs, user: &str) -> io::Result<Draft> {
        let folder = self.root.join(id.to_string());
        let target =
            folder.join(format!("{}.{}.{user}", logs.node, if logs.whole { WHOLE } else { PARTIAL }));
        if target.is_on_s3() {
            return Ok(Draft { writer: BufWriter::new(target.replace()?), temporary: None, target });
        }
        folder.make_folders()?;
        folder.set_mode(PRIVATE)?;
        let temporary = Temporary(folder.join(format!(".{}", Uuid::new_v4())));
        Ok(Draft { writer: BufWriter::new(temporary.0.create()?), temporary: Some(temporary), target })
    }

    /// The fullest entry of each node, in order of name.
    pub fn list(&self, id: ApplicationId) -> io::Result<Vec<Entry>> {
        let parse = |Status { location: file, .. }| {
            let (node, rest) = file.name().to_str()?.split_once('.')?;
            let (state, user) = rest.split_once('.').filter(|(state, _)| [WHOLE, PARTIAL].contains(state))?;
            let (logs, user) = (CollectedLogs { node: node.into(), whole: state == WHOLE }, user.into());
            Some(Entry { logs, user, file })
        };
        let files = unless_missing(self.root.join(id.to_string()).list())?;
        let mut entries = Vec::from_iter(files.into_iter().filter_map(parse));
        entries.sort_by_key(|entry| (entry.logs.node.clone(), !entry.logs.whole));
        entries.dedup_by(|later, first| later.logs.node == first.logs.node);
        Ok(entries)
    }

    /// Removes the applications of which nothing has come since `expiry`, and leaves all else in the folder.
    pub fn prune(&self, expiry: SystemTime) -> io::Result<()> {
        let parse = |found: Status| {
            let id: ApplicationId = found.location.name().to_str()?.parse().ok()?;
            (found.kind == Kind::Folder).then_some((id, found))
        };
        let mut applications =
            Vec::from_iter(unless_missing(self.root.list())?.into_iter().filter_map(parse));
        applications.sort_by_key(|(id, _)| *id);
        let mut kept = 0;
        for (_, folder) in applications {
            let newest = unless_missing(folder.location.list())?.iter().map(|file| file.modified).max();
            if newest.unwrap_or(folder.modified) < expiry {
                unless_missing(folder.location.remove_all())?;
                kept = 0;
            } else if kept == KEPT_BEFORE_STOPPING {
                break;
            } else {
                kept += 1;
            }
        }
        Ok(())
    }
}

impl Draft {
    pub fn add(&mut self, chunk: &LogChunk) -> io::Result<()> {
        let bytes = chunk.encode_to_vec();
        if bytes.len() > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!("a chunk has over {MAX_CHUNK_BYTES} bytes")));
        }
        self.writer.write_all(&(bytes.len() as u32).to_be_bytes())?;
        self.writer.write_all(&bytes)
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        let Some(temporary) = self.temporary else { return Ok(()) };
        unless_missing(self.target.remove())?;
        temporary.0.rename(&self.target)?;
        // The node is about to be told that it need not send them again.
        let folders = std::iter::successors(self.target.parent(), Location::parent);
        folders.take(2).try_for_each(|folder| folder.sync_folder())
    }
}

impl Entry {
    /// Hands over the chunks, for as long as `take` returns true.
    pub fn read(&self, mut take: impl FnMut(LogChunk) -> bool) -> io::Result<()> {
        let mut file = BufReader::new(self.file.open(0)?);
        let mut read_all = || -> io::Result<()> {
            while !file.fill_buf()?.is_empty() && take(read_chunk(&mut file)?) {}
            Ok(())
        };
        read_all().map_err(ryarn_storage::failed_to("read", &self.file.url()))
    }
}

pub fn read_chunk(file: &mut impl Read) -> io::Result<LogChunk> {
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_CHUNK_BYTES {
        return Err(io::Error::other("it is damaged"));
    }
    let mut bytes = vec![0; length];
    file.read_exact(&mut bytes)?;
    Ok(LogChunk::decode(&*bytes)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn id(sequence: u32) -> ApplicationId {
        ApplicationId { cluster_timestamp: 1, sequence }
    }

    fn draft(shelf: &Shelf, sequence: u32, whole: bool, text: &'static str) -> Draft {
        let mut draft = shelf.begin(id(sequence), CollectedLogs { node: "n".into(), whole }, "a.b").unwrap();
        draft.add(&LogChunk { data: text.into(), ..LogChunk::default() }).unwrap();
        draft
    }

    fn text(shelf: &Shelf) -> io::Result<String> {
        let mut text = String::new();
        for entry in shelf.list(id(1))? {
            assert_eq!(entry.user, "a.b");
            entry.read(|chunk| {
                text += &String::from_utf8_lossy(&chunk.data);
                true
            })?;
        }
        Ok(text)
    }

    #[test]
    fn only_finished_drafts_show_and_whole_logs_hide_partial_ones() {
        let root = tempfile::tempdir().unwrap();
        let shelf = Shelf { root: Location::local(root.path().join("new")).unwrap() };
        let broken = draft(&shelf, 1, true, "never");
        assert_eq!(text(&shelf).unwrap(), "");
        drop(broken);
        for (whole, sent, shown) in
            [(false, "a", "a"), (false, "ab", "ab"), (true, "abc", "abc"), (false, "a", "abc")]
        {
            draft(&shelf, 1, whole, sent).finish().unwrap();
            assert_eq!(text(&shelf).unwrap(), shown);
        }
        assert_eq!(shelf.root.join(id(1).to_string()).list().unwrap().len(), 2);

        let file = shelf.list(id(1)).unwrap()[0].file.url();
        for damage in [&b"\xff\xff\xff\xff"[..], b"\0\0\0\x09cut"] {
            std::fs::write(&file, damage).unwrap();
            assert!(text(&shelf).unwrap_err().to_string().contains("n.whole.a.b"));
        }
    }

    #[test]
    fn pruning_takes_old_applications_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let shelf = Shelf { root: Location::local(root.path()).unwrap() };
        let (long_ago, other) = (SystemTime::now() - Duration::from_secs(100), shelf.root.join("other"));
        other.make_folder().and_then(|()| other.set_modified(long_ago)).unwrap();
        for sequence in [1, 2] {
            draft(&shelf, sequence, true, "text").finish().unwrap();
        }
        shelf.list(id(2)).unwrap()[0].file.set_modified(long_ago).unwrap();

        shelf.prune(SystemTime::now() - Duration::from_secs(60)).unwrap();
        assert_eq!([1, 2].map(|sequence| shelf.list(id(sequence)).unwrap().len()), [1, 0]);
        assert_eq!(shelf.root.list().unwrap().len(), 2);
    }
}
