//! One task's part of the output.

use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use ryarn_storage::{Location, failed_to};

use super::OutputFormat;
use crate::codec::{Codec, Encoder};
use crate::counters::{BYTES_WRITTEN, Standard};
use crate::failure::Latch;
use crate::progress::Progress;
use crate::settings::SEPARATOR;
use crate::{Task, permanent};

const BUFFER_BYTES: usize = 64 << 10;

/// How a job's parts are named and stored.
pub(crate) struct PartStyle {
    /// `part-r-00000`, rather than `part-00000`.
    pub names_kind: bool,
    pub codec: Option<Codec>,
    /// Whether a task without records leaves no part.
    pub is_lazy: bool,
}

/// Where a task writes its records.
pub struct Output {
    path: PathBuf,
    name: String,
    is_lazy: bool,
    sink: Box<dyn Encoder>,
    buffer: Vec<u8>,
    separator: Rc<[u8]>,
    records: u64,
    progress: Arc<Progress>,
    latch: Latch,
    pub(super) scratch: Vec<u8>,
}

impl Output {
    /// Starts the file `staged`, which will be a part of the output if this attempt wins. `kind` is `m` or `r`.
    pub(crate) fn create(
        staged: &Location,
        style: PartStyle,
        kind: char,
        number: u32,
        task: &Task,
    ) -> Result<Self> {
        let kind = if style.names_kind { format!("{kind}-") } else { String::new() };
        let name = format!("part-{kind}{number:05}{}", style.codec.map_or("", Codec::suffix));
        let target = task.job.storage.locate_bytes(&task.job.output)?.join(&name);
        let file = staged.create_staged(&target).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if staged.local_path().is_some() => permanent(anyhow!(
                "this node does not see the folder of {staged}; write to a mount that all nodes share"
            )),
            _ => error.into(),
        })?;
        let sink = match style.codec {
            Some(codec) => codec.encoder(file)?,
            None => Box::new(file),
        };
        Ok(Self {
            path: staged.url(),
            name,
            is_lazy: style.is_lazy,
            sink,
            buffer: Vec::with_capacity(BUFFER_BYTES),
            separator: task.settings().text(SEPARATOR).unwrap_or("\t").as_bytes().into(),
            records: 0,
            progress: task.job.progress.clone(),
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

    /// Writes `count` records that are in their final form already.
    pub(crate) fn put_records(&mut self, bytes: &[u8], count: usize) -> Result<()> {
        self.records += count as u64;
        self.put(bytes)
    }

    pub(crate) fn separator(&self) -> &[u8] {
        &self.separator
    }

    #[inline]
    pub(super) fn put_separator(&mut self) -> Result<()> {
        match *self.separator {
            [byte] => self.put(&[byte]),
            _ => self.put(&self.separator.clone()),
        }
    }

    #[cold]
    fn put_across_buffers(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(filling) = bytes.split_off(..self.buffer.capacity() - self.buffer.len()) {
            self.buffer.extend_from_slice(filling);
            let written = self.sink.write_all(&self.buffer).map_err(failed_to("write", &self.path));
            self.buffer.clear();
            self.progress.beat();
            self.latch.record(written.map_err(Into::into))?;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Makes the part durable, and counts its records as `counter`. Returns its name, which is empty if it is
    /// left out.
    pub(crate) fn finish(mut self, task: &Task, counter: Standard) -> Result<String> {
        self.latch.check()?;
        task.count(counter, self.records);
        if self.is_lazy && self.records == 0 {
            return Ok(String::new());
        }
        let file = self.sink.write_all(&self.buffer).and_then(|()| self.sink.end());
        task.count(
            BYTES_WRITTEN,
            file.and_then(|file| file.finish()).map_err(failed_to("write", &self.path))?,
        );
        Ok(self.name)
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
