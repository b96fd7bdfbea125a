//! An application that was acknowledged is never forgotten, and has one final state.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::{ApplicationId, ApplicationState, FinalStatus};
use ryarn_resourcemanager::cluster::Cluster;

/// What a user who follows the application is told last.
#[derive(Debug, PartialEq)]
pub struct Ending {
    pub state: ApplicationState,
    pub status: FinalStatus,
    pub diagnostics: String,
    pub was_decided: bool,
}

#[derive(Default)]
pub struct Outcomes {
    acknowledged: BTreeSet<ApplicationId>,
    killed: BTreeSet<ApplicationId>,
    endings: BTreeMap<ApplicationId, Ending>,
}

impl Outcomes {
    pub fn acknowledged(&mut self, id: ApplicationId) {
        self.acknowledged.insert(id);
    }

    pub fn user_kills(&mut self, id: ApplicationId) {
        self.killed.insert(id);
    }

    pub fn look_at_all(&mut self, cluster: &Cluster) {
        for id in Vec::from_iter(self.acknowledged.iter().chain(self.endings.keys()).copied()) {
            self.look_at(cluster, id);
        }
    }

    pub fn look_at(&mut self, cluster: &Cluster, id: ApplicationId) {
        let (Some(state), Some(record)) = (cluster.state(id), cluster.record(id)) else {
            panic!("{id} was forgotten");
        };
        if state.is_final() || self.endings.contains_key(&id) {
            let (status, diagnostics) = (record.final_status(), record.diagnostics.clone());
            let ending = Ending { state, status, diagnostics, was_decided: record.decided };
            assert!(status != FinalStatus::Killed || self.killed.contains(&id), "nobody killed {id}");
            match self.endings.get(&id) {
                Some(first) => assert!(*first == ending, "{id} ended as {first:?}, and is now {ending:?}"),
                None => drop(self.endings.insert(id, ending)),
            }
        }
    }

    pub fn are_all_final(&self) -> bool {
        self.acknowledged.iter().all(|id| self.endings.contains_key(id))
    }

    pub fn are_all_final_but(&self, one: ApplicationId) -> bool {
        self.acknowledged.iter().all(|id| *id == one || self.endings.contains_key(id))
    }

    pub fn endings(&self) -> impl Iterator<Item = (ApplicationId, &Ending)> {
        self.endings.iter().map(|(&id, ending)| (id, ending))
    }
}
