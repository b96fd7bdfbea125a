//! A job's `key=value` settings: Hadoop's names, their defaults here, and their checks.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use ryarn_proto::Resources;

use crate::codec::Codec;

pub(crate) const JOB_NAME: &str = "mapreduce.job.name";
pub(crate) const QUEUE: &str = "mapreduce.job.queuename";
pub(crate) const REDUCES: &str = "mapreduce.job.reduces";
pub(crate) const MAPS: &str = "mapreduce.job.maps";
pub(crate) const MAP_MEMORY: &str = "mapreduce.map.memory.mb";
pub(crate) const REDUCE_MEMORY: &str = "mapreduce.reduce.memory.mb";
const MAP_VCORES: &str = "mapreduce.map.cpu.vcores";
pub(crate) const REDUCE_VCORES: &str = "mapreduce.reduce.cpu.vcores";
pub(crate) const MASTER_MEMORY: &str = "yarn.app.mapreduce.am.resource.mb";
const MASTER_ATTEMPTS: &str = "mapreduce.am.max-attempts";
const MAP_ATTEMPTS: &str = "mapreduce.map.maxattempts";
const REDUCE_ATTEMPTS: &str = "mapreduce.reduce.maxattempts";
pub(crate) const TASK_TIMEOUT: &str = "mapreduce.task.timeout";
const NODE_FAILURES: &str = "mapreduce.job.maxtaskfailures.per.tracker";
const SPECULATE_MAPS: &str = "mapreduce.map.speculative";
const SPECULATE_REDUCES: &str = "mapreduce.reduce.speculative";
const SLOWSTART: &str = "mapreduce.job.reduce.slowstart.completedmaps";
const SORT_MB: &str = "mapreduce.task.io.sort.mb";
const SPILL_PERCENT: &str = "mapreduce.map.sort.spill.percent";
const SORT_FACTOR: &str = "mapreduce.task.io.sort.factor";
const SHUFFLE_BUFFER: &str = "mapreduce.reduce.shuffle.input.buffer.percent";
const PARALLEL_COPIES: &str = "mapreduce.reduce.shuffle.parallelcopies";
pub(crate) const SPLIT_MIN: &str = "mapreduce.input.fileinputformat.split.minsize";
pub(crate) const SPLIT_MAX: &str = "mapreduce.input.fileinputformat.split.maxsize";
const COMPRESS_SHUFFLE: &str = "mapreduce.map.output.compress";
pub(crate) const COMPRESS_OUTPUT: &str = "mapreduce.output.fileoutputformat.compress";
pub(crate) const OUTPUT_CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
pub(crate) const DELIMITER: &str = "textinputformat.record.delimiter";
pub(crate) const SEPARATOR: &str = "mapreduce.output.textoutputformat.separator";

/// The keys that ryarn reads, each with its older names.
const KNOWN: &[(&str, &[&str])] = &[
    (JOB_NAME, &["mapred.job.name"]),
    (QUEUE, &["mapred.job.queue.name"]),
    (REDUCES, &["mapred.reduce.tasks"]),
    (MAPS, &["mapred.map.tasks"]),
    (MAP_MEMORY, &["mapred.job.map.memory.mb"]),
    (REDUCE_MEMORY, &["mapred.job.reduce.memory.mb"]),
    (MAP_VCORES, &[]),
    (REDUCE_VCORES, &[]),
    (MASTER_MEMORY, &[]),
    (MASTER_ATTEMPTS, &[]),
    (MAP_ATTEMPTS, &["mapred.map.max.attempts"]),
    (REDUCE_ATTEMPTS, &["mapred.reduce.max.attempts"]),
    (TASK_TIMEOUT, &["mapred.task.timeout"]),
    (NODE_FAILURES, &["mapred.max.tracker.failures"]),
    (SPECULATE_MAPS, &["mapred.map.tasks.speculative.execution"]),
    (SPECULATE_REDUCES, &["mapred.reduce.tasks.speculative.execution"]),
    (SLOWSTART, &["mapred.reduce.slowstart.completed.maps"]),
    (SORT_MB, &["io.sort.mb"]),
    (SPILL_PERCENT, &["io.sort.spill.percent"]),
    (SORT_FACTOR, &["io.sort.factor"]),
    (SHUFFLE_BUFFER, &["mapred.job.shuffle.input.buffer.percent"]),
    (PARALLEL_COPIES, &["mapred.reduce.parallel.copies"]),
    (SPLIT_MIN, &["mapred.min.split.size"]),
    (SPLIT_MAX, &["mapred.max.split.size"]),
    (COMPRESS_SHUFFLE, &["mapred.compress.map.output"]),
    (COMPRESS_OUTPUT, &["mapred.output.compress"]),
    (OUTPUT_CODEC, &["mapred.output.compression.codec"]),
    (DELIMITER, &[]),
    (SEPARATOR, &["mapred.textoutputformat.separator"]),
];

