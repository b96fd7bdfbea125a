//! Streaming's maps and reduces.

use anyhow::Result;

use super::input;
use super::output::{self, Part};
use super::pairs::Sink;
use super::process::{Environment, Workspace};
use super::sequence::Writable;
use super::spec::{Code, Spec};
use super::stage::Stage;
use crate::counters::{
    COMBINE_INPUT_RECORDS, COMBINE_OUTPUT_RECORDS, MAP_OUTPUT_BYTES, MAP_OUTPUT_RECORDS, REDUCE_INPUT_GROUPS,
    REDUCE_INPUT_RECORDS,
};
use crate::engine::{Collector, MapTarget, Merge, NoFold, Presort, SortBuffer};
use crate::input::MapInput;
use crate::wire::Piece;
use crate::{Job, Output, Task};

pub(super) const NAME: &str = "streaming";

pub(crate) fn job() -> Job {
    Job {
        name: NAME,
        new_format: Box::new(input::format),
        own_splits: Some(super::splits::split),
        sorting_map: Box::new(sorting_map),
        writing_map: Some(Box::new(writing_map)),
        sampling_map: None,
        reduce: Some(Box::new(reduce)),
        combines: false,
        part_style: output::style,
    }
}

/// What one attempt runs with.
struct Attempt<'a> {
    task: &'a Task,
    spec: Spec,
    environment: Environment,
    workspace: Workspace,
}

impl<'a> Attempt<'a> {
    fn begin(task: &'a Task, input: Option<&Piece>) -> Result<Self> {
        let (spec, workspace) = (Spec::new(task.settings(), task.job.reducers)?, Workspace::open(task)?);
        Ok(Self { task, spec, environment: Environment::new(task, &workspace, input)?, workspace })
    }

    fn stage<'s, S: Sink>(&'s self, code: &'s Code, out: &'s mut S) -> Result<Stage<'s, S>> {
        Stage::start(self.task, code, &self.environment, out)
    }

    fn map(&self, input: MapInput, out: &mut impl Sink) -> Result<()> {
        let mut mapper = self.stage(&self.spec.mapper, out)?;
        input::feed(input, self.spec.input, &mut mapper)?;
        mapper.finish()
    }
}

fn writing_map(input: MapInput, out: &mut Output) -> Result<()> {
    let attempt = Attempt::begin(input.task, input.pieces.first())?;
    let mut part = Part::new(&attempt.spec, input.task, out)?;
    attempt.map(input, &mut part)?;
    part.finish()?;
    attempt.workspace.close()
}

fn sorting_map(input: MapInput, buffer: &mut SortBuffer, target: MapTarget) -> Result<u64> {
    let (task, attempt) = (input.task, Attempt::begin(input.task, input.pieces.first())?);
    let (spec, reducers) = (&attempt.spec, task.job.reducers);
    let Some(combiner) = &spec.combiner else {
        let mut shuffled =
            Shuffled { spec, reducers, collector: Collector::new(task, buffer, target, NoFold, 0) };
        attempt.map(input, &mut shuffled)?;
        attempt.workspace.close()?;
        return shuffled.collector.finish();
    };
    // What a combiner gives is mostly much less than what it takes.
    let (budget, mut small_buffer) = (task.job.tuning.sort_bytes / 4 * 3, SortBuffer::default());
    let collector = Collector::new(task, &mut small_buffer, target, NoFold, budget);
    let presort = Presort::new(&task.job, buffer, budget);
    let mut combining =
        Combining { attempt: &attempt, combiner, presort, out: Shuffled { spec, reducers, collector } };
    attempt.map(input, &mut combining)?;
    combining.combine()?;
    attempt.workspace.close()?;
    let Presort { records, bytes, .. } = combining.presort;
    [MAP_OUTPUT_RECORDS, COMBINE_INPUT_RECORDS].into_iter().for_each(|counter| task.count(counter, records));
    task.count(MAP_OUTPUT_BYTES, bytes);
    combining.out.collector.write_output(COMBINE_OUTPUT_RECORDS, None)
}

