//! A run: records in key order, as they lie in spills, map output and fetched copies.
//!
//! A run is a row of blocks, each of whole records:
//!
//! ```text
//! block  = stored length, raw length, CRC-32 (u32, little-endian, each), then the stored bytes
//! record = relation, key length, value length (LEB128 each), key, value
//! ```
//!
//! The stored bytes are LZ4 if they are fewer than the raw ones. The checksum covers them and both lengths.
//! A record that repeats a key leaves it out, unless it starts its block.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

use super::Extent;

pub(super) const BLOCK_HEADER: usize = 12;
/// A block ends with the record that fills it to this. A merge holds one block of each run.
pub(super) const BLOCK_BYTES: usize = 64 << 10;
/// The merge compares keys in columns of this many bytes.
pub(super) const COLUMN_BYTES: usize = 5;

/// How a key relates to the one before it in its run, or to the empty key if it is the first: the same, or
/// else one more than the number of the first column that differs. The merge needs nothing else to skip
/// common prefixes and to see where groups end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Relation(pub usize);

impl Relation {
    pub const SAME: Self = Self(0);
    /// Stands for this column and all later ones.
    pub const FARTHEST: Self = Self((1 << 14) - 2);

    /// Relates `key` to a key that is not greater, and that shares exactly `shared` bytes with it.
    #[inline]
    pub fn new(key: &[u8], shared: usize) -> Self {
        if shared == key.len() { Self::SAME } else { Self((shared / COLUMN_BYTES + 1).min(Self::FARTHEST.0)) }
    }

    /// Where the differing column starts. Meaningless for [`Self::SAME`].
    #[inline]
    pub fn offset(self) -> usize {
        self.0.wrapping_sub(1).wrapping_mul(COLUMN_BYTES)
    }
}

/// How many bytes two keys have in common at their start.
#[inline]
pub(super) fn shared_prefix(left: &[u8], right: &[u8]) -> usize {
    let mut shared = 0;
    for (left, right) in left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0) {
        let difference = u64::from_le_bytes(*left) ^ u64::from_le_bytes(*right);
        if difference != 0 {
            return shared + difference.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + left[shared..].iter().zip(&right[shared..]).take_while(|(left, right)| left == right).count()
}

/// Takes a map's sorted records.
pub(crate) trait RunSink {
    /// Whether a total order must come cut into its partitions, rather than as one run.
    const NEEDS_CUTS: bool;

    /// Lets `source` push the records of one partition. Partitions ascend, and empty ones are left out.
    fn take_run(&mut self, partition: u32, source: impl FnOnce(&mut Self) -> Result<()>) -> Result<()>;

    fn take(&mut self, relation: Relation, key: &[u8], value: &[u8]) -> Result<()>;
}

/// What holds a run.
#[derive(Clone)]
pub(crate) enum Store {
    /// Opened only while it is merged, since a reduce may have more runs than it can hold files open.
    Path(PathBuf),
    File(Arc<File>),
    Memory(Bytes),
}

/// Where a run is.
#[derive(Clone)]
pub(crate) struct Run {
    pub store: Store,
    pub extent: Extent,
    /// The map attempt that is to blame if it cannot be read.
    pub origin: Option<Arc<str>>,
}
