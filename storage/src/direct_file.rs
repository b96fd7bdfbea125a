//! Writing a large file past the page cache, while its content is still being made.
//!
//! Output must be synced anyway, and filling the page cache first costs about as much processor time as
//! merging does. So full buffers go straight to the disk from a second thread. The start of a file, which is
//! all of a small one, and any file on a file system without `O_DIRECT`, is written in the ordinary way.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use memmap2::{Advice, MmapMut};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::Sink;

/// One huge page, which a virtual disk takes several times faster than 512 small ones.
const BUFFER_BYTES: usize = 2 << 20;
const BUFFERS: usize = 8;
/// Syncing as the file grows lets the disk empty its own cache while the task still computes.
const BUFFERS_PER_SYNC: usize = 8;

pub(crate) struct DirectFile {
    file: File,
    /// How much of the file's start, and later of the writer's buffer, is written.
    filled: usize,
    writer: Option<Writer>,
}

struct Writer {
    filling: MmapMut,
    full: Sender<MmapMut>,
    emptied: Receiver<io::Result<MmapMut>>,
    thread: JoinHandle<()>,
}

impl DirectFile {
    pub fn new(file: File) -> Self {
        Self { file, filled: 0, writer: None }
    }
}

impl Sink for DirectFile {
    fn finish(mut self: Box<Self>) -> io::Result<u64> {
        if let Some(Writer { filling, full, emptied, thread }) = self.writer {
            drop(full);
            emptied.iter().try_for_each(|written| written.map(drop))?;
            thread.join().map_err(|_| io::Error::other("the writing thread panicked"))?;
            set_direct(&self.file, false)?;
            self.file.write_all(&filling[..self.filled])?;
        }
        self.file.sync_data()?;
        Ok(self.file.metadata()?.len())
    }
}

impl Write for DirectFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filled == BUFFER_BYTES {
            match &mut self.writer {
                Some(writer) => writer.swap_buffer()?,
                None => self.writer = Some(Writer::start(self.file.try_clone()?)?),
            }
            self.filled = 0;
        }
        let bytes = &bytes[..bytes.len().min(BUFFER_BYTES - self.filled)];
        match &mut self.writer {
            Some(writer) => writer.filling[self.filled..][..bytes.len()].copy_from_slice(bytes),
            None => self.file.write_all(bytes)?,
        }
        self.filled += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Writer {
    fn start(mut file: File) -> io::Result<Self> {
        let ((full, to_write), (written, emptied)) = (mpsc::channel::<MmapMut>(), mpsc::channel());
        let new_buffer =
            || MmapMut::map_anon(BUFFER_BYTES).inspect(|buffer| drop(buffer.advise(Advice::HugePage)));
        (1..BUFFERS).for_each(|_| drop(written.send(new_buffer())));
        let _ = set_direct(&file, true);
        let thread = thread::Builder::new().spawn(move || {
            for (count, buffer) in (1..).zip(to_write) {
                let result = write_all(&mut file, &buffer)
                    .and_then(|()| if count % BUFFERS_PER_SYNC == 0 { file.sync_data() } else { Ok(()) });
                let failed = result.is_err();
                if written.send(result.map(|()| buffer)).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self { filling: new_buffer()?, full, emptied, thread })
    }

    fn swap_buffer(&mut self) -> io::Result<()> {
        let empty = self.emptied.recv().map_err(io::Error::other)??;
        // Should the thread have stopped, its error waits in `emptied`.
        let _ = self.full.send(mem::replace(&mut self.filling, empty));
        Ok(())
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
        for length in [0, 1, BUFFER_BYTES, BUFFER_BYTES + 1, 2 * BUFFER_BYTES, bytes.len()] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut direct = Box::new(DirectFile::new(file.reopen().unwrap()));
            bytes[..length].chunks(99_999).for_each(|chunk| direct.write_all(chunk).unwrap());
            assert_eq!(direct.finish().unwrap(), length as u64);
            assert!(std::fs::read(&file).unwrap() == bytes[..length]);
        }
    }

    #[test]
    fn a_write_that_fails_on_the_other_thread_is_reported() {
        let mut writer = Writer::start(File::create("/dev/full").unwrap()).unwrap();
        let error = (0..BUFFERS).find_map(|_| writer.swap_buffer().err());
        assert_eq!(error.unwrap().kind(), io::ErrorKind::StorageFull);
    }
}
