//! What must hold of the readers of map output for any bytes.

use anyhow::Result;
use ryarn_fuzzing::Parser;

use super::run_writer::block_header;
use super::{Extent, Merge, Run, Store};

pub(crate) const MAP_OUTPUT: Parser = Parser {
    name: "map-output",
    check: map_output,
    samples: || {
        vec![b"\0\x01\x02\x01abx\0\x02\0\x01\x81\0\x01cy".into(), b"\x05\x15\0\x01\0\x50\0\0\0\0\0".into()]
    },
};

fn merge_with_itself(data: Vec<u8>) -> Result<()> {
    let extent = Extent { length: data.len() as u64, largest_block: 1 << 20, ..Extent::default() };
    let run = Run { store: Store::Memory(data.into()), extent, origin: None };
    let mut merge = Merge::new(&[run.clone(), run])?;
    while !merge.is_done() {
        assert!(merge.key().len() + merge.value().len() <= 1 << 20);
        merge.advance()?;
    }
    Ok(())
}

/// The bytes stand for an index's entry, for a run, and for a block whose checksum is right. For that, the first
/// says how much the rest gains by decompression.
fn map_output(bytes: &[u8]) -> bool {
    assert!(Extent::decode(bytes).ok().is_none_or(|extent| extent.encode() == bytes));
    let _ = merge_with_itself(bytes.into());
    let [gain, stored @ ..] = bytes else { return false };
    let header = block_header(stored.len() + usize::from(*gain), &[stored]);
    merge_with_itself([&header, stored].concat().repeat(2)).is_ok()
}
