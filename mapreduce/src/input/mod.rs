//! From files to the records that a mapper takes.

mod feed;
mod format;
mod packing;
mod reader;
mod sources;

pub(crate) use feed::MapInput;
pub use feed::Record;
pub use format::{BinaryRecords, FixedLength, InputFormat, Lines, Splitting};
pub(crate) use packing::Packing;
pub(crate) use reader::{Batch, damaged, too_large};
pub(crate) use sources::lost;
