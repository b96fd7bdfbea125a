//! Turning a planned job into an application.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use prost::Message;
use ryarn_client::{Client, Upload, platform_of};
use ryarn_proto::token::Key;
use ryarn_proto::{ApplicationId, Launch, LaunchFile, Platform, Resources, Submission, SubmissionKey};
use ryarn_storage::{Location, SECRET};

use super::Planned;
use crate::settings::{JOB_NAME, QUEUE};
use crate::wire::{self, Plan};

/// The executables' names in a container's folder, where side files are too.
const RYARN_FILE: &str = "ryarn";
const PROGRAM_FILE: &str = "ryarn-job";
const MASTER_MEMORY_MIB: u64 = 256;
/// The master holds the plan decoded, with the state of each task.
const MASTER_BYTES_PER_PLAN_BYTE: u64 = 12;
/// Fewer maps cost little, and each keeps its own bar in the timeline.
const MAPS_WORTH_BUNDLING: usize = 256;

/// The executables that a job ships.
pub(crate) struct Programs {
    /// Runs the master.
    pub ryarn: PathBuf,
    /// Runs the tasks, unless `ryarn` does.
    pub own: Option<PathBuf>,
}

/// [`Programs`], hashed once for all of a driver's jobs.
pub(super) struct Shipped {
    ryarn: Upload,
    own: Option<Upload>,
    platform: Platform,
}

impl Shipped {
    /// Empty for a built-in job, which is the same work in every release.
    pub fn own_hash(&self) -> &str {
        self.own.as_ref().map_or("", Upload::hash)
    }
}

/// What `--key` adds to a submission.
pub(super) struct Keyed {
    pub key: SubmissionKey,
    pub fingerprint: String,
}

impl Programs {
    pub(super) fn ship(&self) -> Result<Shipped> {
        let needs =
            |path: &Path| platform_of(path).with_context(|| format!("cannot ship {}", path.display()));
        let mut platform = needs(&self.ryarn)?;
        if let Some(own) = self.own.as_deref().map(needs).transpose()?.filter(|own| !platform.runs(own)) {
            platform = own;
        }
        let own = self.own.as_deref().map(Upload::file).transpose()?;
        Ok(Shipped { ryarn: Upload::file(&self.ryarn)?, own, platform })
    }
}

fn launch(program: &LaunchFile, command: &str, others: &[LaunchFile]) -> Option<Launch> {
    Some(Launch {
        argv: vec![format!("./{}", program.name), command.into()],
        files: [program].into_iter().chain(others).cloned().collect(),
        ..Launch::default()
    })
}

pub(super) async fn submit(
    client: &Client,
    shipped: &Shipped,
    planned: Planned,
    output: &Location,
    staging: &Location,
    keyed: Option<&Keyed>,
) -> Result<ApplicationId> {
    let Planned { mut tasks, splits, tuning, settings, storage, side_files, .. } = planned;
    tasks.output = output.to_bytes();
    let mut uploads: Vec<Upload> = shipped.own.iter().chain([&shipped.ryarn]).cloned().collect();
    let mut worker_files = Vec::new();
    for (name, file) in &side_files {
        let upload = Upload::file(&file.path)?;
        worker_files.push(LaunchFile { archive: file.archive.into(), ..upload.launch_file(name) });
        uploads.push(upload);
    }

    let mut largest = tuning.map_size.clone();
    if tasks.reducers > 0 {
        largest.raise_to(&tuning.reduce_size);
    }
    let name = settings.text(JOB_NAME).unwrap_or(&tasks.job).to_owned();
    let program = shipped.own.as_ref().unwrap_or(&shipped.ryarn).launch_file(PROGRAM_FILE);
    let plan = Plan {
        bundles_maps: tasks.reducers > 0 && splits.len() >= MAPS_WORTH_BUNDLING,
        tasks: Some(tasks),
        splits,
        worker: launch(&program, wire::WORKER_COMMAND, &worker_files),
        map_size: Some(tuning.map_size),
        reduce_size: Some(tuning.reduce_size),
        max_map_attempts: tuning.map_attempts,
        max_reduce_attempts: tuning.reduce_attempts,
        slowstart: tuning.slowstart,
        task_timeout_millis: tuning.task_timeout_millis,
        max_node_failures: tuning.node_failures,
        speculate_maps: tuning.speculate_maps,
        speculate_reduces: tuning.speculate_reduces,
        staging: staging.to_bytes(),
        journal_key: Key::generate()?.to_text(),
    }
    .encode_to_vec();
    let master_mib = MASTER_MEMORY_MIB + ((plan.len() as u64 * MASTER_BYTES_PER_PLAN_BYTE) >> 20);
    let plan = Upload::bytes(plan);
    let (ryarn, plan_file) = (shipped.ryarn.launch_file(RYARN_FILE), [plan.launch_file(wire::PLAN_FILE)]);
    uploads.push(plan);

    let with_credentials = |launch| Launch {
        secrets: storage.secret().map(|secret| (SECRET.into(), secret)).into_iter().collect(),
        ..launch
    };

    let id = client.new_application(&uploads).await?;
    let submission = Submission {
        id: Some(id),
        name,
        r#type: "MAPREDUCE".into(),
        queue: settings.text(QUEUE).unwrap_or_default().into(),
        master: launch(&ryarn, wire::MASTER_COMMAND, &plan_file).map(with_credentials),
        master_size: Some(Resources::new(tuning.master_memory_mib.unwrap_or(master_mib), 0)),
        max_attempts: tuning.master_attempts,
        largest_container: Some(largest),
        platform: Some(shipped.platform.clone()),
        cleanup: launch(&ryarn, wire::CLEANUP_COMMAND, &plan_file).map(with_credentials),
        key: keyed.map(|keyed| keyed.key.clone()),
        fingerprint: keyed.map(|keyed| keyed.fingerprint.clone()).unwrap_or_default(),
        ..Submission::default()
    };
    Ok(client.submit(submission).await?)
}
