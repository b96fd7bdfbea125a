//! Issuing ids, and accepting or refusing submissions.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::{ApplicationId, ApplicationState, FinalStatus, Resources, Submission, required};
use tonic::Status;

use super::application::Phase;
use super::validation::{check_hashes, check_submission, uploads_of};
use super::{ApplicationRecord, Cluster, Holder};
use crate::scheduler::{NodeId, Offer};

/// The only queue.
pub const QUEUE: &str = "default";
const MAX_LIVE_APPLICATIONS: usize = 10_000;
/// Beyond this, a user's oldest unused id lapses.
const MAX_UNUSED_IDS: usize = 4096;

#[derive(Default)]
pub struct Admission {
    last_sequence: u32,
    /// By user: the ids that were issued and not yet submitted, with the uploads that were named for each.
    /// Only such an id is accepted, so nobody can take over the id, and with it the logs, of another.
    unused: BTreeMap<String, BTreeMap<ApplicationId, Vec<String>>>,
    /// Applications that were accepted while there was no node to check them against.
    pub unvetted: BTreeSet<ApplicationId>,
}

impl Cluster {
    /// Issues an id under which `user` may submit, and notes the uploads that the application will use.
    pub fn issue_id(&mut self, user: &str, uploads: Vec<String>) -> Result<ApplicationId, Status> {
        check_hashes(&uploads, "uploads")?;
        let sequence = self.admission.last_sequence.checked_add(1).ok_or_else(|| {
            Status::resource_exhausted("the application ids are used up; restart the ResourceManager")
        })?;
        self.admission.last_sequence = sequence;
        let id = ApplicationId { cluster_timestamp: self.cluster_timestamp, sequence };
        let unused = self.admission.unused.entry(user.into()).or_default();
        unused.insert(id, uploads);
        if unused.len() > MAX_UNUSED_IDS {
            unused.pop_first();
        }
        Ok(id)
    }

    pub(super) fn submit(&mut self, user: String, mut submission: Submission) -> Result<(), Status> {
        let id = required(submission.id, "id")?;
        self.refuse_if_revoked(&Holder::User(user.clone()))?;
        // A repeat of an unmanaged submission is answered with the master's token.
        if self
            .record(id)
            .is_some_and(|it| it.user == user && it.submission.unmanaged == submission.unmanaged)
        {
            return Ok(());
        }
        check_submission(&mut submission)?;
        if submission.queue != QUEUE {
            return Err(Status::failed_precondition(format!(
                "there is no queue {:?}; this cluster has only {QUEUE:?}",
                submission.queue
            )));
        }
        if self.live.len() >= MAX_LIVE_APPLICATIONS {
            return Err(Status::resource_exhausted(format!(
                "the cluster already has {MAX_LIVE_APPLICATIONS} unfinished applications; submit again later"
            )));
        }
        if let Some(obstacle) = self.obstacle(&user, &submission) {
            return Err(Status::failed_precondition(obstacle));
        }
        let named = self.admission.unused.get_mut(&user).and_then(|unused| unused.remove(&id));
        let mut uploads = named.ok_or_else(|| {
            Status::failed_precondition(format!(
                "{id} was not issued to {user} since the ResourceManager started; submit again with a new id"
            ))
        })?;
        uploads.extend(submission.master.iter().chain(&submission.cleanup).flat_map(uploads_of));
        uploads.sort();
        uploads.dedup();

        tracing::info!("accepted {id} ({:?}) from {user}", submission.name);
        let submitted_at = self.unix_millis;
        let record =
            ApplicationRecord { submission, user, uploads, submitted_at, attempt: 1, ..Default::default() };
        self.add_application(id, record, Phase::Accepted);
        self.journal.applications.insert(id);
        Ok(())
    }

    /// Why none of the nodes could ever run the application. `None` also while there is no node.
    pub(super) fn obstacle(&self, user: &str, submission: &Submission) -> Option<String> {
        let master = submission.master_size.clone().unwrap_or_default();
        let largest = submission.largest_container.clone().unwrap_or_default();
        let mut both = master.clone();
        both += &largest;
        let serving = || self.offers().filter(|offer| offer.serves(user));
        let running = || serving().filter(|offer| offer.runs(submission.platform.as_ref()));
        if self.offers().next().is_none() || running().any(|offer| offer.capacity.covers(&both)) {
            return None;
        }
        Some(match (running().max_by_key(|offer| &offer.capacity), serving().next(), &submission.platform) {
            (Some(Offer { capacity, .. }), ..) => format!(
                "no node can hold a container of ({largest}) beside the master's ({master}): the node with the \
                 most memory has ({capacity}); ask for less, or raise `memory` or `vcores` in a node's .toml file"
            ),
            (None, Some(Offer { platform, .. }), Some(needed)) => format!(
                "the program needs {needed}, which no node has (one has {platform}); build it for the nodes' \
                 architecture, and statically or against their glibc"
            ),
            _ => format!(
                "no node serves the user {user}: a NodeManager that is not root cannot keep users apart; submit \
                 as the cluster's owner, or run the NodeManagers as root"
            ),
        })
    }

    /// The nodes, lost ones aside, that once empty could run a container of `size` for the application.
    pub(super) fn able_nodes(
        &self,
        record: &ApplicationRecord,
        size: &Resources,
    ) -> impl Iterator<Item = NodeId> {
        self.living_nodes().filter(move |&node| {
            let offer = &self.scheduler.nodes[node].offer;
            let platform = record.submission.platform.as_ref();
            offer.serves(&record.user) && offer.runs(platform) && offer.capacity.covers(size)
        })
    }

    /// Fails the applications that came before any node, and that none of the nodes can run.
    pub(super) fn vet(&mut self) {
        if self.offers().next().is_none() {
            return;
        }
        for id in std::mem::take(&mut self.admission.unvetted) {
            let ApplicationRecord { user, submission, .. } = &self.live[&id].record;
            if let Some(obstacle) = self.obstacle(user, submission) {
                self.conclude(id, ApplicationState::Failed, FinalStatus::Failed, obstacle);
            }
        }
    }
}
