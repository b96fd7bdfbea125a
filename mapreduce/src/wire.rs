//! What a job's client, master and workers agree on. Public only for the master's crate.

#[allow(missing_docs)]
mod generated {
    tonic::include_proto!("ryarn.mapreduce");
}

pub use generated::*;
use ryarn_proto::ApplicationId;

/// The [`Plan`], in the working folder of the master and of the clean-up launch.
pub const PLAN_FILE: &str = "job.plan";
/// The `ryarn` subcommand that runs the master.
pub const MASTER_COMMAND: &str = "mr-master";
/// The `ryarn` subcommand that removes what a failed or killed job staged.
pub const CLEANUP_COMMAND: &str = "mr-cleanup";
/// The argument that makes `ryarn`, or a job's own program, a worker.
pub const WORKER_COMMAND: &str = "mr-worker";
/// The name of the secret that holds a [`WorkerSecret`].
pub const WORKER_SECRET: &str = "worker";
/// The name on the master's certificate.
pub const MASTER_NAME: &str = "master.ryarn";
/// The most counters that a job's maps may use, and its reduces.
pub const MAX_COUNTERS: usize = 200;
/// The most bytes in a counter's name, and in its group's. The ResourceManager keeps no more.
pub const MAX_COUNTER_NAME: usize = 255;
/// The most bytes in one message, which a split of many small files comes nearest to.
pub const MESSAGE_LIMIT: usize = 64 << 20;

/// Whether a counter's total is its tasks' greatest value, rather than their sum.
pub fn is_peak(counter_name: &str) -> bool {
    counter_name.starts_with("Peak ")
}

/// Hadoop's form of the id of a task's attempt.
pub fn attempt_name(job: ApplicationId, is_map: bool, task: u32, number: u64) -> String {
    let kind = if is_map { 'm' } else { 'r' };
    format!("attempt_{}_{:04}_{kind}_{task:06}_{number}", job.cluster_timestamp, job.sequence)
}
