//! Running a map, alone or in a bundle with its followers.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::attempt::done;
use crate::counters::MAP_OUTPUT_MATERIALIZED_BYTES;
use crate::engine::{Bundle, MapFiles, MapTarget, SortBuffer};
use crate::wire::{Done, Follower, MAX_COUNTERS, MapWork};
use crate::{Counters, Job, Task};

/// No follower begins later than this, so that a failure undoes little.
const BUNDLE_TIME: Duration = Duration::from_secs(1);
const SLIGHT_TIME: Duration = Duration::from_millis(100);
/// Sorting this much a second time costs what an output of its own does, and what a reduce's visit to it does.
const SLIGHT_BYTES: u64 = 32 << 10;
const SLIGHT_BYTES_PER_REDUCER: u64 = 4 << 10;

/// What a worker keeps from one map to the next.
#[derive(Default)]
pub(crate) struct Maps {
    buffer: SortBuffer,
    bundle_buffer: SortBuffer,
    /// After a failure: the place in its bundle of the map that was running.
    pub culprit: Option<u32>,
}

impl Maps {
    pub fn run(
        &mut self,
        job: &Job,
        task: Task,
        number: u32,
        work: MapWork,
        files: &MapFiles,
        part: &[u8],
    ) -> Result<Done> {
        let (began, reducers) = (Instant::now(), u64::from(task.job.reducers));
        let done = if work.followers.is_empty() {
            job.run_map(task, number, &work.split.unwrap_or_default(), &mut self.buffer, files, part)?
        } else {
            self.run_bundle(job, task, work, files)?
        };
        let written = done.counters.iter().find(|counter| counter.name == MAP_OUTPUT_MATERIALIZED_BYTES.1);
        let (bytes, maps) = (written.map_or(0, |counter| counter.value as u64), 1 + done.followers);
        let is_slight = began.elapsed() / maps < SLIGHT_TIME
            && bytes / u64::from(maps) < SLIGHT_BYTES + reducers * SLIGHT_BYTES_PER_REDUCER;
        Ok(Done { is_slight, ..done })
    }

    fn run_bundle(&mut self, job: &Job, whole: Task, work: MapWork, files: &MapFiles) -> Result<Done> {
        let (began, leader) =
            (Instant::now(), Follower { attempt: whole.attempt.clone(), split: work.split });
        let mut bundle = Bundle::new(whole.job.clone(), mem::take(&mut self.bundle_buffer));
        let mut counters = Counters::default();
        for (place, map) in (0..).zip([leader].into_iter().chain(work.followers)) {
            self.culprit = Some(place);
            let (task, split) =
                (Task::of_attempt(whole.job.clone(), map.attempt), map.split.unwrap_or_default());
            job.sort_split(&task, &split, &mut self.buffer, MapTarget::Bundle(&mut bundle))?;
            counters.add_all(done(task, String::new())?.counters);
            if !work.needs_all_followers && (began.elapsed() > BUNDLE_TIME || counters.len() > MAX_COUNTERS) {
                break;
            }
        }
        let followers = self.culprit.take().unwrap_or(0);
        let fingerprint;
        (fingerprint, self.bundle_buffer) = bundle.write(files, &whole)?;
        let written = done(whole, String::new())?;
        counters.add_all(written.counters);
        Ok(Done { counters: counters.into_list(), fingerprint, followers, ..written })
    }
}
