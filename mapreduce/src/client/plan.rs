//! Fixing all that decides a job's output: settings, splits, the number of reducers and cut points.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use ryarn_storage::{Storage, is_secret};

use super::hosts::BlockMap;
use super::request::{Request, SideFile, Source};
use super::{sample, splits};
use crate::settings::{REDUCE_VCORES, REDUCES, Tuning};
use crate::task::JobContext;
use crate::wire::{Split, TaskPlan};
use crate::{Job, Settings};

/// What a generated row counts as, in choosing the number of reducers.
const ROW_BYTES: u64 = 100;
/// Syncing a part takes as long as making one of this size does.
const SMALL_PART_BYTES: u64 = 4 << 20;
const MANY_PARTS: u32 = 256;

pub(crate) struct Planned {
    pub tasks: TaskPlan,
    pub splits: Vec<Split>,
    pub(super) tuning: Tuning,
    /// Without credentials, which only `storage` has.
    pub(super) settings: Settings,
    pub(super) storage: Arc<Storage>,
    pub(super) side_files: BTreeMap<String, SideFile>,
    /// The input, in words.
    pub(super) input: String,
}

impl Planned {
    /// `settings` are the command line's.
    pub fn new(job: &Job, request: &Request, settings: Settings) -> Result<Self> {
        let storage = request.storage(&settings);
        Self::with_storage(job, request, settings, storage)
    }

    pub(super) fn with_storage(
        job: &Job,
        request: &Request,
        mut settings: Settings,
        storage: Storage,
    ) -> Result<Self> {
        let storage = Arc::new(storage);
        settings.0.extend(request.settings.0.clone());
        settings.0.retain(|key, _| !is_secret(key));
        let mut tuning = Tuning::new(&settings)?;
        let side_files = request.checked_side_files(&storage)?;
        let format = (job.new_format)(&settings)?;
        let (splits, probes, reducers, input_bytes, weight, input) = match &request.source {
            Source::Files(inputs) => {
                let files = splits::survey(&storage, inputs, &*format)?;
                let sum =
                    |size: fn(&splits::InputFile) -> u64| files.iter().map(size).fold(0, u64::saturating_add);
                let weight = sum(|file| file.weight);
                let reducers = reducers(job, &tuning, weight)?;
                let probes = job.sampling_map.as_ref().map(|_| sample::probe_files(&files, reducers.max(1)));
                let bytes = sum(|file| file.whole.length);
                let input = format!("{} in {}", counted(bytes, "byte"), counted(files.len() as u64, "file"));
                let blocks = BlockMap::find(&storage, &files)?;
                let mut splits = match job.own_splits {
                    Some(split) => split(files, &storage, &mut settings, &tuning)?,
                    None => splits::split_files(&files, &tuning, job.combines)?,
                };
                splits.iter_mut().for_each(|split| blocks.place(split));
                (splits, probes, reducers, bytes, weight, input)
            }
            Source::Rows(rows) => {
                let weight = rows.saturating_mul(ROW_BYTES);
                let reducers = reducers(job, &tuning, weight)?;
                let probes = job.sampling_map.as_ref().map(|_| sample::probe_rows(*rows, reducers.max(1)));
                (splits::split_rows(*rows, &tuning), probes, reducers, 0, weight, counted(*rows, "row"))
            }
        };
        let has_small_parts = reducers >= MANY_PARTS && weight / u64::from(reducers) < SMALL_PART_BYTES;
        // Such reduces wait for the disk half of the time, so two share a core.
        if has_small_parts && settings.text(REDUCE_VCORES).is_none() {
            tuning.reduce_size.cpu_millis /= 2;
        }
        let tasks = TaskPlan {
            expected_shuffle_bytes: if reducers == 0 || job.combines { 0 } else { input_bytes },
            job: job.name.into(),
            settings: settings.0.clone(),
            reducers,
            cut_points: Vec::new(),
            output: Vec::new(),
            side_files: side_files.keys().cloned().collect(),
        };
        let mut planned = Self { tasks, splits, tuning, settings, storage, side_files, input };
        if let Some(probes) = probes {
            planned.tasks.cut_points =
                sample::cut_points(job, planned.local_context(PathBuf::new())?, &*format, &probes);
        }
        Ok(planned)
    }

    /// For running the job's code on this machine.
    pub fn local_context(&self, scratch: PathBuf) -> Result<Arc<JobContext>> {
        let side_files =
            self.side_files.iter().map(|(name, file)| (name.clone(), file.path.clone())).collect();
        let tasks = TaskPlan { output: b"/".into(), ..self.tasks.clone() };
        Ok(Arc::new(JobContext::new(tasks, self.storage.clone(), side_files, scratch)?))
    }

    pub(super) fn summary(&self) -> String {
        let (maps, reducers) = (self.splits.len() as u64, self.tasks.reducers.into());
        format!("{}, {}, {}", self.input, counted(maps, "map"), counted(reducers, "reducer"))
    }
}

fn reducers(job: &Job, tuning: &Tuning, input_bytes: u64) -> Result<u32> {
    match (tuning.reducers, &job.reduce, &job.writing_map) {
        (Some(0), _, None) => {
            bail!("{} needs at least one reducer; leave out --reducers 0 or {REDUCES}=0", job.name)
        }
        // The options apply to each job of a chain, and only some have reducers.
        (_, None, _) => Ok(0),
        (Some(count), ..) => Ok(count),
        (None, ..) => Ok(splits::reducers_for(input_bytes)),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin::sort;

    #[test]
    fn many_reducers_with_little_input_share_cores_unless_their_size_is_given() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cpu_millis = |pairs: &[(&str, u32)]| {
            let mut settings = Settings::default();
            pairs.iter().for_each(|(key, value)| settings.set(key, value));
            let tuning = Planned::new(&sort::job(), &Request::files([file.path()]), settings).unwrap().tuning;
            [tuning.map_size.cpu_millis, tuning.reduce_size.cpu_millis]
        };
        assert_eq!(cpu_millis(&[(REDUCES, 300)]), [1000, 500]);
        assert_eq!(cpu_millis(&[(REDUCES, 30)]), [1000, 1000]);
        assert_eq!(cpu_millis(&[(REDUCES, 300), (REDUCE_VCORES, 1)]), [1000, 1000]);
    }
}
