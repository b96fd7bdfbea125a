//! Dividing the input among maps, and choosing the number of reducers. Both follow from the input and the
//! settings alone, never from the cluster, so that a job gives the same bytes everywhere.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use prost::Message;
use ryarn_storage::{Status, Storage, in_parallel};

use crate::input::{InputFormat, Packing, Splitting};
use crate::settings::{MAX_MAPS, SPLIT_MAX, Tuning};
use crate::wire::{MESSAGE_LIMIT, Piece, Split};

const MIB: u64 = 1 << 20;
/// Enough tasks to keep a small machine busy, where the input is large enough to be worth it.
const SOME_TASKS: u64 = 8;
/// Beyond this many maps or reducers, tasks grow instead.
const MANY_MAPS: u64 = 10_000;
const MANY_REDUCERS: u64 = 1000;
/// What opening a file costs, in bytes of reading.
const OPEN_COST: u64 = 16 << 10;
/// What the pieces of one split may take of the message that gives it to a worker.
const MAX_SPLIT_MESSAGE_BYTES: usize = MESSAGE_LIMIT / 2;
const ASSUMED_COMPRESSION: u64 = 4;
const ROWS_PER_MAP: u64 = 2_500_000;
/// Past this many files, small ones are first looked into by their task, which then refuses them.
pub(crate) const FILES_LOOKED_INTO: usize = 2000;

pub(crate) struct InputFile {
    pub whole: Piece,
    /// On HDFS.
    pub block_size: Option<u64>,
    pub splittable: bool,
    /// Whether it lies in a subfolder of what the input names.
    pub is_nested: bool,
    /// An estimate of its bytes once decompressed.
    pub weight: u64,
}

/// Lists the input, and refuses what cannot be read.
pub(super) fn survey(
    storage: &Storage,
    inputs: &[OsString],
    format: &dyn InputFormat,
) -> Result<Vec<InputFile>> {
    ensure!(!inputs.is_empty(), "the job has no input; name at least one file or folder");
    let (is_text, may_split) = (format.is_text(), format.splitting() != Splitting::Never);
    let mut files = Vec::new();
    for (index, input) in (0..).zip(inputs) {
        let listed = storage.locate(input).and_then(|location| Ok((location.files()?, location)));
        let (listed, location) = listed.context("the input is not usable")?;
        let depth = location.path().iter().count();
        let describe = |(place, file): (usize, Status)| {
            let length = file.version.length;
            let look_into = place < FILES_LOOKED_INTO || length >= MIB;
            let packing = match look_into {
                true => Packing::of_file(&file, is_text)?,
                false => Packing::of(Some(file.location.path()), &[], is_text)
                    .with_context(|| format!("cannot read {}", file.location))?,
            };
            let expansion = if matches!(packing, Packing::Compressed(_)) { ASSUMED_COMPRESSION } else { 1 };
            anyhow::Ok(InputFile {
                splittable: look_into && packing == Packing::None && may_split,
                is_nested: file.location.path().iter().count() > depth + 1,
                block_size: file.block_size,
                weight: length.saturating_mul(expansion),
                whole: Piece {
                    path: file.location.to_bytes(),
                    start: 0,
                    length,
                    file_length: length,
                    stamp: file.version.stamp,
                    input: index,
                },
            })
        };
        files.extend(in_parallel(&location, (files.len()..).zip(listed).collect(), describe)?);
    }
    Ok(files)
}

/// Cuts large files evenly, within their blocks, and packs small ones together, all in input order.
pub(super) fn split_files(files: &[InputFile], tuning: &Tuning, combines: bool) -> Result<Vec<Split>> {
    let total =
        files.iter().fold(0u64, |total, file| total.saturating_add(file.weight).saturating_add(OPEN_COST));
    // A map's output is best sorted in one piece, and in the processor's cache. A combiner shrinks it, and
    // gains from seeing more.
    let (maps, largest) = if combines { (SOME_TASKS, 256 * MIB) } else { (8 * SOME_TASKS, 64 * MIB) };
    let least = tuning.maps.map_or(total / MANY_MAPS, |maps| total.div_ceil(maps));
    let target =
        if tuning.maps.is_some() { least } else { total.div_ceil(maps).clamp(4 * MIB, largest).max(least) };
    let [least, target] =
        [least, target].map(|size| size.clamp(*tuning.split_bytes.start(), *tuning.split_bytes.end()));

    let mut splits: Vec<Split> = Vec::new();
    let (mut room, mut message_bytes) = (0u64, 0);
    for file in files {
        // No split crosses the end of a stretch: one block, or as many as a split has to take.
        let stretch = file.block_size.map_or(u64::MAX, |block| block * (least / block).max(1));
        let parts = if file.splittable { file.weight.div_ceil(target.min(stretch)) } else { 1 };
        ensure!(
            parts.saturating_add(splits.len() as u64) <= MAX_MAPS,
            "the input would need over {MAX_MAPS} maps; raise {SPLIT_MAX}"
        );
        let cost = file.weight.saturating_add(OPEN_COST);
        message_bytes += file.whole.encoded_len();
        if parts > 1 {
            let piece = |(start, length)| Split {
                pieces: vec![Piece { start, length, ..file.whole.clone() }],
                ..Split::default()
            };
            for offset in (0..file.whole.length).step_by(stretch as usize) {
                let length = stretch.min(file.whole.length - offset);
                splits.extend(
                    divide(length, length.div_ceil(target))
                        .map(|(start, length)| piece((offset + start, length))),
                );
            }
            room = 0;
        } else if let Some(split) =
            splits.last_mut().filter(|_| cost <= room && message_bytes <= MAX_SPLIT_MESSAGE_BYTES)
        {
            split.pieces.push(file.whole.clone());
            room -= cost;
        } else {
            splits.push(Split { pieces: vec![file.whole.clone()], ..Split::default() });
            (room, message_bytes) = (target.saturating_sub(cost), file.whole.encoded_len());
        }
    }
    Ok(splits)
}

