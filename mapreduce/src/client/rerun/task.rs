//! The process that reruns a task: a worker that has its orders from its arguments, and no master.
//!
//! `PLAN ATTEMPT` runs the attempt. `PLAN ATTEMPT FIRST STRIDE` runs some of the maps, to make the input of that
//! attempt of a reduce.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, panic};

use anyhow::{Context, Result, anyhow, bail};
use nix::fcntl::{FallocateFlags, fallocate};
use prost::Message;
use ryarn_client::{counters_text, note};
use ryarn_proto::container_env::SHARED_DIR;

use super::Attempt;
use crate::engine::{MapFiles, SortBuffer};
use crate::failure::contain;
use crate::task::JobContext;
use crate::wire::{Done, Plan, Split};
use crate::worker::{settle_in, variable};
use crate::{Job, Task};

struct Rerun {
    job: Job,
    context: Arc<JobContext>,
    splits: Vec<Split>,
    /// Where a reduce's input is.
    shared: PathBuf,
    buffer: SortBuffer,
}

pub(crate) fn main(jobs: Vec<Job>, arguments: &[OsString]) -> Result<()> {
    let [plan, attempt, share @ ..] = arguments else { bail!("only --rerun gives a worker arguments") };
    let attempt: Attempt = attempt.to_string_lossy().parse().map_err(|cause: &str| anyhow!(cause))?;
    let Plan { tasks, splits, .. } = Plan::decode(&*fs::read(plan)?)?;
    let (job, context) = settle_in(jobs, tasks.unwrap_or_default())?;
    let mut rerun =
        Rerun { job, context, splits, shared: variable(SHARED_DIR)?, buffer: SortBuffer::default() };
    show_backtraces()?;
    if let [first, stride] = share {
        let number = |word: &OsString| word.to_string_lossy().parse();
        let mut maps = (0..rerun.splits.len() as u32).skip(number(first)?).step_by(number(stride)?.max(1));
        return maps.try_for_each(|map| rerun.remake(&attempt.of_map(map), attempt.task));
    }
    // A debugger may start this process again and again.
    let discarded = tempfile::tempdir_in(env::current_dir()?)?;
    let done = match attempt.is_map {
        true => rerun.map(&attempt, discarded.path())?,
        false => rerun.reduce(&attempt, discarded.path())?,
    };
    note(&counters_text(&done.counters));
    Ok(())
}

impl Rerun {
    fn task(&self, attempt: &Attempt) -> Task {
        Task::of_attempt(self.context.clone(), attempt.to_string())
    }

    fn map(&mut self, attempt: &Attempt, folder: &Path) -> Result<Done> {
        let split = self.splits.get(attempt.task as usize).context("the job has no such map")?;
        let files = MapFiles::new(folder, &attempt.to_string());
        self.job.run_map(self.task(attempt), attempt.task, split, &mut self.buffer, &files, &part_in(folder))
    }

    fn reduce(&self, attempt: &Attempt, folder: &Path) -> Result<Done> {
        let run = |map| MapFiles::new(&self.shared, &attempt.of_map(map).to_string()).run_of(attempt.task);
        let maps = self.splits.len() as u32;
        let runs = (0..maps).map(run).collect::<Result<_>>()?;
        self.job.run_reduce(self.task(attempt), attempt.task, maps, runs, &part_in(folder))
    }

    /// Runs a map, and gives the disk back all of its output but one partition.
    fn remake(&mut self, map: &Attempt, partition: u32) -> Result<()> {
        self.map(map, &self.shared.clone()).with_context(|| format!("map {} failed", map.task))?;
        let files = MapFiles::new(&self.shared, &map.to_string());
        let data = File::options().write(true).open(&files.data)?;
        let kept = files.run_of(partition)?.extent;
        data.set_len(kept.offset + kept.length)?;
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        // Not every file system has holes.
        let _ = fallocate(&data, hole, 0, kept.offset as _);
        Ok(())
    }
}

fn part_in(folder: &Path) -> Vec<u8> {
    folder.join("part").into_os_string().into_vec()
}

/// Honours `RUST_BACKTRACE`, which the hook that turns a task's panics into errors does not.
fn show_backtraces() -> Result<()> {
    contain(|| Ok(()))?;
    let containing = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            note(&backtrace.to_string());
        }
        containing(panic);
    }));
    Ok(())
}
