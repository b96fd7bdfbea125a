//! Reading a split of a SequenceFile: from the first sync that starts in it to the first that starts after it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ryarn_storage::{Location, Reader, Status, Version};

use super::writable::{read_array, read_i32, read_variable};
use super::{Mark, SYNC_ESCAPE, VERSION, Writable};
use crate::codec::Codec;
use crate::counters::{BYTES_READ, MAP_INPUT_RECORDS};
use crate::input::{MapInput, damaged, lost, too_large};
use crate::wire::Piece;

const SYNC_BYTES: usize = SYNC_ESCAPE.len() + size_of::<Mark>();
/// Of a class's name, or of an entry of metadata.
const LONGEST_HEADER_TEXT: usize = 16 << 20;
const READ_BYTES: usize = 128 << 10;
/// Of a record or block that is read outside any task.
const LONGEST_SHOWN: usize = 1 << 30;

/// A length beyond the reader's limit, which it holds.
#[derive(Debug, thiserror::Error)]
#[error("a record or block is longer than {} MiB, unless its length is damaged; write it shorter", .0 >> 20)]
struct TooLong(usize);

type Take<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

pub(in crate::streaming) struct Header {
    pub key: Writable,
    pub value: Writable,
    codec: Option<Codec>,
    in_blocks: bool,
    mark: Mark,
    length: u64,
}

impl Header {
    pub fn of(file: &Location, version: Version) -> Result<Self> {
        let mut input = Stream::new(file.open_version(version, 0..4096)?, 0, 4096);
        let [b'S', b'E', b'Q', version] = read_array(&mut input).or_else(too_short)? else {
            bail!("it is not a SequenceFile; choose another -inputformat");
        };
        ensure!(
            (5..=VERSION).contains(&version),
            "it is a SequenceFile of version {version}; ryarn reads 5 and 6"
        );
        let text = |input: &mut Stream| {
            let (length, mut bytes) = (read_variable(input)?, Vec::new());
            ensure!(length <= LONGEST_HEADER_TEXT as i64, "its header is damaged");
            input.read_into(length, LONGEST_HEADER_TEXT, &mut bytes)?;
            anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let class = |name: String| {
            Writable::named(&name)
                .with_context(|| format!("ryarn runs no Java, so it lacks the class {name:.200}"))
        };
        let (key, value) = (class(text(&mut input)?)?, class(text(&mut input)?)?);
        let [is_compressed, in_blocks] = read_array(&mut input)?.map(|flag| flag != 0);
        let codec = is_compressed.then(|| text(&mut input)).transpose()?;
        let codec = codec
            .map(|name| name.parse().map_err(|_| anyhow!("ryarn lacks its codec, {name:.200}")))
            .transpose()?;
        if version == VERSION {
            (0..2 * i64::from(read_i32(&mut input)?)).try_for_each(|_| text(&mut input).map(drop))?;
        }
        Ok(Self { key, value, codec, in_blocks, mark: read_array(&mut input)?, length: input.offset })
    }
}

fn too_short(error: io::Error) -> io::Result<[u8; 4]> {
    if error.kind() == ErrorKind::UnexpectedEof { Ok([0; 4]) } else { Err(error) }
}

/// Gives `take` each key and value of the split, as text.
pub(in crate::streaming) fn read(input: MapInput, in_hex: bool, take: &mut Take) -> Result<()> {
    let job = &input.task.job;
    for piece in input.pieces {
        let (file, version) = (
            job.storage.locate_bytes(&piece.path)?,
            Version { length: piece.file_length, stamp: piece.stamp },
        );
        let unreadable = |offset, error: anyhow::Error| {
            let in_task =
                |TooLong(limit)| too_large("a record or block, unless its length is damaged,", limit);
            let error = error.downcast().map_or_else(|other| other, in_task);
            let gone = error.downcast_ref().and_then(|error| lost(&file.url(), error));
            gone.unwrap_or_else(|| damaged(&file.url(), offset, error))
        };
        job.progress.begin(piece.length, piece.length);
        let mut reader = SplitReader::open(&file, version, piece, job.tuning.record_limit)
            .map_err(|error| unreadable(0, error))?;
        let (mut records, mut key_text, mut value_text) = (0, Vec::new(), Vec::new());
        let (key_class, value_class) = (reader.header.key, reader.header.value);
        loop {
            let offset = reader.input.offset;
            let pair = reader.next().and_then(|pair| {
                let Some((key, value)) = pair else { return Ok(None) };
                Ok(Some((
                    key_class.text(key, in_hex, &mut key_text)?,
                    value_class.text(value, in_hex, &mut value_text)?,
                )))
            });
            let Some((key, value)) = pair.map_err(|error| unreadable(offset, error))? else { break };
            take(key, value)?;
            records += 1;
            job.progress.reach(offset.saturating_sub(piece.start));
            job.progress.beat();
        }
        reader.input.file.get_ref().check_unchanged().map_err(|error| unreadable(0, error.into()))?;
        input.task.count(MAP_INPUT_RECORDS, records);
        input.task.count(BYTES_READ, piece.length);
    }
    Ok(())
}

/// Gives `take` each key and value of a file, as text, while it returns true.
pub(in crate::streaming) fn read_whole(
    file: &Status,
    take: &mut dyn FnMut(&[u8], &[u8]) -> bool,
) -> Result<()> {
    let piece = Piece { length: file.version.length, ..Piece::default() };
    let mut reader = SplitReader::open(&file.location, file.version, &piece, LONGEST_SHOWN)?;
    let (key_class, value_class) = (reader.header.key, reader.header.value);
    let (mut key_text, mut value_text) = (Vec::new(), Vec::new());
    while let Some((key, value)) = reader.next()?
        && take(key_class.text(key, true, &mut key_text)?, value_class.text(value, true, &mut value_text)?)
    {
    }
    Ok(())
}

struct SplitReader {
    header: Header,
    input: Stream,
    /// A sync from here on belongs to a later split.
    end: u64,
    limit: usize,
    stored: Vec<u8>,
    /// A block's four parts, each with how much of it has been given out. A lone record uses only the last.
    parts: [(Vec<u8>, usize); 4],
    left_in_block: i64,
    is_past_sync: bool,
}

impl SplitReader {
    fn open(file: &Location, version: Version, piece: &Piece, limit: usize) -> Result<Self> {
        let header = Header::of(file, version)?;
        let (start, end) = (piece.start.max(header.length), piece.start.saturating_add(piece.length));
        let mut input = Stream::new(file.open_version(version, start..end.max(start))?, start, READ_BYTES);
        let is_past_sync = piece.start > 0 && input.pass_next_sync(&header.mark, end)?;
        let (stored, parts) = Default::default();
        Ok(Self { header, input, end, limit, stored, parts, left_in_block: 0, is_past_sync })
    }

