//! From a split to the pairs that Hadoop's input formats give a mapper.

use std::ops::Range;

use anyhow::Result;

use super::keys::{KEY_VALUE_SEPARATOR, LONGEST_LINE};
use super::pairs::{Separator, Sink, Splitter};
use super::sequence;
use super::spec::{InputKind, input_kind};
use super::stage::Stage;
use crate::counters::MAP_INPUT_RECORDS;
use crate::input::{Batch, MapInput};
use crate::settings::DELIMITER;
use crate::{BinaryRecords, InputFormat, Lines, Settings};

pub(super) fn format(settings: &Settings) -> Result<Box<dyn InputFormat>> {
    Ok(match input_kind(settings)? {
        InputKind::Text | InputKind::KeyValue => Box::new(Lines::new(settings)),
        InputKind::NLine => Box::new(Lines::new(&Settings::default())),
        // This only tells the client's survey that the files are no text: they have a reader of their own.
        InputKind::Sequence { .. } => Box::new(BinaryRecords),
    })
}

pub(super) fn feed(input: MapInput, kind: InputKind, mapper: &mut Stage<impl Sink>) -> Result<()> {
    if let InputKind::Sequence { as_text } = kind {
        return sequence::read(input, as_text, &mut |key, value| mapper.push(key, value));
    }
    let settings = input.task.settings();
    // Hadoop counts a line's end too.
    let too_long = settings.get::<usize>(LONGEST_LINE)?.map(|limit| limit.saturating_sub(1));
    let separator = settings.text(KEY_VALUE_SEPARATOR).map(|text| &text[..text.ceil_char_boundary(1)]);
    let splitter = Splitter::Fields(Separator::new(separator.unwrap_or_default()), 1);
    let takes_whole_lines = mapper.ignores_keys()
        && kind != InputKind::KeyValue
        && too_long.is_none()
        && settings.text(DELIMITER).is_none();
    input.read_batches(|batch| {
        if takes_whole_lines && let Some(lines) = with_plain_ends(&batch) {
            return mapper.push_values(lines);
        }
        batch.records.iter().try_for_each(|record| {
            if too_long.is_some_and(|too_long| record.len() >= too_long) {
                input.task.counter(MAP_INPUT_RECORDS.0, MAP_INPUT_RECORDS.1).add(-1);
                return Ok(());
            }
            let line = &batch.data[record.clone()];
            if kind == InputKind::KeyValue {
                let (key, value) = splitter.split(line);
                return mapper.push(key, value);
            }
            let offset =
                Some(batch.offset + record.start as u64).filter(|&offset| offset != batch.first_offset);
            mapper.push(itoa::Buffer::new().format(offset.unwrap_or(0)).as_bytes(), line)
        })
    })
}

/// The batch's lines as they lie, if each ends in a plain LF.
fn with_plain_ends<'a>(batch: &'a Batch) -> Option<&'a [u8]> {
    let ends_in_lf = |line: &Range<usize>| batch.data.get(line.end) == Some(&b'\n');
    let lines = batch.records.first()?.start..batch.records.last()?.end + 1;
    batch.records.iter().all(ends_in_lf).then(|| &batch.data[lines])
}
