//! The settings that Streaming reads or gives to scripts, beyond those of every job, and their older names.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::Settings;

pub(super) const MAPPER: &str = "stream.map.streamprocessor";
pub(super) const COMBINER: &str = "stream.combine.streamprocessor";
pub(super) const REDUCER: &str = "stream.reduce.streamprocessor";
pub(super) const MAPPER_CLASS: &str = "mapred.mapper.class";
pub(super) const COMBINER_CLASS: &str = "mapred.combiner.class";
pub(super) const REDUCER_CLASS: &str = "mapred.reducer.class";
pub(super) const INPUT_FORMAT: &str = "mapred.input.format.class";
pub(super) const OUTPUT_FORMAT: &str = "mapred.output.format.class";
pub(super) const LAZY_OUTPUT: &str = "mapreduce.output.lazyoutputformat.outputformat";
pub(super) const PARTITIONER: &str = "mapred.partitioner.class";
pub(super) const COMPARATOR: &str = "mapreduce.job.output.key.comparator.class";
pub(super) const GROUPING_COMPARATOR: &str = "mapreduce.job.output.group.comparator.class";
pub(super) const PATH_FILTER: &str = "mapreduce.input.pathFilter.class";
pub(super) const MAP_KEY_CLASS: &str = "mapreduce.map.output.key.class";
pub(super) const MAP_VALUE_CLASS: &str = "mapreduce.map.output.value.class";
pub(super) const KEY_CLASS: &str = "mapreduce.job.output.key.class";
pub(super) const VALUE_CLASS: &str = "mapreduce.job.output.value.class";
pub(super) const KEY_FIELD_SEPARATOR: &str = "mapreduce.map.output.key.field.separator";
pub(super) const PARTITIONER_OPTIONS: &str = "mapreduce.partition.keypartitioner.options";
pub(super) const PARTITIONER_FIELDS: &str = "num.key.fields.for.partition";
pub(super) const COMPARATOR_OPTIONS: &str = "mapreduce.partition.keycomparator.options";
pub(super) const KEY_VALUE_SEPARATOR: &str = "mapreduce.input.keyvaluelinerecordreader.key.value.separator";
pub(super) const LINES_PER_MAP: &str = "mapreduce.input.lineinputformat.linespermap";
pub(super) const LONGEST_LINE: &str = "mapreduce.input.linerecordreader.line.maxlength";
pub(super) const RECURSIVE: &str = "mapreduce.input.fileinputformat.input.dir.recursive";
pub(super) const IGNORE_FOLDERS: &str =
    "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs";
pub(super) const COMPRESSION_TYPE: &str = "mapreduce.output.fileoutputformat.compress.type";
pub(super) const IGNORE_KEY: &str = "stream.map.input.ignoreKey";
pub(super) const MUST_SUCCEED: &str = "stream.non.zero.exit.is.failure";
pub(super) const TRUNCATE_LIMIT: &str = "stream.jobconf.truncate.limit";
pub(super) const REPORTER_PREFIX: &str = "stream.stderr.reporter.prefix";
pub(super) const DEFAULT_FS: &str = "fs.defaultFS";
pub(super) const MAP_VARIABLES: &str = "mapreduce.map.env";
pub(super) const REDUCE_VARIABLES: &str = "mapreduce.reduce.env";
pub(super) const INPUT_FOLDERS: &str = "mapreduce.input.fileinputformat.inputdir";
pub(super) const OUTPUT_FOLDER: &str = "mapreduce.output.fileoutputformat.outputdir";
pub(super) const CACHE_FILES: &str = "mapreduce.job.cache.files";
pub(super) const CACHE_ARCHIVES: &str = "mapreduce.job.cache.archives";
pub(super) const USER: &str = "mapreduce.job.user.name";
pub(super) const JOB_ID: &str = "mapreduce.job.id";
pub(super) const JOB_FOLDER: &str = "mapreduce.job.local.dir";
pub(super) const TASK_ID: &str = "mapreduce.task.id";
pub(super) const ATTEMPT_ID: &str = "mapreduce.task.attempt.id";
pub(super) const IS_MAP: &str = "mapreduce.task.ismap";
pub(super) const PARTITION: &str = "mapreduce.task.partition";
pub(super) const TASK_OUTPUT: &str = "mapreduce.task.output.dir";
pub(super) const INPUT_FILE: &str = "mapreduce.map.input.file";
pub(super) const INPUT_START: &str = "mapreduce.map.input.start";
pub(super) const INPUT_LENGTH: &str = "mapreduce.map.input.length";

