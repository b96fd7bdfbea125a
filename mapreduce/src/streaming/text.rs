//! Showing a job's files to people.

use std::io::{BufReader, Read};

use anyhow::Result;
use ryarn_storage::{ReadBuffer, Status};

use super::sequence;
use crate::input::Packing;

const READ_BYTES: usize = 128 << 10;

/// Gives `take` a file's content, piece by piece while it returns true: without its compression, and with a
/// SequenceFile's records as lines.
pub fn read_as_text(file: &Status, take: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
    let mut stored =
        BufReader::with_capacity(READ_BYTES, file.location.open_version(file.version, 0..u64::MAX)?);
    let mut head = Vec::new();
    stored.by_ref().take(512).read_to_end(&mut head)?;
    let content = head.chain(stored);
    let mut text: Box<dyn Read> = match head[..] {
        [] => return Ok(()),
        [b'S', b'E', b'Q', ..b'\t', ..] => {
            drop(content);
            return sequence::read_whole(file, &mut |key, value| {
                [key, b"\t", value, b"\n"].into_iter().all(&mut *take)
            });
        }
        _ => match Packing::of(Some(file.location.path()), &head, true)? {
            Packing::Compressed(codec) => codec.decoder(content)?,
            _ => Box::new(content),
        },
    };
    let mut buffer = ReadBuffer::new();
    while buffer.next_of(&mut text)?.is_some_and(&mut *take) {}
    Ok(())
}
