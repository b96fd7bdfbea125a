//! The ApplicationMaster of one MapReduce job: its tasks, their attempts, and the commit of its output.
//! It runs no user code, and uses the cluster only through `ryarn-client`.

#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
#[doc(hidden)]
pub mod job;
mod journal;
mod shell;
mod staging;
mod workers;

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use prost::Message;
use ryarn_mapreduce::wire::{PLAN_FILE, Plan};
use ryarn_proto::container_env;
use ryarn_storage::Storage;

use crate::staging::Staging;

/// Runs the job whose plan is in the working folder. It exits with 0 once it has told the ResourceManager
/// how the job went, even if badly.
pub fn master_main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(shell::run());
        runtime.shutdown_background();
        result
    };
    exit_code(run())
}

/// Removes what the failed or killed job, whose plan is in the working folder, has staged.
pub fn cleanup_main() -> ExitCode {
    exit_code(read_plan().and_then(|plan| Ok(Staging::of(&plan, &read_storage()?)?.remove()?)))
}

fn read_plan() -> anyhow::Result<Plan> {
    let read = || anyhow::Ok(Plan::decode(&*std::fs::read(PLAN_FILE)?)?);
    read().with_context(|| format!("cannot read {PLAN_FILE}, which `ryarn mr` sends along with a job"))
}

fn read_storage() -> io::Result<Storage> {
    Storage::from_secrets(std::env::var_os(container_env::SECRETS_DIR))
}

fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    ryarn_client::note(&format!("{error:#}"));
    ExitCode::FAILURE
}
