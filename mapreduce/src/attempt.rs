//! Running one attempt of a map or a reduce, whether in a container or in a test.

use anyhow::{Context, Result};

use crate::counters::*;
use crate::engine::{MapFiles, MapTarget, Run, SortBuffer, merge_all};
use crate::failure::contain;
use crate::input::MapInput;
use crate::wire::{Done, Split};
use crate::{Job, Output, Task, permanent};

impl Job {
    /// Writes `files` for the reducers, or the file at the URL `part` if there are none.
    pub(crate) fn run_map(
        &self,
        task: Task,
        number: u32,
        split: &Split,
        buffer: &mut SortBuffer,
        files: &MapFiles,
        part: &[u8],
    ) -> Result<Done> {
        if task.job.reducers > 0 {
            let fingerprint = self.sort_split(&task, split, buffer, MapTarget::Files(files))?;
            return Ok(Done { fingerprint, ..done(task, String::new())? });
        }
        let format = contain(|| (self.new_format)(task.settings()))?;
        let input = MapInput { task: &task, format: &*format, pieces: &split.pieces };
        let mut out = self.create_part(part, 'm', number, &task)?;
        self.writing_map.as_ref().context("the job needs reducers")?(input, &mut out)?;
        let name = out.finish(&task, MAP_OUTPUT_RECORDS)?;
        done(task, name)
    }

    pub(crate) fn sort_split(
        &self,
        task: &Task,
        split: &Split,
        buffer: &mut SortBuffer,
        target: MapTarget,
    ) -> Result<u64> {
        let format = contain(|| (self.new_format)(task.settings()))?;
        (self.sorting_map)(MapInput { task, format: &*format, pieces: &split.pieces }, buffer, target)
    }

    /// `runs` are the partition's runs, one for each of the `maps` or each bundle of them, in their order.
    pub(crate) fn run_reduce(
        &self,
        task: Task,
        number: u32,
        maps: u32,
        runs: Vec<Run>,
        part: &[u8],
    ) -> Result<Done> {
        task.count(SHUFFLED_MAPS, maps.into());
        task.count(MERGED_MAP_OUTPUTS, maps.into());
        let bytes = runs.iter().map(|run| run.extent.length).sum();
        task.count(REDUCE_SHUFFLE_BYTES, bytes);
        task.job.progress.begin(bytes, runs.iter().map(|run| run.extent.records).sum());
        let mut out = self.create_part(part, 'r', number, &task)?;
        let merge = merge_all(runs, &task.job)?;
        self.reduce.as_ref().context("the job has no reducer")?(&task, merge, &mut out)?;
        let name = out.finish(&task, REDUCE_OUTPUT_RECORDS)?;
        done(task, name)
    }

    fn create_part(&self, staged: &[u8], kind: char, number: u32, task: &Task) -> Result<Output> {
        Output::create(&task.job.storage.locate_bytes(staged)?, (self.part_style)(task)?, kind, number, task)
    }
}

pub(crate) fn done(task: Task, part_name: String) -> Result<Done> {
    let size = task.job.progress.snapshot().size;
    Ok(Done { counters: task.into_counters().map_err(permanent)?, part_name, size, ..Done::default() })
}