pub(crate) const MAX_REDUCERS: u32 = 50_000;
pub(crate) const MAX_MAPS: u64 = 2_000_000;
/// The most runs in one merge: each holds a file open, and the usual limit of open files is 1,024.
pub(crate) const MAX_FAN_IN: usize = 512;
/// What a task's process takes beside its large buffers.
const TASK_OVERHEAD_MIB: u64 = 32;
const MEMORY_RANGE_MIB: RangeInclusive<u64> = 64..=1 << 30;
const MIB: f64 = (1 << 20) as f64;

/// The `-D key=value` pairs that a job runs with.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub(crate) BTreeMap<String, String>);

fn current_name(key: &str) -> &str {
    KNOWN.iter().find(|(_, older)| older.contains(&key)).map_or(key, |(name, _)| name)
}

impl Settings {
    pub(crate) fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(current_name(key).into(), value.to_string());
    }

    pub(crate) fn unset(&mut self, key: &str) {
        self.0.remove(current_name(key));
    }

    pub(crate) fn older_names(key: &str) -> &'static [&'static str] {
        KNOWN.iter().find(|(name, _)| *name == key).map_or(&[], |(_, older)| older)
    }

    /// A setting as it was written.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(current_name(key)).map(String::as_str)
    }

    /// A setting, parsed. The error names the key.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().parse().map_err(|error| anyhow!("-D {key}={text}: {error}"));
        self.text(key).map(parse).transpose()
    }

    fn number<T>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "a whole number" };
        let parse = |text: &str| {
            let number = text.trim().parse().ok().filter(|number| range.contains(number));
            number.with_context(|| {
                format!("-D {key}={text}: give {kind} from {} to {}", range.start(), range.end())
            })
        };
        self.text(key).map(parse).transpose()
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool> {
        let Some(text) = self.text(key) else { return Ok(default) };
        text.trim().to_lowercase().parse().map_err(|_| anyhow!("-D {key}={text}: give true or false"))
    }

    fn task_size(&self, memory: &str, vcores: &str) -> Result<Resources> {
        let cores = self.number(vcores, 0.001..=100_000.0_f64)?.unwrap_or(1.0);
        Ok(Resources::new(
            self.number(memory, MEMORY_RANGE_MIB)?.unwrap_or(1024),
            (cores * 1000.0).round() as u64,
        ))
    }

    /// Each key that ryarn does not read but that looks like one that it does, with that one.
    pub(crate) fn near_misses(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let names = || KNOWN.iter().flat_map(|(name, older)| older.iter().chain([name]).copied());
        self.0.keys().filter(move |key| !names().any(|name| name == *key)).filter_map(move |key| {
            let lower = key.to_lowercase();
            let distance = |name: &str| match name.strip_suffix(&lower) {
                Some(start) if start.ends_with('.') && lower.contains('.') => 1,
                // The comparison takes time and memory in proportion to both lengths.
                _ if lower.len() > 2 * name.len() => usize::MAX,
                _ => strsim::damerau_levenshtein(&lower, name),
            };
            let nearest = names().min_by_key(|name| distance(name))?;
            (distance(nearest) <= 2).then_some((key.as_str(), nearest))
        })
    }
}

/// The settings that ryarn reads, checked, with their defaults.
#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    pub reducers: Option<u32>,
    pub maps: Option<u64>,
    pub split_bytes: RangeInclusive<u64>,
    pub map_size: Resources,
    pub reduce_size: Resources,
    pub master_memory_mib: Option<u64>,
    pub master_attempts: u32,
    pub map_attempts: u32,
    pub reduce_attempts: u32,
    pub task_timeout_millis: u64,
    pub node_failures: u32,
    pub speculate_maps: bool,
    pub speculate_reduces: bool,
    pub slowstart: f32,
    pub sort_bytes: usize,
    pub spill_share: f64,
    pub fan_in: usize,
    /// How much fetched map output a reduce holds in memory.
    pub fetch_bytes: usize,
    pub parallel_copies: usize,
    pub compress_shuffle: bool,
    pub output_codec: Option<Codec>,
    /// A record is in memory several times at once, so it may take a fifth of a task's.
    pub record_limit: usize,
}

