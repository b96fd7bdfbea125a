//! A command's dealings with its cluster: submitting a job or attaching to it, and following it.

use anyhow::{Result, ensure};
use ryarn_client::{Client, Cluster, Error, Interrupts};
use ryarn_proto::{Application, ApplicationId, FinalStatus, SubmissionKey};
use ryarn_storage::Location;
use tokio::runtime::Runtime;

use super::staging::{Hidden, Place};
use super::submit::{Keyed, Shipped, submit};
use super::{Console, Event, JobOptions, Planned, Programs};

pub(super) type FindCluster<'a> = Box<dyn FnOnce() -> Result<Cluster, Error> + 'a>;

pub(super) struct Session {
    pub shipped: Shipped,
    pub cluster: Cluster,
    client: Client,
    runtime: Runtime,
}

/// A job that the cluster has.
pub(super) enum Started {
    Submitted {
        id: ApplicationId,
        staging: Box<Hidden>,
        interrupts: Interrupts,
    },
    /// An earlier command with the same key submitted it.
    Attached(ApplicationId),
}

impl Session {
    pub fn open(programs: &Programs, find_cluster: FindCluster, options: &JobOptions) -> Result<Self> {
        // An embedded cluster is starting meanwhile.
        let shipped = programs.ship()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let cluster = find_cluster()?;
        cluster.ensure_lasting("--key", options.key.is_some())?;
        cluster.ensure_lasting("--detach", options.detach)?;
        let client = runtime.block_on(async { cluster.client() })?;
        Ok(Self { shipped, cluster, client, runtime })
    }

    pub fn is_held(&self, key: &SubmissionKey) -> Result<bool> {
        Ok(self.runtime.block_on(self.client.key_holder(key))?.id.is_some())
    }

    /// The job that holds the key. Its success counts only while `output`, if one is named, is still there.
    pub fn holder(&self, keyed: &Keyed, output: Option<&Location>) -> Result<Option<ApplicationId>> {
        let holder = self.runtime.block_on(self.client.earlier_submission(&keyed.key, &keyed.fingerprint))?;
        if let (Some(id), Some(output)) = (holder, output) {
            let status = self.runtime.block_on(self.client.application(id))?.final_status();
            ensure!(
                status != FinalStatus::Succeeded || output.find()?.is_some(),
                "{id} did the work of the key {:?}, but its output {output} is gone; to do it again, use another key",
                keyed.key.text
            );
        }
        Ok(holder)
    }

    pub fn submit(
        &self,
        planned: Planned,
        output: &Place,
        keyed: Option<&Keyed>,
        mut interrupts: Interrupts,
        console: &mut Console,
    ) -> Result<Started> {
        let mut staging = output.hidden_neighbour("staging")?;
        let (name, summary) = (planned.tasks.job.clone(), planned.summary());
        let id = self.runtime.block_on(async {
            tokio::select! {
                id = submit(&self.client, &self.shipped, planned, &output.location, &staging.location, keyed) => id,
                // Should the submission have arrived, its master finds no staging folder, and gives up.
                _ = interrupts.next() => Err(Error::Killed(format!("{name} was interrupted before it started")).into()),
            }
        })?;
        // From here on, the application removes it.
        staging.is_kept = true;
        console.tell(Event::Submitted { id, name: &name, summary: &summary });
        Ok(Started::Submitted { id, staging: Box::new(staging), interrupts })
    }

    /// Shows the job until it ends, and returns it if it succeeded.
    pub fn follow(&self, started: Started, console: &mut Console) -> Result<Application, Error> {
        let outcome = match started {
            Started::Submitted { id, mut staging, mut interrupts } => {
                self.runtime.block_on(console.follow(&self.client, id, Some(&mut interrupts))).inspect_err(|error| {
                    // A full disk, or the death of an embedded cluster, may have stopped its clean-up.
                    staging.is_kept = !(matches!(error, Error::Failed(_)) || self.cluster.embedded);
                })
            }
            // Another client may be waiting for it too, so Ctrl-C does not kill it.
            Started::Attached(id) => self.runtime.block_on(async {
                tokio::select! {
                    biased;
                    Ok(()) = async { Interrupts::listen()?.next().await } => {
                        Err(Error::Killed(format!("stopped waiting for {id}, which goes on; `ryarn app kill {id}` ends it")))
                    }
                    outcome = console.follow(&self.client, id, None) => outcome,
                }
            }),
        };
        outcome.map_err(with_memory_remedy)
    }
}

/// The cluster reports a master's memory kill, and knows nothing of the setting.
fn with_memory_remedy(error: Error) -> Error {
    let sign = format!("the last one ended so: exit status {}", ryarn_proto::exit_status::OVER_MEMORY);
    match error {
        Error::Failed(cause) if cause.contains(&sign) => Error::Failed(format!(
            "{cause}\nGive the master more memory with -D {}=MIB",
            crate::settings::MASTER_MEMORY
        )),
        other => other,
    }
}
