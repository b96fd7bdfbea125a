//! What user code, and the engine, know of the task that they run in.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ryarn_storage::Storage;

use crate::counters::{Counter, Standard};
use crate::progress::Progress;
use crate::settings::{Settings, Tuning};
use crate::wire::{MAX_COUNTER_NAME, MAX_COUNTERS, TaskPlan};

/// What all tasks of a job share.
pub(crate) struct JobContext {
    pub settings: Settings,
    pub tuning: Tuning,
    pub reducers: u32,
    pub cut_points: Vec<Vec<u8>>,
    pub side_files: BTreeMap<String, PathBuf>,
    pub storage: Arc<Storage>,
    /// The URL of the job's output.
    pub output: Vec<u8>,
    /// Whether input leaves the page cache once it is read. With a large job, it would otherwise push out
    /// map output, which is read again.
    pub evicts_input: bool,
    /// Where spills and fetched data go.
    pub scratch: PathBuf,
    /// Of the one attempt that this process runs at a time.
    pub progress: Arc<Progress>,
}

impl JobContext {
    pub fn new(
        plan: TaskPlan,
        storage: Arc<Storage>,
        side_files: BTreeMap<String, PathBuf>,
        scratch: PathBuf,
    ) -> Result<Self> {
        let TaskPlan { settings, reducers, cut_points, expected_shuffle_bytes, output, .. } = plan;
        let evicts_input = expected_shuffle_bytes > nix::sys::sysinfo::sysinfo()?.ram_total() / 3;
        let settings = Settings(settings);
        Ok(Self {
            tuning: Tuning::new(&settings)?,
            settings,
            reducers,
            cut_points,
            side_files,
            storage,
            output,
            evicts_input,
            scratch,
            progress: Arc::default(),
        })
    }
}

/// The task that a mapper or a reducer is made for.
pub struct Task {
    pub(crate) job: Arc<JobContext>,
    /// In Hadoop's form. Empty outside a container.
    pub(crate) attempt: String,
    counters: RefCell<BTreeMap<(String, String), Counter>>,
}

impl Task {
    pub(crate) fn new(job: Arc<JobContext>) -> Self {
        Self::of_attempt(job, String::new())
    }

    pub(crate) fn of_attempt(job: Arc<JobContext>, attempt: String) -> Self {
        Self { job, attempt, counters: RefCell::default() }
    }

    /// The job's settings.
    pub fn settings(&self) -> &Settings {
        &self.job.settings
    }

    /// Finds or makes a counter. Keep it, rather than look it up for each record.
    pub fn counter(&self, group: &str, name: &str) -> Counter {
        let new = || Counter::new(self.job.progress.clone());
        self.counters.borrow_mut().entry((group.into(), name.into())).or_insert_with(new).clone()
    }

    /// Where to read the side file, or the unpacked archive, that was submitted under `name`.
    pub fn side_file(&self, name: &str) -> Result<&Path> {
        let files = &self.job.side_files;
        let path = files
            .get(name)
            .with_context(|| format!("no side file is called {name:?}; there are {:?}", files.keys()));
        Ok(path.map_err(crate::permanent)?)
    }

    pub(crate) fn count(&self, (group, name): Standard, amount: u64) {
        self.counter(group, name).add(amount as i64);
    }

    pub(crate) fn into_counters(self) -> Result<Vec<ryarn_proto::Counter>> {
        let counters = self.counters.into_inner();
        ensure!(
            counters.len() <= MAX_COUNTERS,
            "the task made over {MAX_COUNTERS} counters; emit such data instead"
        );
        let convert = |((group, name), counter): ((String, String), Counter)| {
            let fits = group.len().max(name.len()) <= MAX_COUNTER_NAME;
            ensure!(
                fits,
                "the counter {group:.40}/{name:.40}... has a name over {MAX_COUNTER_NAME} bytes; shorten it"
            );
            Ok(ryarn_proto::Counter { group, name, value: counter.value() })
        };
        counters.into_iter().map(convert).collect()
    }
}
