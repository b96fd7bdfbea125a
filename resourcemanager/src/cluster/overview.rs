//! The cluster in figures, which every user may know.

use std::collections::BTreeMap;

use ryarn_proto::{ApplicationState, FinalStatus, NodeState, Resources};

use super::Cluster;

/// Numbers of applications, by how their work went.
#[derive(Clone, Copy, Default)]
pub struct Outcomes {
    /// With the final status SUCCEEDED.
    pub succeeded: u64,
    /// With FAILED.
    pub failed: u64,
    /// With KILLED.
    pub killed: u64,
}

impl Outcomes {
    pub(super) fn count(&mut self, status: FinalStatus) {
        *match status {
            FinalStatus::Succeeded => &mut self.succeeded,
            FinalStatus::Killed => &mut self.killed,
            FinalStatus::Failed | FinalStatus::Undefined => &mut self.failed,
        } += 1;
    }
}

/// How the cluster stands.
#[derive(Default)]
pub struct Overview {
    /// When this ResourceManager began to serve, in Unix milliseconds.
    pub started_at: u64,
    /// Rises with each start and each failover.
    pub epoch: u64,
    /// What the nodes offer.
    pub capacity: Resources,
    /// What containers hold.
    pub allocated: Resources,
    /// How many those are.
    pub containers: u64,
    /// How many nodes are in each state.
    pub nodes: BTreeMap<NodeState, u64>,
    /// The applications that are ACCEPTED.
    pub waiting: u64,
    /// When the oldest of those was submitted, in Unix milliseconds.
    pub waiting_since: Option<u64>,
    /// The applications that are RUNNING.
    pub running: u64,
    /// The applications that have ended since `started_at`.
    pub ended: Outcomes,
    /// The containers that have been granted since then.
    pub granted: u64,
}

impl Cluster {
    /// Counts nodes and live applications.
    pub fn overview(&self) -> Overview {
        let (allocated, capacity) = self.scheduler.load();
        let mut overview = Overview {
            started_at: self.cluster_timestamp,
            epoch: self.epoch,
            capacity: capacity.clone(),
            allocated: allocated.clone(),
            ended: self.ended,
            granted: self.granted,
            ..Overview::default()
        };
        for &node in self.node_ids.values() {
            *overview.nodes.entry(self.condition(node).0).or_default() += 1;
            overview.containers += self.scheduler.nodes[node].containers.len() as u64;
        }
        for application in self.live.values() {
            if application.state() == ApplicationState::Running {
                overview.running += 1;
            } else {
                let since = application.record.submitted_at;
                overview.waiting += 1;
                overview.waiting_since = Some(overview.waiting_since.map_or(since, |other| other.min(since)));
            }
        }
        overview
    }
}
