//! What a Streaming job does, as its settings say. Whatever ryarn cannot do is refused here, by name.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::key_fields::KeyFields;
use super::keys::*;
use super::order::Order;
use super::pairs::{Joiner, Separator, Splitter};
use super::partition::Partitioner;
use super::process::split_words;
use super::sequence::Writable;
use crate::Settings;

/// A mapper, a combiner or a reducer.
pub(super) enum Code {
    Identity,
    Aggregate { is_final: bool },
    Command(Command),
}

pub(super) struct Command {
    pub role: &'static str,
    pub text: String,
    pub stdin: Joiner,
    pub stdout: Splitter,
    pub must_succeed: bool,
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the {} `{:.300}`", self.role, self.text)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum InputKind {
    Text,
    KeyValue,
    NLine,
    /// `as_text` shows bytes in hexadecimal.
    Sequence {
        as_text: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputKind {
    Text,
    /// `in_blocks` counts if the output is compressed.
    Sequence {
        compresses: bool,
        in_blocks: bool,
    },
}

pub(super) struct Spec {
    pub input: InputKind,
    pub mapper: Code,
    pub combiner: Option<Code>,
    pub reducer: Code,
    pub order: Order,
    pub partitioner: Partitioner,
    pub output: OutputKind,
    /// The classes of the keys and values that the mapper gives, and of those in the output.
    pub mapped: (Writable, Writable),
    pub written: (Writable, Writable),
}

impl Spec {
    pub fn new(settings: &Settings, reducers: u32) -> Result<Self> {
        refuse_other_classes(settings)?;
        let input = input_kind(settings)?;
        let (map_stdin, map_stdout) = pipes(settings, "map")?;
        let (reduce_stdin, reduce_stdout) = pipes(settings, "reduce")?;
        let ignores_key = map_stdin != Joiner::Key && settings.flag(IGNORE_KEY, input == InputKind::Text)?;
        let map_stdin = if ignores_key { Joiner::Value } else { map_stdin };
        // Hadoop cuts a combiner's lines as it does the reducer's, which would cut a key of several fields short.
        let combine_stdout = match (&map_stdout, &reduce_stdout) {
            (Splitter::Fields(ours, _), Splitter::Fields(theirs, _)) if ours != theirs => {
                reduce_stdout.clone()
            }
            (Splitter::Fields(separator, fields), _) => Splitter::Recombined(separator.clone(), *fields),
            _ => Splitter::Key,
        };
        let mapper = code(settings, "mapper", [MAPPER, MAPPER_CLASS], map_stdin, map_stdout)?;
        let combiner =
            code(settings, "combiner", [COMBINER, COMBINER_CLASS], reduce_stdin.clone(), combine_stdout)?;
        let reducer = match reducers {
            0 => Code::Identity,
            _ => code(settings, "reducer", [REDUCER, REDUCER_CLASS], reduce_stdin, reduce_stdout)?,
        };

        let read_key = match (input, settings.text(MAP_KEY_CLASS).and_then(Writable::named)) {
            (InputKind::Text | InputKind::NLine, _) => Writable::Long,
            (InputKind::Sequence { as_text: false }, Some(Writable::Long)) => Writable::Long,
            _ => Writable::Text,
        };
        let mapped = mapper.classes((read_key, Writable::Text));
        let has_long_keys = mapped.0 == Writable::Long;
        let is_combined = !matches!(combiner, Code::Identity) && reducers > 0;
        ensure!(
            !(has_long_keys && is_combined),
            "a combiner needs keys of text; give a -mapper, such as cat"
        );
        Ok(Self {
            input,
            order: order(settings, has_long_keys)?,
            partitioner: partitioner(settings, has_long_keys)?,
            output: output_kind(settings)?,
            mapped,
            written: reducer.classes(mapped),
            mapper,
            combiner: is_combined.then_some(combiner),
            reducer,
        })
    }
}

impl Code {
    fn classes(&self, given: (Writable, Writable)) -> (Writable, Writable) {
        match self {
            Self::Identity => given,
            Self::Command(Command { stdout: Splitter::Key, .. }) => (Writable::Text, Writable::Null),
            _ => (Writable::Text, Writable::Text),
        }
    }
}

/// Which of `known` the setting `key` names, with or without its package in Hadoop. The first is the default.
fn class<T: Copy>(settings: &Settings, key: &str, role: &str, known: &[(&str, T)]) -> Result<T> {
    let name = settings.text(key).map_or(known[0].0, str::trim);
    let is_hadoops =
        ["org.apache.hadoop.mapred", "org.apache.hadoop.io."].iter().any(|start| name.starts_with(start));
    let short = name.rsplit('.').next().filter(|_| is_hadoops).unwrap_or(name);
    let found = known.iter().find(|(known, _)| *known == short).map(|(_, meaning)| *meaning);
    found.with_context(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("ryarn runs no Java, so it lacks the {role} {name}; it has {}", names.join(", "))
    })
}

fn refuse_other_classes(settings: &Settings) -> Result<()> {
    let plugs = [
        GROUPING_COMPARATOR,
        PATH_FILTER,
        "mapred.map.runner.class",
        "mapred.output.committer.class",
        "stream.io.identifier.resolver.class",
        "stream.recordreader.class",
        "mapreduce.job.map.class",
        "mapreduce.job.combine.class",
        "mapreduce.job.reduce.class",
        "mapreduce.job.combiner.group.comparator.class",
        "mapreduce.job.inputformat.class",
        "mapreduce.job.outputformat.class",
        "mapreduce.job.partitioner.class",
    ];
    for (key, name) in plugs.into_iter().filter_map(|key| Some((key, settings.text(key)?))) {
        ensure!(
            name.starts_with("org.apache.hadoop.mapred.FileOutputCommitter")
                || name.ends_with("mapred.MapRunner"),
            "ryarn runs no Java, so it lacks the class {name} ({key}); do that work in a script"
        );
    }
    for key in [MAP_KEY_CLASS, MAP_VALUE_CLASS, KEY_CLASS, VALUE_CLASS] {
        class(settings, key, key, &[("Text", ()), ("LongWritable", ()), ("NullWritable", ())])?;
    }
    Ok(())
}

pub(super) fn input_kind(settings: &Settings) -> Result<InputKind> {
    let known = [
        ("TextInputFormat", InputKind::Text),
        ("KeyValueTextInputFormat", InputKind::KeyValue),
        ("NLineInputFormat", InputKind::NLine),
        ("SequenceFileInputFormat", InputKind::Sequence { as_text: false }),
        ("SequenceFileAsTextInputFormat", InputKind::Sequence { as_text: true }),
    ];
    class(settings, INPUT_FORMAT, "input format", &known)
}

pub(super) fn output_kind(settings: &Settings) -> Result<OutputKind> {
    let known = [("TextOutputFormat", false), ("SequenceFileOutputFormat", true)];
    if !class(settings, OUTPUT_FORMAT, "output format", &known)? {
        return Ok(OutputKind::Text);
    }
    let kind = settings.text(COMPRESSION_TYPE).unwrap_or("RECORD");
    match &*kind.trim().to_uppercase() {
        kind @ ("NONE" | "RECORD" | "BLOCK") => {
            Ok(OutputKind::Sequence { compresses: kind != "NONE", in_blocks: kind == "BLOCK" })
        }
        _ => bail!("-D {COMPRESSION_TYPE}={kind}: give NONE, RECORD or BLOCK"),
    }
}

/// How the commands of one `side`, `map` or `reduce`, read and write.
fn pipes(settings: &Settings, side: &str) -> Result<(Joiner, Splitter)> {
    let separator = |end: &str| match settings.text(&format!("stream.{side}.{end}")).unwrap_or("text").trim()
    {
        format if format.eq_ignore_ascii_case("keyonlytext") => Ok(None),
        format if format.eq_ignore_ascii_case("text") => {
            let text = settings.text(&format!("stream.{side}.{end}.field.separator"));
            Ok(Some(Separator::new(text.unwrap_or_default())))
        }
        format => Err(anyhow!(
            "ryarn lacks the format {format} (-io, stream.{side}.{end}); it has text and keyonlytext"
        )),
    };
    let fields = settings.get::<i32>(&format!("stream.num.{side}.output.key.fields"))?.unwrap_or(1).max(1);
    let splitter =
        separator("output")?.map_or(Splitter::Key, |separator| Splitter::Fields(separator, fields as usize));
    Ok((separator("input")?.map_or(Joiner::Key, Joiner::Both), splitter))
}

fn code(
    settings: &Settings,
    role: &'static str,
    [command_key, class_key]: [&str; 2],
    stdin: Joiner,
    stdout: Splitter,
) -> Result<Code> {
    if let Some(text) = settings.text(command_key) {
        ensure!(!split_words(text).is_empty(), "the {role} has no words; give a command");
        let must_succeed = settings.flag(MUST_SUCCEED, true)?;
        return Ok(Code::Command(Command { role, text: text.into(), stdin, stdout, must_succeed }));
    }
    let known: &[_] = match role {
        "mapper" => &[("IdentityMapper", None)],
        "combiner" => &[("IdentityReducer", None), ("ValueAggregatorCombiner", Some(false))],
        _ => &[("IdentityReducer", None), ("ValueAggregatorReducer", Some(true))],
    };
    Ok(class(settings, class_key, role, known)?
        .map_or(Code::Identity, |is_final| Code::Aggregate { is_final }))
}

fn key_fields(settings: &Settings, key: &str, options: &str) -> Result<KeyFields> {
    let separator = Separator::new(settings.text(KEY_FIELD_SEPARATOR).unwrap_or_default());
    KeyFields::parse(options, separator)
        .with_context(|| format!("-D {key}={}", settings.text(key).unwrap_or(options)))
}

fn order(settings: &Settings, has_long_keys: bool) -> Result<Order> {
    let known = [("Text$Comparator", false), ("KeyFieldBasedComparator", true)];
    let has_fields = class(settings, COMPARATOR, "comparator", &known)?;
    let options = settings.text(COMPARATOR_OPTIONS).filter(|_| has_fields).or(has_long_keys.then_some("-n"));
    options.map_or(Ok(Order::Bytes), |options| {
        key_fields(settings, COMPARATOR_OPTIONS, options).map(Order::Fields)
    })
}

fn partitioner(settings: &Settings, has_long_keys: bool) -> Result<Partitioner> {
    let known = [("HashPartitioner", false), ("KeyFieldBasedPartitioner", true)];
    if !class(settings, PARTITIONER, "partitioner", &known)? {
        return Ok(if has_long_keys { Partitioner::Long } else { Partitioner::Text });
    }
    let fields = match (settings.get::<u32>(PARTITIONER_FIELDS)?, settings.text(PARTITIONER_OPTIONS)) {
        (Some(0), _) | (None, None) => return Ok(Partitioner::JavaString),
        (Some(count), _) => key_fields(settings, PARTITIONER_FIELDS, &format!("-k1,{count}")),
        (None, Some(options)) => key_fields(settings, PARTITIONER_OPTIONS, options),
    };
    fields.map(Partitioner::Fields)
}
