//! Putting a job together. The typed loops are compiled here, so that the rest of the engine calls into a
//! job once per task and not once per record.

use anyhow::Result;
use ryarn_storage::Storage;

use crate::client::{InputFile, Sampler};
use crate::engine::{Collector, CombineTable, Combiner, MapTarget, Merge, NoFold, SortBuffer};
use crate::failure::contain;
use crate::input::{InputFormat, Lines, MapInput};
use crate::output::PartStyle;
use crate::reducer::reduce_all;
use crate::settings::Tuning;
use crate::wire::Split;
use crate::{Datum, Emit, Mapper, Output, Reducer, Settings, Task};

type NewFormat = dyn Fn(&Settings) -> Result<Box<dyn InputFormat>> + Send + Sync;
/// May add to the settings.
type OwnSplits = fn(Vec<InputFile>, &Storage, &mut Settings, &Tuning) -> Result<Vec<Split>>;
/// Returns the fingerprint of the map's output.
type SortingMap = dyn Fn(MapInput, &mut SortBuffer, MapTarget) -> Result<u64> + Send + Sync;
type WritingMap = dyn Fn(MapInput, &mut Output) -> Result<()> + Send + Sync;
type SamplingMap = dyn Fn(MapInput, &mut Sampler) -> Result<()> + Send + Sync;
type Reduce = dyn Fn(&Task, Merge, &mut Output) -> Result<()> + Send + Sync;

/// A job's code, under a name. Start one with [`Job::map`].
pub struct Job {
    pub(crate) name: &'static str,
    pub(crate) new_format: Box<NewFormat>,
    /// Set for a job that divides its files by a rule of its own.
    pub(crate) own_splits: Option<OwnSplits>,
    pub(crate) sorting_map: Box<SortingMap>,
    pub(crate) writing_map: Option<Box<WritingMap>>,
    /// Set for a total order.
    pub(crate) sampling_map: Option<Box<SamplingMap>>,
    pub(crate) reduce: Option<Box<Reduce>>,
    pub(crate) combines: bool,
    pub(crate) part_style: fn(&Task) -> Result<PartStyle>,
}

/// A job that has its mapper, and still needs [`reduce`](Self::reduce) or [`map_only`](Self::map_only).
pub struct JobBuilder<M> {
    job: Job,
    new_mapper: fn(&Task) -> Result<M>,
}

impl Job {
    /// Starts a job that reads [`Lines`]. `new_mapper` runs in each task, on another machine perhaps, so it
    /// cannot capture anything: pass it data through settings or side files.
    pub fn map<M: Mapper>(name: &'static str, new_mapper: fn(&Task) -> Result<M>) -> JobBuilder<M> {
        let job = Self {
            name,
            new_format: Box::new(|settings| Ok(Box::new(Lines::new(settings)))),
            sorting_map: Box::new(move |input, buffer, target| {
                let mut collector = Collector::new(input.task, buffer, target, NoFold, 0);
                input.feed(new_mapper, &mut collector)?;
                collector.finish()
            }),
            own_splits: None,
            writing_map: None,
            sampling_map: None,
            reduce: None,
            combines: false,
            part_style: |task| {
                Ok(PartStyle { names_kind: true, codec: task.job.tuning.output_codec, is_lazy: false })
            },
        };
        JobBuilder { job, new_mapper }
    }
}

impl<M: Mapper> JobBuilder<M> {
    /// Reads the input in another format.
    pub fn read<F: InputFormat>(mut self, new_format: fn(&Settings) -> Result<F>) -> Self {
        self.job.new_format = Box::new(move |settings| Ok(Box::new(new_format(settings)?)));
        self
    }

    /// Folds values of one key together before the shuffle. `fold` adds a later value to an earlier one;
    /// it must be associative, and may run any number of times.
    pub fn combine<V>(mut self, fold: impl Fn(&mut V, V) + Copy + Send + Sync + 'static) -> Self
    where
        M: for<'a> Mapper<Value<'a> = V>,
        V: for<'a> Datum<'a> + Default + Send + 'static,
    {
        const { assert!(!M::SORT_VALUES, "values that are sorted cannot be combined") };
        let new_mapper = self.new_mapper;
        self.job.combines = true;
        self.job.sorting_map = Box::new(move |input, buffer, target| {
            let mut table = CombineTable::new(input, buffer, target, Combiner::<M, V, _>::new(fold));
            input.feed(new_mapper, &mut table)?;
            table.finish()
        });
        self
    }

    /// Gives each reducer a range of keys, so that the parts, in order, are sorted as a whole. The client
    /// finds the ranges by running the mapper on a sample of the input.
    pub fn total_order(mut self) -> Self {
        let new_mapper = self.new_mapper;
        self.job.sampling_map = Some(Box::new(move |input, sampler| input.feed(new_mapper, sampler)));
        self
    }

    /// Lets a job that has a reducer run with `--reducers 0` too, writing each pair with `write`.
    pub fn if_no_reducers<W>(mut self, write: W) -> Self
    where
        W: Fn(M::Key<'_>, M::Value<'_>, &mut Output) -> Result<()> + Send + Sync + 'static,
    {
        let new_mapper = self.new_mapper;
        self.job.writing_map =
            Some(Box::new(move |input, out| input.feed(new_mapper, &mut Unsorted { write: &write, out })));
        self
    }

    /// Ends a job without a shuffle: `write` writes each pair as it is emitted.
    pub fn map_only<W>(self, write: W) -> Job
    where
        W: Fn(M::Key<'_>, M::Value<'_>, &mut Output) -> Result<()> + Send + Sync + 'static,
    {
        self.if_no_reducers(write).job
    }

    /// Ends the job with its reducer.
    pub fn reduce<R: Reducer<M>>(mut self, new_reducer: fn(&Task) -> Result<R>) -> Job {
        self.job.reduce = Some(Box::new(move |task, merge, out| {
            reduce_all(contain(|| new_reducer(task))?, merge, out, task)
        }));
        self.job
    }
}

struct Unsorted<'a, W> {
    write: &'a W,
    out: &'a mut Output,
}

impl<M: Mapper, W: Fn(M::Key<'_>, M::Value<'_>, &mut Output) -> Result<()>> Emit<M> for Unsorted<'_, W> {
    #[inline]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result<()> {
        (self.write)(key, value, self.out)
    }
}
