//! How a file's bytes are cut into records.

use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;
use wide::u8x16;

use crate::Settings;
use crate::settings::DELIMITER;

/// Cuts a stream of bytes, already decompressed, into records.
///
/// ```
/// use std::ops::Range;
///
/// use ryarn_mapreduce::*;
///
/// /// Each record follows a byte that gives its length.
/// struct Counted;
///
/// impl InputFormat for Counted {
///     fn cut(&self, data: &[u8], at_end: bool, records: &mut Vec<Range<usize>>) -> Result<usize> {
///         let mut used = 0;
///         while let Some(end) = data.get(used).map(|&length| used + 1 + usize::from(length))
///             && end <= data.len()
///         {
///             records.push(used + 1..end);
///             used = end;
///         }
///         ensure!(used == data.len() || !at_end, "the last record is cut short");
///         Ok(used)
///     }
/// }
///
/// struct Texts;
///
/// impl Mapper for Texts {
///     type Key<'a> = &'a str;
///     type Value<'a> = ();
///
///     fn map(&mut self, record: Record, out: &mut impl Emit<Self>) -> Result<()> {
///         out.emit(record.text()?, ())
///     }
/// }
///
/// let job = Job::map("texts", |_| Ok(Texts)).read(|_| Ok(Counted)).map_only(|text, (), out| out.write(Text(text)));
/// assert_eq!(job.test("\x02to\x03not")?.text(), "to\nnot\n");
/// # Ok::<(), Error>(())
/// ```
pub trait InputFormat: 'static {
    /// Adds the place of each whole record in `data`, which starts at a record, to `records`, and returns
    /// how many bytes they use up. The rest is offered again with more behind it, unless `at_end` is set.
    fn cut(&self, data: &[u8], at_end: bool, records: &mut Vec<Range<usize>>) -> Result<usize>;

    /// How several maps can share one file.
    fn splitting(&self) -> Splitting {
        Splitting::Never
    }

    /// Text loses its byte order mark, is converted from UTF-16, and is known to be compressed by its
    /// first bytes. Other formats may start with any bytes, so only a file's suffix counts.
    fn is_text(&self) -> bool {
        false
    }
}

/// How to find a record's start from the middle of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Splitting {
    /// There is no way, so one map reads each file.
    Never,
    /// Records start at multiples of this length.
    EveryBytes(u64),
    /// Records start after a delimiter that is known by this many bytes, and cannot occur elsewhere.
    AfterDelimiter(u64),
}

/// Lines, without their ends: LF, CR or CRLF, or else `textinputformat.record.delimiter`.
pub struct Lines {
    delimiter: Option<memmem::Finder<'static>>,
}

impl Lines {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { delimiter: settings.text(DELIMITER).map(|text| memmem::Finder::new(text).into_owned()) }
    }
}

const BLOCK: usize = 64;

/// One bit for each CR and LF. Lines are mostly too short to repay a search of their own.
#[inline]
fn line_ends(block: &[u8; BLOCK]) -> u64 {
    block.as_chunks().0.iter().rfold(0, |ends, bytes| {
        let is = |end| u8x16::from_array(*bytes).simd_eq(u8x16::splat(end));
        ends << 16 | u64::from((is(b'\n') | is(b'\r')).to_bitmask())
    })
}

impl InputFormat for Lines {
    fn cut(&self, data: &[u8], at_end: bool, records: &mut Vec<Range<usize>>) -> Result<usize> {
        let mut start = 0;
        if let Some(delimiter) = &self.delimiter {
            for end in delimiter.find_iter(data) {
                records.push(start..end);
                start = end + delimiter.needle().len();
            }
        } else {
            // A CR at the very end may be half of a CRLF.
            let settled = if at_end { data } else { data.strip_suffix(b"\r").unwrap_or(data) };
            let (blocks, tail) = settled.as_chunks::<BLOCK>();
            let mut padded = [0; BLOCK];
            padded[..tail.len()].copy_from_slice(tail);
            for (index, block) in blocks.iter().chain([&padded]).enumerate() {
                let mut ends = line_ends(block);
                while ends != 0 {
                    let end = index * BLOCK + ends.trailing_zeros() as usize;
                    ends &= ends - 1;
                    if end >= start {
                        records.push(start..end);
                        start = end + if data[end..].starts_with(b"\r\n") { 2 } else { 1 };
                    }
                }
            }
        }
        if at_end && start < data.len() {
            records.push(start..data.len());
            start = data.len();
        }
        Ok(start)
    }

    fn splitting(&self) -> Splitting {
        let delimiter = self.delimiter.as_ref().map_or(&b"\n"[..], memmem::Finder::needle);
        // Which of the "\n\n" in "\n\n\n" is the delimiter shows only from the start of the file.
        if (1..delimiter.len()).any(|length| delimiter.ends_with(&delimiter[..length])) {
            Splitting::Never
        } else {
            Splitting::AfterDelimiter(delimiter.len() as u64)
        }
    }

    fn is_text(&self) -> bool {
        true
    }
}

/// Records of this many bytes each.
pub struct FixedLength(pub usize);

impl InputFormat for FixedLength {
    fn cut(&self, data: &[u8], _: bool, records: &mut Vec<Range<usize>>) -> Result<usize> {
        let length = self.0;
        ensure!(length > 0, "records of a fixed length must have at least one byte");
        records.extend((0..data.len() / length).map(|index| index * length..(index + 1) * length));
        Ok(data.len() - data.len() % length)
    }

    fn splitting(&self) -> Splitting {
        Splitting::EveryBytes(self.0.max(1) as u64)
    }
}

/// What an earlier job wrote as [`Binary`](crate::Binary). Read each with [`Record::decode`](crate::Record::decode).
pub struct BinaryRecords;

impl InputFormat for BinaryRecords {
    fn cut(&self, data: &[u8], _: bool, records: &mut Vec<Range<usize>>) -> Result<usize> {
        let mut start = 0;
        while let Some((length, rest)) = data[start..].split_first_chunk()
            && let Some(record) = rest.get(..u32::from_le_bytes(*length) as usize)
        {
            start += length.len() + record.len();
            records.push(start - record.len()..start);
        }
        Ok(start)
    }
}