/// With Hadoop's boundaries, and at least its two maps.
pub(super) fn split_rows(rows: u64, tuning: &Tuning) -> Vec<Split> {
    let maps = tuning.maps.unwrap_or(rows.div_ceil(ROWS_PER_MAP).clamp(2, MANY_MAPS));
    divide(rows, maps)
        .map(|(start, length)| Split {
            pieces: vec![Piece { start, length, ..Piece::default() }],
            ..Split::default()
        })
        .collect()
}

/// The starts and lengths of `parts` even parts.
fn divide(total: u64, parts: u64) -> impl Iterator<Item = (u64, u64)> {
    let boundary = move |part: u64| (u128::from(total) * u128::from(part)).div_ceil(u128::from(parts)) as u64;
    (0..parts).map(move |part| (boundary(part), boundary(part + 1) - boundary(part)))
}

/// One for every 16 MiB at first, and for every 128 MiB once there are some.
pub(super) fn reducers_for(bytes: u64) -> u32 {
    bytes.div_ceil(16 * MIB).clamp(1, SOME_TASKS).max(bytes.div_ceil(128 * MIB)).min(MANY_REDUCERS) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn shapes(files: &[(u64, bool)]) -> Vec<Vec<u64>> {
        let file = |&(length, splittable): &(u64, bool)| InputFile {
            whole: Piece { length, ..Piece::default() },
            block_size: None,
            splittable,
            is_nested: false,
            weight: length,
        };
        let files: Vec<_> = files.iter().map(file).collect();
        let splits = split_files(&files, &Tuning::new(&Settings::default()).unwrap(), false).unwrap();
        splits.iter().map(|split| split.pieces.iter().map(|piece| piece.length).collect()).collect()
    }

    #[test]
    fn small_files_share_a_map_and_large_ones_are_cut_unless_they_cannot_be() {
        let files = [(10, true), (20, true), (6 * MIB, true), (9 * MIB, false), (0, true)];
        assert_eq!(shapes(&files), [vec![10, 20], vec![3 * MIB], vec![3 * MIB], vec![9 * MIB], vec![0]]);
    }

    #[test]
    fn splits_stay_within_blocks_unless_they_must_be_larger() {
        let lengths = |block: u64, settings: &[(&str, u64)]| {
            let whole = Piece { length: 13 * MIB, ..Piece::default() };
            let file = InputFile {
                whole,
                block_size: Some(block * MIB),
                splittable: true,
                is_nested: false,
                weight: 13 * MIB,
            };
            let settings =
                Settings(settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
            let splits = split_files(&[file], &Tuning::new(&settings).unwrap(), false).unwrap();
            splits.iter().map(|split| split.pieces[0].length / MIB).collect::<Vec<_>>()
        };
        assert_eq!(lengths(6, &[]), [3, 3, 3, 3, 1]);
        assert_eq!(lengths(2, &[]), [2, 2, 2, 2, 2, 2, 1]);
        assert_eq!(lengths(2, &[("mapreduce.input.fileinputformat.split.minsize", 7 * MIB)]), [6, 6, 1]);
    }

    #[test]
    fn no_split_names_more_files_than_fit_in_a_message() {
        let file = |_| InputFile {
            whole: Piece { path: vec![b'a'; 4000], ..Piece::default() },
            block_size: None,
            splittable: false,
            is_nested: false,
            weight: 0,
        };
        let files = Vec::from_iter((0..20_000).map(file));
        let tuning = Tuning { maps: Some(1), ..Tuning::new(&Settings::default()).unwrap() };
        let splits = split_files(&files, &tuning, false).unwrap();
        assert!(splits.len() == 3 && splits.iter().all(|split| split.encoded_len() < MESSAGE_LIMIT));
        assert_eq!(splits.iter().map(|split| split.pieces.len()).sum::<usize>(), files.len());
    }

    #[test]
    fn reducers_grow_with_the_input() {
        assert_eq!([0, 20 * MIB, 1000 * MIB, 10_240 * MIB, u64::MAX].map(reducers_for), [1, 2, 8, 80, 1000]);
    }
}