/// What writes a pair's sort bytes and chooses its partition, and what writes its payload.
#[inline]
fn record(
    spec: &Spec,
    reducers: u32,
    key: &[u8],
    value: &[u8],
) -> (impl FnOnce(&mut Vec<u8>) -> u16, impl FnOnce(&mut Vec<u8>)) {
    let sort_bytes = move |out: &mut Vec<u8>| {
        spec.order.write_sort_bytes(key, out);
        spec.partitioner.partition(key, reducers)
    };
    (sort_bytes, move |out: &mut Vec<u8>| spec.order.write_payload(key, value, out))
}

/// Pairs on their way to the reducers.
struct Shuffled<'a> {
    spec: &'a Spec,
    reducers: u32,
    collector: Collector<'a, NoFold>,
}

impl Sink for Shuffled<'_> {
    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let (sort_bytes, payload) = record(self.spec, self.reducers, key, value);
        self.collector.push(sort_bytes, payload)
    }
}

/// Sorts a mapper's pairs for the combiner, which sees each exactly once. What it gives is partitioned and sorted
/// afresh, so it may change keys, or their order.
struct Combining<'a> {
    attempt: &'a Attempt<'a>,
    combiner: &'a Code,
    presort: Presort<'a>,
    out: Shuffled<'a>,
}

impl Combining<'_> {
    fn combine(&mut self) -> Result<()> {
        let Self { attempt, combiner, presort, out } = self;
        presort.drain(|partition| {
            let mut stage = attempt.stage(combiner, out)?;
            for (sort_bytes, payload) in partition.iter() {
                let (key, value) = shuffled_pair(&attempt.spec, combiner, sort_bytes, payload)?;
                stage.push(key, value)?;
            }
            stage.finish()
        })
    }
}

impl Sink for Combining<'_> {
    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let (sort_bytes, payload) = record(self.out.spec, self.out.reducers, key, value);
        if self.presort.push(sort_bytes, payload)? { self.combine() } else { Ok(()) }
    }
}

/// A sorted record, as `reader` is to see it.
#[inline]
fn shuffled_pair<'a>(
    spec: &Spec,
    reader: &Code,
    sort_bytes: &'a [u8],
    payload: &'a [u8],
) -> Result<(&'a [u8], &'a [u8])> {
    let (key, value) = spec.order.pair(sort_bytes, payload)?;
    let shows_null = spec.mapped.1 == Writable::Null && matches!(reader, Code::Command(_));
    Ok((key, if shows_null { Writable::NULL_TEXT } else { value }))
}

struct Discarded;

impl Sink for Discarded {
    fn push(&mut self, _: &[u8], _: &[u8]) -> Result<()> {
        Ok(())
    }
}

fn reduce(task: &Task, mut merge: Merge, out: &mut Output) -> Result<()> {
    let attempt = Attempt::begin(task, None)?;
    let (spec, mut groups) = (&attempt.spec, 0);
    let mut part = Part::new(spec, task, out)?;
    if merge.is_done() {
        // As in Hadoop, a reducer without input runs, but only its exit status counts.
        let discarded = &mut Discarded;
        let mut reducer = attempt.stage(&spec.reducer, discarded)?;
        reducer.ignore_counters();
        reducer.finish()?;
    } else {
        let mut reducer = attempt.stage(&spec.reducer, &mut part)?;
        while !merge.is_done() {
            groups += u64::from(groups == 0 || !merge.repeats_key());
            let (key, value) = shuffled_pair(spec, &spec.reducer, merge.key(), merge.value())?;
            reducer.push(key, value)?;
            merge.advance()?;
            task.job.progress.reach(merge.records());
        }
        reducer.finish()?;
    }
    task.count(REDUCE_INPUT_GROUPS, groups);
    task.count(REDUCE_INPUT_RECORDS, merge.records());
    part.finish()?;
    attempt.workspace.close()
}
