//! Hadoop's SequenceFile. Its numbers are big-endian, or else in Hadoop's variable length.
//!
//! ```text
//! header = "SEQ", version, key class, value class, is compressed, is in blocks, codec class, metadata, mark
//! sync   = -1 (i32), mark (16 bytes)
//! record = length (i32), key length (i32), key, value (compressed by itself, if at all)
//! block  = sync, records (variable), then each with its length and compressed:
//!          the keys' lengths, the keys, the values' lengths, the values
//! ```
//!
//! Syncs stand between records now and then, so that a split can find its first.

mod read;
mod writable;
mod write;

pub(super) use read::{Header, read, read_whole};
pub(super) use writable::Writable;
pub(super) use write::{Record, Writer};

/// The bytes between two syncs, and so the least size of a split.
pub(super) const SYNC_INTERVAL: u64 = 100 << 10;
const SYNC_ESCAPE: [u8; 4] = [0xff; 4];
const VERSION: u8 = 6;

type Mark = [u8; 16];