    /// The next key and value, in their stored form.
    fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        while self.left_in_block == 0 {
            let (key_lengths, used) = &self.parts[0];
            ensure!(*used == key_lengths.len(), "a block's count of records is damaged");
            let is_past_sync = std::mem::take(&mut self.is_past_sync);
            if is_past_sync && self.input.offset - SYNC_BYTES as u64 >= self.end {
                return Ok(None);
            }
            if is_past_sync && self.header.in_blocks {
                self.read_block()?;
            } else if self.input.file.fill_buf()?.is_empty() {
                return Ok(None);
            } else {
                let length = read_array(&mut self.input)?;
                if length != SYNC_ESCAPE && !self.header.in_blocks {
                    return self.read_record(i32::from_be_bytes(length)).map(Some);
                }
                let sync = (length, read_array(&mut self.input)?);
                ensure!(sync == (SYNC_ESCAPE, self.header.mark), "a sync mark is damaged");
                self.is_past_sync = true;
            }
        }
        self.left_in_block -= 1;
        let [key_lengths, keys, value_lengths, values] = &mut self.parts;
        Ok(Some((next_in_block(key_lengths, keys)?, next_in_block(value_lengths, values)?)))
    }

    fn read_record(&mut self, length: i32) -> Result<(&[u8], &[u8])> {
        let key_length = read_i32(&mut self.input)?;
        self.input.read_into(length.into(), self.limit, &mut self.stored)?;
        let (key, value) =
            self.stored.split_at_checked(key_length as usize).context("a key's length is damaged")?;
        let Some(codec) = self.header.codec else { return Ok((key, value)) };
        let decompressed = &mut self.parts[3].0;
        decompress(codec, value, self.limit, decompressed)?;
        Ok((key, decompressed))
    }

    fn read_block(&mut self) -> Result<()> {
        let codec = self.header.codec.context("it has blocks, but no codec")?;
        self.left_in_block = read_variable(&mut self.input)?;
        ensure!(self.left_in_block >= 0, "a block's count of records is damaged");
        for (part, used) in &mut self.parts {
            let length = read_variable(&mut self.input)?;
            self.input.read_into(length, self.limit, &mut self.stored)?;
            decompress(codec, &self.stored, self.limit, part)?;
            *used = 0;
        }
        Ok(())
    }
}

fn next_in_block<'a>(
    lengths: &mut (Vec<u8>, usize),
    (items, used): &'a mut (Vec<u8>, usize),
) -> Result<&'a [u8]> {
    let mut rest = &lengths.0[lengths.1..];
    let length = read_variable(&mut rest)? as usize;
    lengths.1 = lengths.0.len() - rest.len();
    let item = items[*used..].get(..length).context("a length in a block is damaged")?;
    *used += length;
    Ok(item)
}

fn decompress(codec: Codec, stored: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    // Some of Hadoop's codecs write nothing for nothing.
    if !stored.is_empty() {
        codec.decoder(stored)?.take(limit as u64 + 1).read_to_end(out)?;
    }
    ensure!(out.len() <= limit, TooLong(limit));
    Ok(())
}

/// A file, and the place in it.
struct Stream {
    file: BufReader<Reader>,
    offset: u64,
}

impl Stream {
    fn new(file: Reader, offset: u64, buffer_bytes: usize) -> Self {
        Self { file: BufReader::with_capacity(buffer_bytes, file), offset }
    }

    /// Takes no memory for a length that the file does not bear out.
    fn read_into(&mut self, length: i64, limit: usize, out: &mut Vec<u8>) -> Result<()> {
        let length = u64::try_from(length).ok().context("a length is damaged")?;
        ensure!(length <= limit as u64, TooLong(limit));
        out.clear();
        if (self.take(length).read_to_end(out)? as u64) < length {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        Ok(())
    }

    /// Says whether there was one, or the search has gone past `end`. If not, the file is at its end.
    fn pass_next_sync(&mut self, mark: &Mark, end: u64) -> io::Result<bool> {
        let sync = [&SYNC_ESCAPE[..], mark].concat();
        let mut window = Vec::new();
        while self.offset < end.saturating_add(SYNC_BYTES as u64) {
            window.drain(..window.len().saturating_sub(SYNC_BYTES - 1));
            let kept = window.len();
            window.extend_from_slice(self.file.fill_buf()?);
            let found = memchr::memmem::find(&window, &sync);
            let used = found.map_or(window.len(), |start| start + SYNC_BYTES) - kept;
            self.file.consume(used);
            self.offset += used as u64;
            if found.is_some() || used == 0 {
                return Ok(found.is_some());
            }
        }
        Ok(true)
    }
}

impl Read for Stream {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&count| self.offset += count as u64)
    }
}
