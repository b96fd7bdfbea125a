//! Tracks what has changed since it was stored. One batch is written at a time; whatever changes meanwhile
//! forms the next, so a busy ResourceManager pays one sync for many changes.

use std::collections::BTreeSet;

use ryarn_proto::{ApplicationId, AttemptId};

use super::{Batch, Cluster, Effect, Holder};
use crate::scheduler::NodeId;

#[derive(Default)]
pub struct Journal {
    pub applications: BTreeSet<ApplicationId>,
    pub nodes: BTreeSet<NodeId>,
    pub standings: BTreeSet<Holder>,
    /// Masters that are over, and hear of it when their application is saved.
    pub dismissals: Vec<AttemptId>,
    /// The applications in the batch that is being written, if one is.
    writing: Option<BTreeSet<ApplicationId>>,
}

impl Cluster {
    /// Whether all that has happened to the application's record is durable.
    pub fn is_saved(&self, id: ApplicationId) -> bool {
        let journal = &self.journal;
        !journal.applications.contains(&id) && !journal.writing.as_ref().is_some_and(|ids| ids.contains(&id))
    }

    pub(super) fn write_changes(&mut self) {
        for attempt in std::mem::take(&mut self.journal.dismissals) {
            if self.is_saved(attempt.application_id()) {
                self.effects.push(Effect::DismissMaster(attempt));
            } else {
                self.journal.dismissals.push(attempt);
            }
        }
        let journal = &mut self.journal;
        let is_clean =
            journal.applications.is_empty() && journal.nodes.is_empty() && journal.standings.is_empty();
        if journal.writing.is_some() || is_clean {
            return;
        }
        let (ids, nodes) = (std::mem::take(&mut journal.applications), std::mem::take(&mut journal.nodes));
        let holders = std::mem::take(&mut journal.standings);
        let batch = Batch {
            applications: ids.iter().map(|&id| (id, self.record(id).cloned())).collect(),
            nodes: nodes.into_iter().map(|node| self.node_record(node)).collect(),
            standings: holders.into_iter().map(|holder| (holder.clone(), self.standing(&holder))).collect(),
        };
        self.journal.writing = Some(ids);
        self.effects.push(Effect::Store(batch));
    }

    pub(super) fn stored(&mut self) {
        for id in self.journal.writing.take().unwrap_or_default() {
            if self.is_saved(id) {
                self.effects.push(Effect::Saved(id));
                self.touched.insert(id);
            }
        }
    }
}