const RENAMED: &[(&str, &str)] = &[
    (LAZY_OUTPUT, "mapred.lazy.output.format"),
    (COMPARATOR, "mapred.output.key.comparator.class"),
    (GROUPING_COMPARATOR, "mapred.output.value.groupfn.class"),
    (PATH_FILTER, "mapred.input.pathFilter.class"),
    (MAP_KEY_CLASS, "mapred.mapoutput.key.class"),
    (MAP_VALUE_CLASS, "mapred.mapoutput.value.class"),
    (KEY_CLASS, "mapred.output.key.class"),
    (VALUE_CLASS, "mapred.output.value.class"),
    (KEY_FIELD_SEPARATOR, "map.output.key.field.separator"),
    (PARTITIONER_OPTIONS, "mapred.text.key.partitioner.options"),
    (COMPARATOR_OPTIONS, "mapred.text.key.comparator.options"),
    (KEY_VALUE_SEPARATOR, "key.value.separator.in.input.line"),
    (LINES_PER_MAP, "mapred.line.input.format.linespermap"),
    (LONGEST_LINE, "mapred.linerecordreader.maxlength"),
    (RECURSIVE, "mapred.input.dir.recursive"),
    (COMPRESSION_TYPE, "mapred.output.compression.type"),
    (DEFAULT_FS, "fs.default.name"),
    (MAP_VARIABLES, "mapred.map.child.env"),
    (REDUCE_VARIABLES, "mapred.reduce.child.env"),
    (INPUT_FOLDERS, "mapred.input.dir"),
    (OUTPUT_FOLDER, "mapred.output.dir"),
    (CACHE_FILES, "mapred.cache.files"),
    (CACHE_ARCHIVES, "mapred.cache.archives"),
    (USER, "user.name"),
    (JOB_ID, "mapred.job.id"),
    (JOB_FOLDER, "job.local.dir"),
    (TASK_ID, "mapred.tip.id"),
    (ATTEMPT_ID, "mapred.task.id"),
    (IS_MAP, "mapred.task.is.map"),
    (PARTITION, "mapred.task.partition"),
    (TASK_OUTPUT, "mapred.work.output.dir"),
    (INPUT_FILE, "map.input.file"),
    (INPUT_START, "map.input.start"),
    (INPUT_LENGTH, "map.input.length"),
    ("mapreduce.job.priority", "mapred.job.priority"),
    ("mapreduce.map.output.compress.codec", "mapred.map.output.compression.codec"),
];

pub(super) fn current_name(key: &str) -> &str {
    RENAMED.iter().find(|(_, older)| *older == key).map_or(key, |(name, _)| name)
}

/// Sets a key, whichever of its names is given. As in Hadoop's tasks, an empty value unsets it.
pub(super) fn set(settings: &mut Settings, key: &str, value: &str) {
    let key = current_name(key);
    if value.is_empty() { settings.unset(key) } else { settings.set(key, value) }
}

/// A key's current name, and its older ones.
pub(super) fn names(key: &str) -> impl Iterator<Item = &str> {
    let ours = RENAMED.iter().filter(move |(name, _)| *name == key).map(|(_, older)| *older);
    [key].into_iter().chain(ours).chain(Settings::older_names(key).iter().copied())
}

/// A location as Hadoop's settings show it: always with a scheme.
pub(super) fn as_url(location: &OsStr) -> OsString {
    OsString::from_iter([if Path::new(location).is_absolute() { "file:" } else { "" }.as_ref(), location])
}
