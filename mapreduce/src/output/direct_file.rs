//! Writing a large file past the page cache, while its content is still being made.
//!
//! Output must be synced anyway, and filling the page cache first costs about as much processor time as
//! merging does. So full buffers go straight to the disk from a second thread. A file smaller than one
//! buffer, and any file on a file system without `O_DIRECT`, is written in the ordinary way.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

const BUFFER_BYTES: usize = 2 << 20;
const BUFFERS: usize = 4;
const ALIGNMENT: usize = 4096;

/// Bytes that start at an aligned address.
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    fn new() -> Self {
        let mut bytes = Vec::<u8>::with_capacity(ALIGNMENT + BUFFER_BYTES);
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    fn content(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

pub(crate) struct DirectFile {
    file: File,
    filling: Buffer,
    writer: Option<Writer>,
}

struct Writer {
    full: Sender<Buffer>,
    emptied: Receiver<io::Result<Buffer>>,
    thread: JoinHandle<()>,
}

impl DirectFile {
    pub fn new(file: File) -> Self {
        Self { file, filling: Buffer::new(), writer: None }
    }

    /// Writes the rest, syncs the file, and returns its length.
    pub fn finish(mut self) -> io::Result<u64> {
        if let Some(Writer { full, emptied, thread }) = self.writer {
            drop(full);
            emptied.iter().try_for_each(|written| written.map(drop))?;
            thread.join().map_err(|_| io::Error::other("the writing thread panicked"))?;
            set_direct(&self.file, false)?;
        }
        self.file.write_all(self.filling.content())?;
        self.file.sync_data()?;
        Ok(self.file.metadata()?.len())
    }
}

impl Write for DirectFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filling.content().len() == BUFFER_BYTES {
            let writer = match &mut self.writer {
                Some(writer) => writer,
                absent => absent.insert(Writer::start(self.file.try_clone()?)?),
            };
            let empty = writer.emptied.recv().map_err(io::Error::other)??;
            // Should the thread have stopped, its error waits in `emptied`.
            let _ = writer.full.send(mem::replace(&mut self.filling, empty));
        }
        let count = bytes.len().min(BUFFER_BYTES - self.filling.content().len());
        self.filling.bytes.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Writer {
    fn start(mut file: File) -> io::Result<Self> {
        let ((full, to_write), (written, emptied)) = (mpsc::channel::<Buffer>(), mpsc::channel());
        (1..BUFFERS).for_each(|_| drop(written.send(Ok(Buffer::new()))));
        let _ = set_direct(&file, true);
        let thread = thread::Builder::new().spawn(move || {
            for mut buffer in to_write {
                let result = write_all(&mut file, buffer.content());
                let failed = result.is_err();
                buffer.bytes.truncate(buffer.start);
                if written.send(result.map(|()| buffer)).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self { full, emptied, thread })
    }
}

/// Some file systems accept the flag and then refuse the write, and a short write loses the alignment.
fn write_all(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    let count = file.write(bytes).unwrap_or(0);
    if count < bytes.len() {
        set_direct(file, false)?;
    }
    file.write_all(&bytes[count..])
}

fn set_direct(file: &File, direct: bool) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_SETFL(if direct { OFlag::O_DIRECT } else { OFlag::empty() })).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_arrives_whole() {
        let bytes: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(BUFFER_BYTES * (BUFFERS + 2) / 251);
        for length in [0, 1, BUFFER_BYTES, BUFFER_BYTES + 1, bytes.len()] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut direct = DirectFile::new(file.reopen().unwrap());
            bytes[..length].chunks(99_999).for_each(|chunk| direct.write_all(chunk).unwrap());
            assert_eq!(direct.finish().unwrap(), length as u64);
            assert!(std::fs::read(&file).unwrap() == bytes[..length]);
        }
    }

    #[test]
    fn a_write_that_fails_on_the_other_thread_is_reported() {
        let mut direct = DirectFile::new(File::create("/dev/full").unwrap());
        direct.write_all(&vec![0; BUFFER_BYTES + 1]).unwrap();
        assert_eq!(direct.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
