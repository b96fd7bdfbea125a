//! Copying into a file that appears only when it is whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use uuid::Uuid;

use crate::{Location, ReadBuffer, Sink, Status, Writer, failed_to, invalid};

/// How [`Location::write_whole`] writes.
#[derive(Clone, Copy, Default)]
pub struct WriteOptions<'a> {
    /// A file is there, and is to give way once the new one is whole and synced.
    pub replaces: bool,
    /// Sync a local file even if it replaces none. Among many small files, that costs more than the copying.
    pub syncs: bool,
    /// The file whose mode and time it gets.
    pub like: Option<&'a Status>,
}

impl Location {
    /// Has `fill` write a draft that jobs do not see, and then gives it this name. A failure leaves what was here.
    pub fn write_whole(
        &self,
        options: WriteOptions,
        fill: impl FnOnce(&mut dyn Sink) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.is_on_s3() {
            let mut upload = if options.replaces { self.replace() } else { self.create() }?;
            fill(&mut *upload)?;
            return upload.finish().map(drop).map_err(failed_to("write", &self.url()));
        }
        let folder = self.parent().ok_or_else(|| invalid(format!("cannot write {self}: it is the root")))?;
        let draft = folder.join(format!(".{}._COPYING_", Uuid::new_v4()));
        let discard = |_: &io::Error| drop(draft.remove());
        self.write_draft(&draft, options, fill).inspect_err(discard)?;
        if !options.replaces {
            return draft.rename(self).inspect_err(discard);
        }
        if let Some((from, to)) = draft.local_path().zip(self.local_path()) {
            return fs::rename(from, &to).map_err(failed_to("replace", &to)).inspect_err(discard);
        }
        self.remove().inspect_err(discard)?;
        // Should this fail, the draft is all that is left, and the error names it.
        draft.rename(self)
    }

    fn write_draft(
        &self,
        draft: &Self,
        WriteOptions { replaces, syncs, like }: WriteOptions,
        fill: impl FnOnce(&mut dyn Sink) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut sink: Writer = match draft.local_path() {
            Some(path) => {
                let file = File::create_new(path).map_err(failed_to("create", &self.url()))?;
                Box::new(LocalDraft { file, syncs: syncs || replaces })
            }
            None => draft.create()?,
        };
        if let Some(like) = like {
            // What is private stays so meanwhile.
            draft.set_mode(like.mode & 0o777 | 0o600)?;
        }
        fill(&mut *sink)?;
        sink.finish().map_err(failed_to("write", &self.url()))?;
        like.map_or(Ok(()), |like| draft.set_time_and_mode(like))
    }

    /// Gives this the time and the permission bits of another file, but never set-user-id or set-group-id.
    pub fn set_time_and_mode(&self, like: &Status) -> io::Result<()> {
        self.set_modified(like.modified)?;
        self.set_mode(like.mode & 0o1777)
    }
}

impl dyn Sink + '_ {
    /// Writes all of a file. Between local files the kernel copies, or shares the blocks.
    pub fn copy_file(&mut self, Status { location, version, .. }: &Status) -> io::Result<()> {
        let copied = match location.local_path().zip(self.plain_file()) {
            Some((path, file)) => {
                io::copy(&mut File::open(&path).map_err(failed_to("open", &path))?, file).map(drop)
            }
            None => self.copy_stream(location.open_version(*version, 0..u64::MAX)?),
        };
        copied.map_err(|cause| failed_to("copy", &location.url())(cause))
    }

    /// Writes all that a stream has.
    pub fn copy_stream(&mut self, mut content: impl Read) -> io::Result<()> {
        let mut buffer = ReadBuffer::new();
        while let Some(bytes) = buffer.next_of(&mut content)? {
            self.write_all(bytes)?;
        }
        Ok(())
    }
}

struct LocalDraft {
    file: File,
    syncs: bool,
}

impl Write for LocalDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for LocalDraft {
    fn finish(self: Box<Self>) -> io::Result<u64> {
        if self.syncs {
            return Box::new(self.file).finish();
        }
        let length = self.file.metadata()?.len();
        // NFS may report a full disk only now, and dropping the file would hide that.
        nix::unistd::close(self.file)?;
        Ok(length)
    }

    fn plain_file(&mut self) -> Option<&mut File> {
        Some(&mut self.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_unseen_until_it_is_whole_and_a_failure_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let folder = Location::local(&root).unwrap();
        let (first, joined) = (folder.join("first"), folder.join("joined"));
        let (new, replacing) =
            (WriteOptions::default(), WriteOptions { replaces: true, ..Default::default() });
        let write_first = |sink: &mut dyn Sink| {
            assert!(first.find()?.is_none());
            sink.write_all(b"a")
        };
        first.write_whole(new, write_first).unwrap();
        let join = |sink: &mut dyn Sink| {
            sink.copy_file(&first.status()?)?;
            sink.copy_stream(&b"-"[..])?;
            sink.copy_file(&first.status()?)
        };
        joined.write_whole(new, join).unwrap();

        assert_eq!(first.write_whole(new, join).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert!(first.write_whole(replacing, |sink| join(sink).and(Err(invalid("no".into())))).is_err());
        assert_eq!((first.read().unwrap(), joined.read().unwrap()), (b"a".into(), b"a-a".into()));
        first.write_whole(replacing, join).unwrap();
        assert_eq!((first.read().unwrap(), folder.list().unwrap().len()), (b"a-a".into(), 2));
    }
}
