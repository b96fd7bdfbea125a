//! Serving byte ranges of the files that an application published.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use parking_lot::Mutex;
use ryarn_proto::{Chunk, FileRange};
use tokio::sync::mpsc;
use tonic::{Code, Status};

use crate::account::Account;
use crate::handle::Pieces;
use crate::layout::is_plain_name;

/// With its framing, a chunk fills one HTTP/2 frame.
const CHUNK_BYTES: usize = (256 << 10) - 9;
const SPARE_BUFFERS: usize = 8;

/// The shuffle service, and the buffers that its streams share.
#[derive(Clone, Default)]
pub struct Shuffle {
    spare: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Shuffle {
    /// Streams `ranges` of the files in `folders`. A stream holds two chunks at most, and a thread only while
    /// it reads one, so a slow reader costs little.
    pub fn serve(
        &self,
        folders: Vec<PathBuf>,
        account: Arc<Account>,
        ranges: Vec<FileRange>,
    ) -> Pieces<Chunk> {
        let (sender, receiver) = mpsc::channel(1);
        let reader = Reader { folders, file: None, ranges: ranges.into() };
        let shuffle = self.clone();
        tokio::spawn(async move {
            if let Err(status) = shuffle.send_all(reader, account, &sender).await {
                let _ = sender.send(Err(status)).await;
            }
        });
        receiver.into()
    }

    async fn send_all(
        &self,
        mut reader: Reader,
        account: Arc<Account>,
        sender: &mpsc::Sender<Result<Chunk, Status>>,
    ) -> Result<(), Status> {
        while !reader.ranges.is_empty() {
            let (mut buffer, account) = (self.buffer(), account.clone());
            let read = tokio::task::spawn_blocking(move || {
                let outcome = account.act(|| reader.fill(&mut buffer));
                (reader, buffer, outcome)
            });
            let (returned, buffer, outcome) = read.await.map_err(io::Error::from)?;
            reader = returned;
            // What was read before a bad range is sent first, so the caller can tell which range it was.
            if buffer.filled > 0 && sender.send(Ok(Chunk { data: Bytes::from_owner(buffer) })).await.is_err()
            {
                break;
            }
            outcome??;
        }
        Ok(())
    }

    fn buffer(&self) -> Buffer {
        let spare = self.spare.lock().pop();
        Buffer { bytes: spare.unwrap_or_else(|| vec![0; CHUNK_BYTES]), filled: 0, home: self.clone() }
    }
}

/// A chunk's memory, which goes back to the spares once the transport is done with it.
struct Buffer {
    bytes: Vec<u8>,
    filled: usize,
    home: Shuffle,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut spare = self.home.spare.lock();
        if spare.len() < SPARE_BUFFERS {
            spare.push(std::mem::take(&mut self.bytes));
        }
    }
}

struct Published {
    name: String,
    file: File,
    length: u64,
}

struct Reader {
    /// Users can replace neither these nor any folder above them.
    folders: Vec<PathBuf>,
    /// The last file read, which the next range often names again.
    file: Option<Published>,
    /// What is still to be sent.
    ranges: VecDeque<FileRange>,
}

impl Reader {
    /// Packs ranges into the buffer until it is full or none is left.
    fn fill(&mut self, buffer: &mut Buffer) -> Result<(), Status> {
        while buffer.filled < buffer.bytes.len()
            && let Some(FileRange { name, offset, length }) = self.ranges.pop_front()
        {
            let refuse = |code, why: String| Status::new(code, format!("cannot serve {name:?}: {why}"));
            let published = self.open(&name).map_err(|error| refuse(Code::NotFound, error.to_string()))?;
            if offset.checked_add(length).is_none_or(|end| end > published.length) {
                let why = format!("it has {} bytes, not {length} from offset {offset}", published.length);
                return Err(refuse(Code::OutOfRange, why));
            }
            let count = length.min((buffer.bytes.len() - buffer.filled) as u64);
            let room = &mut buffer.bytes[buffer.filled..][..count as usize];
            published
                .file
                .read_exact_at(room, offset)
                .map_err(|error| refuse(Code::OutOfRange, error.to_string()))?;
            buffer.filled += room.len();
            if count < length {
                self.ranges.push_front(FileRange { name, offset: offset + count, length: length - count });
            }
        }
        Ok(())
    }

