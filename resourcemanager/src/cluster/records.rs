//! What outlives the process. Tags are part of the stored format: add to them, and never reuse one.

use std::collections::BTreeMap;
use std::fmt;

use prost::Message;
use ryarn_proto::{
    ApplicationId, ApplicationState, FinalStatus, MasterRun, Registration, Report, Submission,
};
use tonic::Status;

/// An application, without its containers: the nodes know those.
#[derive(Clone, PartialEq, Message)]
pub struct ApplicationRecord {
    /// Its launches, which may hold secrets, are dropped when it has finished.
    #[prost(message, required, tag = "1")]
    pub submission: Submission,
    /// Who submitted it.
    #[prost(string, tag = "2")]
    pub user: String,
    /// The user's uploads that must be kept while it lives.
    #[prost(string, repeated, tag = "3")]
    pub uploads: Vec<String>,
    /// Unix milliseconds.
    #[prost(uint64, tag = "4")]
    pub submitted_at: u64,
    /// The latest attempt. It is stored before that attempt's master is launched.
    #[prost(uint32, tag = "5")]
    pub attempt: u32,
    /// How many masters failed by their own fault.
    #[prost(uint32, tag = "6")]
    pub failures: u32,
    /// Whether a master has recorded that it is about to publish.
    #[prost(bool, tag = "7")]
    pub decided: bool,
    /// The final state that it has or is heading for; unspecified while the outcome is open.
    #[prost(enumeration = "ApplicationState", tag = "8")]
    pub outcome: i32,
    /// Set together with `outcome`.
    #[prost(enumeration = "FinalStatus", tag = "9")]
    pub final_status: i32,
    /// Why it ended.
    #[prost(string, tag = "10")]
    pub diagnostics: String,
    /// The master's latest report. A new one alone causes no write.
    #[prost(message, optional, tag = "11")]
    pub report: Option<Report>,
    /// Set once nothing more is to be done for it.
    #[prost(uint64, optional, tag = "12")]
    pub finished_at: Option<u64>,
    /// The names of the nodes that hold its logs.
    #[prost(string, repeated, tag = "13")]
    pub nodes: Vec<String>,
    /// Its latest masters, oldest first. A new one alone causes no write.
    #[prost(message, repeated, tag = "14")]
    pub masters: Vec<MasterRun>,
}

/// A node that has registered at some time.
#[derive(Clone, PartialEq, Message)]
pub struct NodeRecord {
    /// Its latest, without containers or applications.
    #[prost(message, required, tag = "1")]
    pub registration: Registration,
    /// Whether it has been given up, with its containers.
    #[prost(bool, tag = "2")]
    pub lost: bool,
    /// If not zero, it announced a restart, and may stay away this long.
    #[prost(uint32, tag = "3")]
    pub restart_grace_millis: u32,
    /// Whether the owner has taken it out of service.
    #[prost(bool, tag = "4")]
    pub draining: bool,
}

/// Someone to whom the owner issues credentials.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A user, by name.
    User(String),
    /// A node, by name.
    Node(String),
}

impl Holder {
    pub(crate) fn refusal(&self) -> Status {
        Status::unauthenticated(format!(
            "this credential of {self} was revoked; ask the cluster's owner for another"
        ))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name}"),
            Self::Node(name) => write!(f, "node {name}"),
        }
    }
}

/// Which of a holder's credentials are good.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Standing {
    /// Only a user's tokens of this generation are, and a node's for joining.
    #[prost(uint64, tag = "1")]
    pub generation: u64,
    /// None are.
    #[prost(bool, tag = "2")]
    pub revoked: bool,
}

/// Changes to be stored together.
#[derive(Default)]
pub struct Batch {
    /// By id. `None` deletes.
    pub applications: Vec<(ApplicationId, Option<ApplicationRecord>)>,
    /// By name.
    pub nodes: Vec<(String, NodeRecord)>,
    /// By holder.
    pub standings: Vec<(Holder, Standing)>,
}

/// What a starting ResourceManager finds.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Counts the starts, this one included.
    pub epoch: u64,
    /// Stands in the application ids that this start issues. No earlier start used it.
    pub cluster_timestamp: u64,
    /// An error says why the record could not be read.
    pub applications: BTreeMap<ApplicationId, Result<ApplicationRecord, String>>,
    /// By name.
    pub nodes: BTreeMap<String, NodeRecord>,
    /// By holder.
    pub standings: BTreeMap<Holder, Standing>,
}

impl Snapshot {
    /// Moves on to the next start of the ResourceManager.
    pub fn begin_epoch(&mut self, unix_millis: u64) {
        self.epoch += 1;
        self.cluster_timestamp = unix_millis.max(self.cluster_timestamp + 1);
    }

    /// Takes a batch as the store would, so that a snapshot can stand in for the disk.
    pub fn apply(&mut self, batch: Batch) {
        for (id, record) in batch.applications {
            match record {
                Some(record) => self.applications.insert(id, Ok(record)),
                None => self.applications.remove(&id),
            };
        }
        self.nodes.extend(batch.nodes);
        self.standings.extend(batch.standings);
    }
}
