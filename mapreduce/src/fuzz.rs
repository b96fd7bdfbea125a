//! What must hold of this crate's parsers for any bytes.

use std::cmp::Reverse;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ryarn_fuzzing::{Parser, texts};
use ryarn_storage::{Location, Version};

use crate::builtin::java_pattern::JavaPattern;
use crate::codec::{Codec, Compressor};
use crate::datum::decode_whole;
use crate::input::{MapInput, Packing};
use crate::settings::{DELIMITER, MAP_MEMORY};
use crate::task::JobContext;
use crate::wire::{Piece, TaskPlan};
use crate::{BinaryRecords, Datum, InputFormat, Lines, Splitting, Task, engine, streaming};

/// A few compressed bytes may rightly stand for more records than there is time to read.
pub(crate) const MOST_RECORDS: usize = 10_000;

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser { name: "lines", check: lines, samples: files_of_lines },
    Parser { name: "datum", check: datum, samples: data },
    Parser {
        name: "java-pattern",
        check: java_pattern,
        samples: || texts(&[r"(?i)(é|\w+)\p{Upper}{2}\b", r"[^\s--~:]\Q.*\E\x{41}\Z"]),
    },
    engine::fuzz::MAP_OUTPUT,
    streaming::fuzz::FLAGS,
    streaming::fuzz::KEY_FIELDS,
    streaming::fuzz::SEQUENCE_FILE,
    streaming::fuzz::WRITABLE,
    streaming::fuzz::AGGREGATE,
    streaming::fuzz::SCRIPT_TEXT,
];

/// The smallest that there can be, and so the one with the lowest limit on records.
pub(crate) fn task(settings: &[(&str, &str)]) -> Task {
    let settings = settings.iter().chain(&[(MAP_MEMORY, "64")]);
    let settings = settings.map(|&(key, value)| (key.into(), value.into())).collect();
    let plan = TaskPlan { settings, ..TaskPlan::default() };
    Task::new(Arc::new(JobContext::new(plan, Arc::default(), Default::default(), "".into()).unwrap()))
}

/// Gives `read` a file of these bytes: as one piece, and as two that meet at `cut`.
pub(crate) fn whole_and_cut<T>(bytes: &[u8], cut: usize, read: impl Fn(&[Piece]) -> T) -> [T; 2] {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let status = Location::local(file.path()).and_then(|file| file.status()).unwrap();
    let (Version { length, stamp }, path) = (status.version, status.location.to_bytes());
    let whole = Piece { path, length, file_length: length, stamp, ..Piece::default() };
    let cut = (cut as u64).min(length);
    let halves = [(0, cut), (cut, length - cut)].into_iter().filter(|&(_, length)| length > 0);
    let halves = Vec::from_iter(halves.map(|(start, length)| Piece { start, length, ..whole.clone() }));
    [read(&[whole]), read(&halves)]
}

fn records(input: MapInput) -> Result<Vec<Vec<u8>>> {
    let mut records = Vec::new();
    input.read_batches(|batch| {
        ensure!(records.len() + batch.records.len() <= MOST_RECORDS);
        records.extend(batch.records.iter().map(|record| batch.data[record.clone()].to_vec()));
        Ok(())
    })?;
    Ok(records)
}

/// The first byte says where two maps meet, and the second what the format is.
fn lines(bytes: &[u8]) -> bool {
    let [cut, kind, file @ ..] = bytes else { return false };
    let delimiter = [None, Some("ab"), Some("\n\n"), None][usize::from(kind % 4)];
    let task = task(delimiter.map(|delimiter| (DELIMITER, delimiter)).as_slice());
    let lines = Lines::new(task.settings());
    let format: &dyn InputFormat = if kind % 4 == 3 { &BinaryRecords } else { &lines };
    let is_plain = Packing::of(None, &file[..file.len().min(512)], true).is_ok_and(|it| it == Packing::None);
    let can_be_cut = is_plain && format.splitting() != Splitting::Never;
    let read = |pieces: &[Piece]| records(MapInput { task: &task, format, pieces }).ok();
    let [whole, halves] = whole_and_cut(file, if can_be_cut { usize::from(*cut) } else { 0 }, read);
    assert_eq!(whole, halves);
    whole.is_some()
}

fn files_of_lines() -> Vec<Vec<u8>> {
    let compressed = [Codec::Gzip, Codec::Deflate, Codec::Zstd]
        .map(|codec| [b"\0\0", Compressor::new(codec).compress(b"\xff\xfea\0\n\0b\0").unwrap()].concat());
    let plain = texts(&["\x05\0\u{feff}a\r\nb\r\rc\n\nd", "\x02\x01xabyaabz", "\0\x03\x01\0\0\0a\0\0\0\0"]);
    [plain, compressed.into()].concat()
}

#[derive(Debug, PartialEq, Datum)]
enum Sample<'a> {
    Numbers(i64, Reverse<u32>, Option<i8>, bool, [u8; 2]),
    Texts { first: &'a str, list: Vec<Reverse<&'a [u8]>>, last: String },
}

fn encoded(sample: &Sample) -> Vec<u8> {
    let mut bytes = Vec::new();
    sample.encode(true, &mut bytes);
    bytes
}

fn datum(bytes: &[u8]) -> bool {
    let _ = decode_whole::<(f32, Reverse<f64>)>(&mut bytes.to_vec());
    let mut bytes = bytes.to_vec();
    let Ok(sample) = decode_whole::<Sample>(&mut bytes) else { return false };
    assert_eq!(decode_whole::<Sample>(&mut encoded(&sample)).unwrap(), sample);
    true
}

fn data() -> Vec<Vec<u8>> {
    let texts = Sample::Texts { first: "a\0\x01", list: vec![Reverse(b"\0b")], last: "é".into() };
    [Sample::Numbers(-70_000, Reverse(300), Some(-3), true, [1, 2]), texts].iter().map(encoded).collect()
}

fn java_pattern(bytes: &[u8]) -> bool {
    let Ok(pattern) = JavaPattern::new(&String::from_utf8_lossy(bytes), 0) else { return false };
    assert!(pattern.matches(bytes).count() <= bytes.len() + 1);
    true
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
