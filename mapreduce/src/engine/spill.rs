//! Writing a map's sorted buffers out, and merging them into its output.

use std::fs::{self, File};
use std::sync::Arc;

use anyhow::{Context, Result};
use ryarn_storage::failed_to;

use super::fold::Fold;
use super::run::{Relation, RunSink, shared_prefix};
use super::run_writer::RunWriter;
use super::{Bundle, Extent, MapFiles, SortBuffer, merge_all};
use crate::Task;
use crate::counters::{
    COMBINE_INPUT_RECORDS, COMBINE_OUTPUT_RECORDS, MAP_OUTPUT_MATERIALIZED_BYTES, SPILLED_RECORDS,
};
use crate::task::JobContext;

/// Where a map's sorted records go.
pub(crate) enum MapTarget<'a> {
    Files(&'a MapFiles),
    Bundle(&'a mut Bundle),
}

/// One map's spills. It moves to another thread for each, and back.
pub(super) struct Spiller<F> {
    job: Arc<JobContext>,
    fold: F,
    /// The file of the spills, once there is one.
    file: Option<RunWriter>,
    /// For each spill, the run of each partition.
    spills: Vec<Vec<Extent>>,
    records_in: u64,
}

impl<F: Fold> Spiller<F> {
    pub fn new(job: Arc<JobContext>, fold: F) -> Self {
        Self { job, fold, file: None, spills: Vec::new(), records_in: 0 }
    }

    /// Sorts and empties `buffer`.
    pub fn spill(&mut self, buffer: &mut SortBuffer) -> Result<()> {
        let mut writer = match self.file.take() {
            Some(writer) => writer,
            None => RunWriter::temporary(&self.job)?,
        };
        self.write_sorted(buffer, &mut writer)?;
        writer.flush().context("cannot write a spill")?;
        self.spills.push(writer.take_partitions());
        self.file = Some(writer);
        Ok(())
    }

    /// Puts out all of the map's records. Returns the fingerprint of its files, if it has its own.
    pub fn finish(mut self, buffer: &mut SortBuffer, target: MapTarget, task: &Task) -> Result<u64> {
        let (records, fingerprint) = match target {
            MapTarget::Files(files) => self.write_files(buffer, files, task)?,
            MapTarget::Bundle(bundle) => {
                self.write_all(buffer, bundle)?;
                (bundle.take_count(), 0)
            }
        };
        let records_out = records + self.file.map_or(0, |spills| spills.records);
        task.count(SPILLED_RECORDS, records_out);
        task.count(COMBINE_INPUT_RECORDS, if F::COMBINES { self.records_in } else { 0 });
        task.count(COMBINE_OUTPUT_RECORDS, if F::COMBINES { records_out } else { 0 });
        Ok(fingerprint)
    }

    /// Returns the number of their records, and their fingerprint.
    pub fn write_files(
        &mut self,
        buffer: &mut SortBuffer,
        files: &MapFiles,
        task: &Task,
    ) -> Result<(u64, u64)> {
        let data = File::create_new(&files.data).map_err(failed_to("create", &files.data))?;
        let mut writer = RunWriter::new(data, &self.job);
        self.write_all(buffer, &mut writer)?;
        writer.flush().map_err(failed_to("write", &files.data))?;
        let runs = writer.take_partitions();
        let index: Vec<_> = runs.iter().map(|run| run.encode()).collect();
        fs::write(&files.index, index.as_flattened()).map_err(failed_to("write", &files.index))?;
        task.count(MAP_OUTPUT_MATERIALIZED_BYTES, runs.iter().map(|run| run.length).sum());
        Ok((writer.records, writer.fingerprint))
    }

    /// Straight from `buffer`, if nothing was spilled before.
    fn write_all(&mut self, buffer: &mut SortBuffer, sink: &mut impl RunSink) -> Result<()> {
        if self.spills.is_empty() {
            return self.write_sorted(buffer, sink);
        }
        self.spill(buffer)?;
        // The merge may need the memory for long records.
        buffer.keep_within(self.job.tuning.sort_bytes);
        (0..self.job.reducers).try_for_each(|partition| self.merge(partition, sink))
    }

    fn write_sorted<S: RunSink>(&mut self, buffer: &mut SortBuffer, sink: &mut S) -> Result<()> {
        let cut_points = if S::NEEDS_CUTS { &self.job.cut_points[..] } else { &[] };
        for (partition, records) in buffer.sort().partitions(cut_points) {
            sink.take_run(partition, |sink| {
                self.fold.write_run(|fold| {
                    let mut previous: &[u8] = &[];
                    for (key, value) in records.iter() {
                        fold.push(sink, Relation::new(key, shared_prefix(previous, key)), key, value)?;
                        previous = key;
                        self.records_in += 1;
                    }
                    fold.flush(sink)
                })
            })?;
        }
        buffer.clear();
        Ok(())
    }

    fn merge(&mut self, partition: u32, sink: &mut impl RunSink) -> Result<()> {
        let extents = self.spills.iter().map(|runs| runs[partition as usize]);
        let runs = extents.filter_map(|extent| Some(self.file.as_ref()?.run_at(extent))).collect();
        let mut merge = merge_all(runs, &self.job)?;
        if merge.is_done() {
            return Ok(());
        }
        sink.take_run(partition, |sink| {
            self.fold.write_run(|fold| {
                while !merge.is_done() {
                    fold.push(sink, merge.relation(), merge.key(), merge.value())?;
                    merge.advance()?;
                }
                fold.flush(sink)
            })
        })?;
        self.records_in += merge.records();
        Ok(())
    }
}