    fn open(&mut self, name: &str) -> io::Result<&Published> {
        if let Some(published) = self.file.take().filter(|published| published.name == name) {
            return Ok(self.file.insert(published));
        }
        if !name.split('/').all(is_plain_name) {
            return Err(io::Error::other("it is not a path within the shared folder"));
        }
        // Without O_NONBLOCK, opening a pipe would wait for ever.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let mut found = Err(Errno::ENOENT);
        for folder in &self.folders {
            found = found.or_else(|earlier| {
                let (first, rest) = name.split_once('/').unwrap_or((name, ""));
                // One step at a time, so that no link on the way is followed.
                let opened = open(&folder.join(first), flags, Mode::empty()).and_then(|outer| {
                    (rest.split_terminator('/'))
                        .try_fold(outer, |at, next| openat(at, next, flags, Mode::empty()))
                });
                opened.map_err(|errno| if errno == Errno::ENOENT { earlier } else { errno })
            });
        }
        let file = File::from(found?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(self.file.insert(Published { name: name.into(), file, length: metadata.len() }))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use tokio_stream::StreamExt;

    use super::*;
    use crate::account::tests::second_account;
    use crate::layout::set_mode;

    async fn fetch(folder: &Path, account: Account, ranges: &[(&str, u64, u64)]) -> (Vec<Bytes>, Code) {
        let range =
            |&(name, offset, length): &(&str, u64, u64)| FileRange { name: name.into(), offset, length };
        let mut stream = Shuffle::default().serve(
            vec![folder.join("absent"), folder.into()],
            account.into(),
            ranges.iter().map(range).collect(),
        );
        let mut chunks = Vec::new();
        loop {
            match stream.next().await {
                Some(Ok(chunk)) => chunks.push(chunk.data),
                end => return (chunks, end.and_then(Result::err).map_or(Code::Ok, |status| status.code())),
            }
        }
    }

    #[tokio::test]
    async fn ranges_are_packed_into_full_chunks() {
        let folder = tempfile::tempdir().unwrap();
        let large = Vec::from_iter((0..CHUNK_BYTES * 2).map(|index| (index % 251) as u8));
        fs::write(folder.path().join("large"), &large).unwrap();
        fs::write(folder.path().join("small"), "abc").unwrap();
        let mut ranges = vec![("small", 1, 2); 3000];
        ranges.extend([("small", 3, 0), ("large", 5, large.len() as u64 - 5), ("small", 0, 1)]);

        let (chunks, code) = fetch(folder.path(), Account::default(), &ranges).await;
        assert_eq!((chunks.len(), code), (3, Code::Ok));
        assert!(chunks.concat() == [&b"bc".repeat(3000), &large[5..], b"a"].concat());
    }

    #[tokio::test]
    async fn the_stream_ends_at_the_first_bad_range() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("shared");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("a"), "abc").unwrap();
        fs::write(root.path().join("outside"), "abc").unwrap();
        std::os::unix::fs::symlink("../outside", folder.join("link")).unwrap();
        nix::unistd::mkfifo(&folder.join("pipe"), Mode::S_IRWXU).unwrap();

        fs::create_dir(folder.join("inner")).unwrap();
        fs::write(folder.join("inner/b"), "b").unwrap();
        std::os::unix::fs::symlink("..", folder.join("up")).unwrap();
        assert_eq!(
            fetch(&folder, Account::default(), &[("inner/b", 0, 1)]).await,
            (vec!["b".into()], Code::Ok)
        );

        let missing = ["none", "../outside", "link", "up/outside", "inner", "pipe", "..", ""]
            .map(|name| ((name, 0, 1), Code::NotFound));
        let beyond = [("a", 2, 2), ("a", u64::MAX, 2)].map(|range| (range, Code::OutOfRange));
        for (bad, expected) in missing.into_iter().chain(beyond) {
            let (chunks, code) = fetch(&folder, Account::default(), &[("a", 0, 2), bad, ("a", 0, 1)]).await;
            assert_eq!((chunks.concat(), code), (b"ab".to_vec(), expected), "{bad:?}");
        }
    }

    #[tokio::test]
    async fn files_are_read_with_the_users_rights() {
        let Some(account) = second_account() else { return };
        let folder = tempfile::tempdir().unwrap();
        set_mode(folder.path(), 0o755).unwrap();
        for (name, mode) in [("open", 0o644), ("roots", 0o640)] {
            fs::write(folder.path().join(name), name).unwrap();
            set_mode(&folder.path().join(name), mode).unwrap();
        }
        let (chunks, code) = fetch(folder.path(), account, &[("open", 0, 4), ("roots", 0, 5)]).await;
        assert_eq!((chunks.concat(), code), (b"open".to_vec(), Code::NotFound));
    }
}
