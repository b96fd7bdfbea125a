//! One task's part of the output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use ryarn_storage::failed_to;

use super::OutputFormat;
use crate::codec::Encoder;
use crate::counters::{BYTES_WRITTEN, Standard};
use crate::failure::Latch;
use crate::settings::SEPARATOR;
use crate::{Task, permanent};

const BUFFER_BYTES: usize = 256 << 10;
const WRITE_BACK_BYTES: u64 = 4 << 20;

/// Where a task writes its records.
pub struct Output {
    path: PathBuf,
    sink: Box<dyn Encoder>,
    buffer: Vec<u8>,
    separator: Rc<[u8]>,
    records: u64,
    latch: Latch,
    pub(super) scratch: Vec<u8>,
}

impl Output {
    pub(crate) fn create(path: &Path, task: &Task) -> Result<Self> {
        let file = File::create_new(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => permanent(anyhow!(
                "this node does not see the folder of {}; write to a mount that all nodes share",
                path.display()
            )),
            _ => failed_to("create", path)(error).into(),
        })?;
        let sink = match task.job.tuning.output_codec {
            Some(codec) => codec.encoder(file)?,
            None => Box::new(EagerFile { file, written: 0, sent: 0 }),
        };
        Ok(Self {
            path: path.into(),
            sink,
            buffer: Vec::with_capacity(BUFFER_BYTES),
            separator: task.settings().text(SEPARATOR).unwrap_or("\t").as_bytes().into(),
            records: 0,
            latch: Latch::default(),
            scratch: Vec::new(),
        })
    }

    /// Writes one record: [`Text`](crate::Text), [`Binary`](crate::Binary), [`Raw`](crate::Raw) or your own.
    #[inline]
    pub fn write(&mut self, record: impl OutputFormat) -> Result<()> {
        self.records += 1;
        record.write_to(self)
    }

    /// Writes bytes that are not a record by themselves: part of one, or a header.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() > self.buffer.capacity() - self.buffer.len() {
            return self.put_across_buffers(bytes);
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    pub(super) fn put_separator(&mut self) -> Result<()> {
        match *self.separator {
            [byte] => self.put(&[byte]),
            _ => self.put(&self.separator.clone()),
        }
    }

    /// Only full buffers are written, so that writes fall on page boundaries.
    #[cold]
    fn put_across_buffers(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(filling) = bytes.split_off(..self.buffer.capacity() - self.buffer.len()) {
            self.buffer.extend_from_slice(filling);
            let written = self.sink.write_all(&self.buffer).map_err(failed_to("write", &self.path));
            self.buffer.clear();
            self.latch.record(written.map_err(Into::into))?;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Makes the part durable, and counts its records as `counter`.
    pub(crate) fn finish(mut self, task: &Task, counter: Standard) -> Result<()> {
        self.latch.check()?;
        let file = self.sink.write_all(&self.buffer).and_then(|()| self.sink.end());
        let metadata = file.and_then(|file| file.sync_data().and_then(|()| file.metadata()));
        task.count(BYTES_WRITTEN, metadata.map_err(failed_to("write", &self.path))?.len());
        task.count(counter, self.records);
        Ok(())
    }
}

/// For libraries that write a format to any writer.
impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file whose data start for the disk as they are written, so that the closing sync has little to wait for.
struct EagerFile {
    file: File,
    written: u64,
    sent: u64,
}

impl Write for EagerFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        if self.written - self.sent >= WRITE_BACK_BYTES {
            let (start, length) = (self.sent as i64, (self.written - self.sent) as i64);
            // SAFETY: a system call on an open descriptor, without pointers. It is only a hint, and the
            // closing sync reports any failure to write.
            unsafe {
                nix::libc::sync_file_range(
                    self.file.as_raw_fd(),
                    start,
                    length,
                    nix::libc::SYNC_FILE_RANGE_WRITE,
                )
            };
            self.sent = self.written;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Encoder for EagerFile {
    fn end(self: Box<Self>) -> io::Result<File> {
        Ok(self.file)
    }
}
