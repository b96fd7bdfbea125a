//! Writing a map's sorted buffers out, and merging them into its output.

use std::fs::{self, File};
use std::sync::Arc;

use anyhow::{Context, Result};
use ryarn_storage::failed_to;

use super::fold::Fold;
use super::run::{Relation, shared_prefix};
use super::run_writer::RunWriter;
use super::{Extent, MapFiles, SortBuffer, merge_all};
use crate::Task;
use crate::counters::{
    COMBINE_INPUT_RECORDS, COMBINE_OUTPUT_RECORDS, MAP_OUTPUT_MATERIALIZED_BYTES, SPILLED_RECORDS,
};
use crate::task::JobContext;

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
        let runs = self.write_sorted(buffer, &mut writer)?;
        writer.flush().context("cannot write a spill")?;
        self.spills.push(runs);
        self.file = Some(writer);
        Ok(())
    }

    /// Writes the map's output: straight from `buffer` if nothing was spilled before. Returns its fingerprint.
    pub fn finish(mut self, buffer: &mut SortBuffer, files: &MapFiles, task: &Task) -> Result<u64> {
        let data = File::create_new(&files.data).map_err(failed_to("create", &files.data))?;
        let mut writer = RunWriter::new(data, &self.job);
        let runs = if self.spills.is_empty() {
            self.write_sorted(buffer, &mut writer)?
        } else {
            self.spill(buffer)?;
            // The merge may need the memory for long records.
            buffer.keep_within(self.job.tuning.sort_bytes);
            (0..self.job.reducers)
                .map(|partition| self.merge(partition, &mut writer))
                .collect::<Result<_>>()?
        };
        writer.flush().map_err(failed_to("write", &files.data))?;
        let index: Vec<u8> = runs.iter().flat_map(|run| run.encode()).collect();
        fs::write(&files.index, index).map_err(failed_to("write", &files.index))?;

        let records_out = writer.records + self.file.map_or(0, |spills| spills.records);
        task.count(SPILLED_RECORDS, records_out);
        task.count(MAP_OUTPUT_MATERIALIZED_BYTES, runs.iter().map(|run| run.length).sum());
        task.count(COMBINE_INPUT_RECORDS, if F::COMBINES { self.records_in } else { 0 });
        task.count(COMBINE_OUTPUT_RECORDS, if F::COMBINES { records_out } else { 0 });
        Ok(writer.fingerprint)
    }

    fn write_sorted(&mut self, buffer: &mut SortBuffer, writer: &mut RunWriter) -> Result<Vec<Extent>> {
        let mut sorted = buffer.sort();
        let mut runs = Vec::with_capacity(self.job.reducers as usize);
        for partition in 0..self.job.reducers {
            let records = sorted.take_partition(partition, &self.job);
            self.fold.write_run(|fold| {
                let mut previous: &[u8] = &[];
                for (key, value) in records.iter() {
                    fold.push(writer, Relation::new(key, shared_prefix(previous, key)), key, value)?;
                    previous = key;
                    self.records_in += 1;
                }
                fold.flush(writer)
            })?;
            runs.push(writer.end_run().context("cannot write map output")?);
        }
        buffer.clear();
        Ok(runs)
    }

    fn merge(&mut self, partition: u32, writer: &mut RunWriter) -> Result<Extent> {
        let extents = self.spills.iter().map(|runs| runs[partition as usize]);
        let runs = extents.filter_map(|extent| Some(self.file.as_ref()?.run_at(extent))).collect();
        let mut merge = merge_all(runs, &self.job)?;
        self.fold.write_run(|fold| {
            while !merge.is_done() {
                fold.push(writer, merge.relation(), merge.key(), merge.value())?;
                merge.advance()?;
            }
            fold.flush(writer)
        })?;
        self.records_in += merge.records();
        writer.end_run().context("cannot write map output")
    }
}