impl Tuning {
    pub fn new(settings: &Settings) -> Result<Self> {
        let map_size = settings.task_size(MAP_MEMORY, MAP_VCORES)?;
        let reduce_size = settings.task_size(REDUCE_MEMORY, REDUCE_VCORES)?;
        let map_mib = map_size.memory_mib;
        let sort_mib =
            settings.number(SORT_MB, 0.001..=2047.0)?.unwrap_or((map_mib as f64 * 0.4).min(2047.0));
        ensure!(
            sort_mib <= (map_mib - TASK_OVERHEAD_MIB) as f64,
            "-D {SORT_MB}={sort_mib} does not fit a map of {map_mib} MiB, which needs {TASK_OVERHEAD_MIB} MiB \
             for itself; lower it, or raise {MAP_MEMORY}"
        );
        let fetch_share = settings.number(SHUFFLE_BUFFER, 0.0..=1.0)?.unwrap_or(0.7);
        let smallest_split = settings.number(SPLIT_MIN, 0..=u64::MAX)?.unwrap_or(0).max(1);
        let codec = settings.get::<Codec>(OUTPUT_CODEC)?.unwrap_or(Codec::Deflate);
        ensure!(settings.text(DELIMITER) != Some(""), "-D {DELIMITER} is empty; give what ends a record");
        Ok(Self {
            reducers: settings.number(REDUCES, 0..=MAX_REDUCERS)?,
            maps: settings.number(MAPS, 1..=MAX_MAPS)?,
            split_bytes: smallest_split
                ..=settings.number(SPLIT_MAX, 1..=u64::MAX)?.unwrap_or(u64::MAX).max(smallest_split),
            master_memory_mib: settings.number(MASTER_MEMORY, MEMORY_RANGE_MIB)?,
            master_attempts: settings.number(MASTER_ATTEMPTS, 1..=100)?.unwrap_or(2),
            map_attempts: settings.number(MAP_ATTEMPTS, 1..=100)?.unwrap_or(4),
            reduce_attempts: settings.number(REDUCE_ATTEMPTS, 1..=100)?.unwrap_or(4),
            task_timeout_millis: settings.number(TASK_TIMEOUT, 0..=u64::MAX)?.unwrap_or(600_000),
            node_failures: settings.number(NODE_FAILURES, 1..=u32::MAX)?.unwrap_or(3),
            speculate_maps: settings.flag(SPECULATE_MAPS, true)?,
            speculate_reduces: settings.flag(SPECULATE_REDUCES, true)?,
            slowstart: settings.number(SLOWSTART, 0.0..=1.0)?.unwrap_or(0.05),
            sort_bytes: (sort_mib * MIB) as usize,
            spill_share: settings.number(SPILL_PERCENT, 0.01..=1.0)?.unwrap_or(0.8),
            fan_in: settings.number(SORT_FACTOR, 2..=1_000_000)?.unwrap_or(MAX_FAN_IN).min(MAX_FAN_IN),
            // The other half is for the merge, the reducer and the output.
            fetch_bytes: ((reduce_size.memory_mib - TASK_OVERHEAD_MIB) as f64 * MIB * fetch_share / 2.0)
                as usize,
            parallel_copies: settings.number(PARALLEL_COPIES, 1..=1000)?.unwrap_or(5),
            compress_shuffle: settings.flag(COMPRESS_SHUFFLE, false)?,
            output_codec: settings.flag(COMPRESS_OUTPUT, false)?.then_some(codec),
            record_limit: (map_mib.min(reduce_size.memory_mib).min(4096) << 20) as usize / 5,
            map_size,
            reduce_size,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        let mut settings = Settings::default();
        pairs.iter().for_each(|(key, value)| settings.set(key, value));
        settings
    }

    #[test]
    fn old_names_set_the_same_thing() {
        let tuning =
            Tuning::new(&settings(&[("io.sort.mb", "7"), ("mapred.output.compress", "TRUE")])).unwrap();
        assert_eq!((tuning.sort_bytes, tuning.output_codec), (7 << 20, Some(Codec::Deflate)));
    }

    #[test]
    fn a_bad_value_names_its_key() {
        let bad = [
            (REDUCES, "-1"),
            (SPILL_PERCENT, "80"),
            (SLOWSTART, "NaN"),
            (SORT_MB, "1000"),
            (OUTPUT_CODEC, "lzo"),
        ];
        for (key, value) in bad {
            let error = Tuning::new(&settings(&[(key, value)])).unwrap_err().to_string();
            assert!(error.contains(key), "{error}");
        }
    }

    #[test]
    fn only_near_misses_are_reported() {
        let settings =
            settings(&[("mapreduce.job.reducers", "2"), ("spill.percent", "1"), ("my.key", ""), (MAPS, "1")]);
        let misses: Vec<_> = settings.near_misses().collect();
        assert_eq!(misses, [("mapreduce.job.reducers", REDUCES), ("spill.percent", "io.sort.spill.percent")]);
    }

    #[test]
    fn the_guide_lists_every_key() {
        let guide = include_str!("../../docs/jobs.md");
        KNOWN.iter().for_each(|(key, _)| assert!(guide.contains(&format!("`{key}`")), "{key}"));
    }
}
