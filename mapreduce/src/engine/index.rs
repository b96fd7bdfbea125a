//! A map's two files: its data, which is one run for each partition, and the index of those runs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Run, Store};

/// Where a run lies in its store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Extent {
    pub offset: u64,
    pub length: u64,
    pub records: u64,
    /// The memory that reading the run takes.
    pub largest_block: u64,
}

impl Extent {
    /// An index entry is the four numbers and their CRC-32, each a little-endian u64.
    pub const ENCODED: usize = 40;

    pub fn encode(self) -> [u8; Self::ENCODED] {
        let mut words = [self.offset, self.length, self.records, self.largest_block, 0].map(u64::to_le_bytes);
        words[4] = u64::from(crc32fast::hash(words[..4].as_flattened())).to_le_bytes();
        std::array::from_fn(|index| words[index / 8][index % 8])
    }

    pub fn decode(entry: &[u8]) -> Result<Self> {
        let word =
            |index: usize| entry.as_chunks().0.get(index).map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let extent = Self { offset: word(0), length: word(1), records: word(2), largest_block: word(3) };
        Some(extent).filter(|extent| extent.encode() == entry).context("its index fails its checksum")
    }

    /// Where an index holds a partition's entry.
    pub fn entry_offset(partition: u32) -> u64 {
        u64::from(partition) * Self::ENCODED as u64
    }
}

/// The names, or the paths, of one map attempt's files.
pub(crate) struct MapFiles {
    pub data: PathBuf,
    pub index: PathBuf,
}

impl MapFiles {
    pub fn new(folder: &Path, attempt: &str) -> Self {
        Self { data: folder.join(format!("{attempt}.data")), index: folder.join(format!("{attempt}.index")) }
    }

    /// A partition's run, to be read in place.
    pub fn run_of(self, partition: u32) -> Result<Run> {
        let mut entry = [0; Extent::ENCODED];
        File::open(&self.index)
            .and_then(|index| index.read_exact_at(&mut entry, Extent::entry_offset(partition)))
            .map_err(ryarn_storage::failed_to("read", &self.index))?;
        Ok(Run { store: Store::Path(self.data), extent: Extent::decode(&entry)?, origin: None })
    }
}
