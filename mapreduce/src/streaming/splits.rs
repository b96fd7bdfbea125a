//! Dividing the input as Hadoop does, since scripts and the parts of a map-only job show how it was divided.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use ryarn_storage::{Location, Storage, Version, in_parallel};

use super::keys::{IGNORE_FOLDERS, LINES_PER_MAP, MAP_KEY_CLASS, RECURSIVE};
use super::sequence::{self, Header, Writable};
use super::spec::{Code, InputKind, Spec};
use crate::client::{FILES_LOOKED_INTO, InputFile};
use crate::input::{Packing, too_large};
use crate::settings::{MAPS, MAX_MAPS, SPLIT_MIN, Tuning};
use crate::wire::{Piece, Split};
use crate::{InputFormat, Lines, Settings};

/// What Hadoop takes for the block size of a local file or an object.
const BLOCK_BYTES: u64 = 32 << 20;
/// The last split may be this many times the size of the others.
const SLOP: f64 = 1.1;

/// Also adds to `settings` what only the input shows.
pub(super) fn split(
    mut files: Vec<InputFile>,
    storage: &Storage,
    settings: &mut Settings,
    tuning: &Tuning,
) -> Result<Vec<Split>> {
    let spec = Spec::new(settings, tuning.reducers.unwrap_or(1))?;
    if settings.flag(IGNORE_FOLDERS, false)? && !settings.flag(RECURSIVE, false)? {
        files.retain(|file| !file.is_nested);
    }
    let is_sequence = matches!(spec.input, InputKind::Sequence { .. });
    if is_sequence {
        // A MapFile is a folder of two SequenceFiles, of which one only points into the other.
        let map_files: HashSet<_> =
            files.iter().filter_map(|file| file.whole.path.strip_suffix(b"/data").map(Vec::from)).collect();
        files.retain(|file| {
            file.whole.path.strip_suffix(b"/index").is_none_or(|folder| !map_files.contains(folder))
        });
        check_headers(&files, storage, &spec, settings)?;
    }
    let total = files.iter().fold(0u64, |total, file| total.saturating_add(file.whole.length));
    let goal = total / tuning.maps.unwrap_or(2);
    let smallest = (*tuning.split_bytes.start()).max(if is_sequence { sequence::SYNC_INTERVAL } else { 1 });
    let lines_per_map = settings.get::<std::num::NonZeroU64>(LINES_PER_MAP)?.map_or(1, u64::from);

    ensure!(
        files.len() as u64 <= MAX_MAPS,
        "the input has over {MAX_MAPS} files, and Streaming gives each its own map; join them into fewer"
    );
    let sizing_key = if spec.input == InputKind::NLine { LINES_PER_MAP } else { SPLIT_MIN };
    // Without their paths, until it is known that they are not too many.
    let mut pieces = Vec::new();
    for file in &files {
        let mut add = |start, length| {
            ensure!(
                (pieces.len() as u64) < MAX_MAPS,
                "the input would need over {MAX_MAPS} maps; raise {sizing_key}"
            );
            pieces.push((&file.whole, start, length));
            Ok(())
        };
        if spec.input == InputKind::NLine {
            let location = storage.locate_bytes(&file.whole.path)?;
            by_lines(&location, lines_per_map, tuning.record_limit, add)
                .with_context(|| format!("cannot split {location}"))?;
        } else if file.splittable || is_sequence {
            let size = goal.min(file.block_size.unwrap_or(BLOCK_BYTES)).max(smallest);
            by_size(file.whole.length, size).try_for_each(|(start, length)| add(start, length))?;
        } else {
            add(0, file.whole.length)?;
        }
    }
    pieces.sort_by_key(|&(.., length)| Reverse(length));
    settings.set(MAPS, pieces.len().max(1));
    let pieces = pieces.into_iter().map(|(whole, start, length)| Piece { start, length, ..whole.clone() });
    Ok(pieces.map(|piece| Split { pieces: vec![piece], ..Split::default() }).collect())
}

/// Starts and lengths. An empty file has one split too.
fn by_size(length: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
    let from = move |start: u64| {
        (start, if (length - start) as f64 / size as f64 > SLOP { size } else { length - start })
    };
    std::iter::successors(Some(from(0)), move |(start, taken)| {
        (start + taken < length).then(|| from(start + taken))
    })
}

/// A split owns the lines that start after its first byte and at most at its end, so each lies one byte early.
fn by_lines(
    location: &Location,
    lines_per_map: u64,
    longest_line: usize,
    mut add: impl FnMut(u64, u64) -> Result<()>,
) -> Result<()> {
    let file = location.status()?;
    if Packing::of_file(&file, true)? != Packing::None {
        bail!("NLineInputFormat needs plain UTF-8 text; decompress or convert the file");
    }
    let mut reader = file.location.open_version(file.version, 0..file.version.length)?;
    let (format, mut buffer, mut lines) = (Lines::new(&Settings::default()), Vec::new(), Vec::new());
    // Where the split that is being measured starts, where the buffer does, and how many lines came before.
    let (mut start, mut offset, mut count) = (0, 0, 0u64);
    loop {
        let wanted = buffer.len().max(1 << 20) as u64;
        let at_end = reader.by_ref().take(wanted).read_to_end(&mut buffer)? == 0;
        lines.clear();
        let used = format.cut(&buffer, at_end, &mut lines)?;
        for line in &lines {
            let end = (offset + line.start as u64).saturating_sub(1);
            // No split can start after an empty first line, which therefore joins the next.
            if count.is_multiple_of(lines_per_map) && end > 0 {
                add(start, end - start)?;
                start = end;
            }
            count += 1;
        }
        buffer.drain(..used);
        ensure!(buffer.len() <= longest_line, too_large("a line", longest_line));
        offset += used as u64;
        if at_end {
            return if count > 0 { add(start, offset - 1 - start) } else { Ok(()) };
        }
    }
}

/// Refuses what no task could read. Without a mapper, keys keep their class, which decides how they sort.
fn check_headers(files: &[InputFile], storage: &Storage, spec: &Spec, settings: &mut Settings) -> Result<()> {
    let files: Vec<_> = files.iter().take(FILES_LOOKED_INTO).map(|file| &file.whole).collect();
    let Some(first) = files.first() else { return Ok(()) };
    let headers = in_parallel(&storage.locate_bytes(&first.path)?, files.clone(), |file| {
        let location = storage.locate_bytes(&file.path)?;
        let version = Version { length: file.file_length, stamp: file.stamp };
        Header::of(&location, version).with_context(|| format!("cannot read {location}"))
    })?;
    if spec.input == (InputKind::Sequence { as_text: false }) && matches!(spec.mapper, Code::Identity) {
        let key = headers[0].key;
        for (file, header) in files.iter().zip(&headers) {
            ensure!(
                (header.key, header.value) == (key, Writable::Text)
                    && matches!(key, Writable::Text | Writable::Long),
                "{} holds {} and {}, which ryarn passes on only as text; \
                 give a -mapper, or -inputformat SequenceFileAsTextInputFormat",
                String::from_utf8_lossy(&file.path),
                header.key.class(),
                header.value.class()
            );
        }
        settings.set(MAP_KEY_CLASS, key.class());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_rest_joins_the_last_split() {
        let splits = |length, size| by_size(length, size).collect::<Vec<_>>();
        assert_eq!(splits(21, 10), [(0, 10), (10, 11)]);
        assert_eq!(splits(22, 10), [(0, 10), (10, 10), (20, 2)]);
        assert_eq!(splits(0, 1), [(0, 0)]);
    }
}
