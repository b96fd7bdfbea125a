//! Writing a SequenceFile.

use anyhow::{Context, Result};

use super::writable::write_length;
use super::{Mark, SYNC_ESCAPE, SYNC_INTERVAL, VERSION, Writable};
use crate::codec::{Codec, Compressor};
use crate::{Output, OutputFormat};

/// Hadoop draws one at random. This one gives the same bytes on every run, and no line can contain it.
const MARK: Mark = *b"\n\xc1\x7a\x0e\x95\r\xf8\x33\xdb\x60\n\xa4\x1c\xe9\x57\xbe";
/// Of keys and values, before compression.
const BLOCK_BYTES: usize = 1_000_000;

pub(in crate::streaming) struct Writer {
    classes: (Writable, Writable),
    compressor: Option<Compressor>,
    in_blocks: bool,
    /// The lengths of the keys, the keys, the lengths of the values and the values that are not yet written.
    held: [Vec<u8>; 4],
    held_records: usize,
    since_sync: u64,
}

impl Writer {
    /// Writes the header.
    pub fn start(
        classes: (Writable, Writable),
        codec: Option<Codec>,
        in_blocks: bool,
        out: &mut Output,
    ) -> Result<Self> {
        let in_blocks = in_blocks && codec.is_some();
        let mut header = [&b"SEQ"[..], &[VERSION]].concat();
        for class in [classes.0, classes.1] {
            Writable::Text.store(class.class().as_bytes(), &mut header)?;
        }
        header.extend([u8::from(codec.is_some()), u8::from(in_blocks)]);
        if let Some(codec) = codec {
            Writable::Text.store(codec.class().as_bytes(), &mut header)?;
        }
        // No metadata.
        header.extend([0; 4].into_iter().chain(MARK));
        out.put(&header)?;
        let (compressor, since_sync) = (codec.map(Compressor::new), header.len() as u64);
        Ok(Self { classes, compressor, in_blocks, held: Default::default(), held_records: 0, since_sync })
    }

    fn append(&mut self, key: &[u8], value: &[u8], out: &mut Output) -> Result<()> {
        let [key_lengths, keys, value_lengths, values] = &mut self.held;
        let starts = (keys.len(), values.len());
        self.classes.0.store(key, keys)?;
        self.classes.1.store(value, values)?;
        if self.in_blocks {
            write_length(keys.len() - starts.0, key_lengths);
            write_length(values.len() - starts.1, value_lengths);
            self.held_records += 1;
            return if keys.len() + values.len() >= BLOCK_BYTES { self.end_block(out) } else { Ok(()) };
        }
        if self.since_sync >= SYNC_INTERVAL {
            sync(out)?;
            self.since_sync = 0;
        }
        let value = match &mut self.compressor {
            Some(compressor) => compressor.compress(values)?,
            None => values,
        };
        let length = i32::try_from(keys.len() + value.len()).context("a record is over 2 GiB")?;
        [&length.to_be_bytes()[..], &(keys.len() as i32).to_be_bytes(), keys, value]
            .into_iter()
            .try_for_each(|bytes| out.put(bytes))?;
        self.since_sync += 8 + length as u64;
        keys.clear();
        values.clear();
        Ok(())
    }

    /// Writes the records that are held for a block, if there are any.
    pub fn end_block(&mut self, out: &mut Output) -> Result<()> {
        let Some(compressor) = self.compressor.as_mut().filter(|_| self.held_records > 0) else {
            return Ok(());
        };
        sync(out)?;
        put_length(std::mem::take(&mut self.held_records), out)?;
        for held in &mut self.held {
            let compressed = compressor.compress(held)?;
            put_length(compressed.len(), out)?;
            out.put(compressed)?;
            held.clear();
        }
        Ok(())
    }
}

fn sync(out: &mut Output) -> Result<()> {
    out.put(&SYNC_ESCAPE).and_then(|()| out.put(&MARK))
}

fn put_length(length: usize, out: &mut Output) -> Result<()> {
    let mut bytes = Vec::new();
    write_length(length, &mut bytes);
    out.put(&bytes)
}

pub(in crate::streaming) struct Record<'a> {
    pub writer: &'a mut Writer,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl OutputFormat for Record<'_> {
    fn write_to(self, out: &mut Output) -> Result<()> {
        self.writer.append(self.key, self.value, out)
    }
}
