//! A run whose master is in the cluster: the client's own `ryarn`, which hands its containers on if it dies.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use prost::Message;
use ryarn_proto::container_env::SECRETS_DIR;
use ryarn_proto::{ApplicationId, Launch, Resources, Submission};

use super::plan::Plan;
use super::{Request, shell};
use crate::commands::block_on;
use crate::master::Master;
use crate::terminal::output;
use crate::{Client, Error, Upload, note, platform_of};

/// The hidden subcommand that runs [`master_main`].
pub const MASTER_COMMAND: &str = "run-master";

/// The plan is a secret, because the variables in it may be.
const PLAN_SECRET: &str = "plan";
const MASTER_MEMORY_MIB: u64 = 256;
const MASTER_ATTEMPTS: u32 = 5;
/// As many as the ResourceManager allows.
const SERVICE_MASTER_ATTEMPTS: u32 = 1000;

pub(super) fn add_master(Request { plan, submission, uploads }: &mut Request) -> Result<(), Error> {
    let ship = || -> io::Result<_> {
        let ryarn = std::env::current_exe()?;
        Ok((Upload::file(&ryarn)?, platform_of(&ryarn)?))
    };
    let (ryarn, needs) = ship().map_err(|cause| Error::Refused(format!("cannot ship ryarn: {cause}")))?;
    submission.platform = submission.platform.take().filter(|program| !needs.runs(program)).or(Some(needs));
    submission.master = Some(Launch {
        argv: vec!["./ryarn".into(), MASTER_COMMAND.into()],
        files: vec![ryarn.launch_file("ryarn")],
        secrets: [(PLAN_SECRET.into(), plan.encode_to_vec())].into(),
        ..Launch::default()
    });
    submission.master_size = Some(Resources::new(MASTER_MEMORY_MIB, 0));
    submission.max_attempts = if plan.restart { SERVICE_MASTER_ATTEMPTS } else { MASTER_ATTEMPTS };
    submission.keep_containers = true;
    let work = [plan.encode_to_vec(), submission.labels.join("\0").into()].concat();
    submission.fingerprint = Upload::bytes(work).hash;
    uploads.push(ryarn);
    Ok(())
}

pub(super) async fn submit(client: &Client, submission: Submission) -> Result<(), Error> {
    match client.submit(submission.clone()).await {
        Ok(id) => announce("Submitted", id),
        // Another client may have taken the key meanwhile.
        Err(Error::Refused(_)) if attach(client, &submission).await? => Ok(()),
        Err(error) => Err(error),
    }
}

/// Prints the id of the application that has the submission's key, and says whether there is one.
pub(super) async fn attach(client: &Client, submission: &Submission) -> Result<bool, Error> {
    let Some(key) = &submission.key else { return Ok(false) };
    let Some(id) = client.earlier_submission(key, &submission.fingerprint).await? else { return Ok(false) };
    announce(&format!("The key {:?} belongs to", key.text), id).map(|()| true)
}

fn announce(news: &str, id: ApplicationId) -> Result<(), Error> {
    note(&format!("{news} {id}. `ryarn logs -f {id}` prints its output."));
    output(format!("{id}\n").as_bytes()).map(drop)
}

/// Is the master of a detached run. It exits with 0 once it has told the ResourceManager how the run went.
pub fn master_main() -> Result<ExitCode, Error> {
    let path = Path::new(&std::env::var_os(SECRETS_DIR).unwrap_or_default()).join(PLAN_SECRET);
    let plan = std::fs::read(&path).and_then(|bytes| Ok(Plan::decode(&*bytes)?)).map_err(|cause| {
        Error::Refused(format!("cannot read {}, which `ryarn run --detach` sends: {cause}", path.display()))
    })?;
    block_on(async {
        let mut master = Master::register().await?;
        let outcome = shell::conduct(&mut master, plan, None).await?;
        master.unregister(outcome).await
    })?;
    Ok(ExitCode::SUCCESS)
}
