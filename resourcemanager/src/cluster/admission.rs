//! Issuing ids, and accepting or refusing submissions.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use ryarn_proto::{ApplicationId, ApplicationState, FinalStatus, Submission, required};
use tonic::Status;

use super::application::Phase;
use super::validation::{check_hashes, check_name, check_submission, uploads_of};
use super::{ApplicationRecord, Cluster, Holder};

/// A user may take at most half of the places that others leave, so there are always some for the next user.
const MAX_LIVE_APPLICATIONS: usize = 20_000;
const MAX_LIVE_BYTES_PER_USER: usize = 256 << 20;
/// Beyond either of these, a user's oldest unused id lapses.
const MAX_UNUSED_IDS: usize = 4096;
const MAX_UNUSED_HASHES: usize = 1 << 17;

/// What is kept in memory for one user.
#[derive(Default)]
struct Footprint {
    /// The ids that were issued and not yet submitted, with the uploads that were named for each. Only such
    /// an id is accepted, so nobody can take over the id, and with it the logs, of another.
    unused: BTreeMap<ApplicationId, Vec<String>>,
    unused_hashes: usize,
    /// The unfinished applications, with the bytes that each one's record began with.
    live: BTreeMap<ApplicationId, usize>,
    live_bytes: usize,
}

impl Footprint {
    fn take_unused(&mut self, id: ApplicationId) -> Option<Vec<String>> {
        self.unused.remove(&id).inspect(|uploads| self.unused_hashes -= uploads.len())
    }
}

#[derive(Default)]
pub struct Admission {
    last_sequence: u32,
    users: BTreeMap<String, Footprint>,
    /// Applications that were accepted while there was no node to check them against.
    pub unvetted: BTreeSet<ApplicationId>,
}

impl Admission {
    pub fn enter(&mut self, id: ApplicationId, record: &ApplicationRecord) {
        let (own, bytes) = (self.users.entry(record.user.clone()).or_default(), record.encoded_len());
        own.live.insert(id, bytes);
        own.live_bytes += bytes;
    }

    pub fn leave(&mut self, id: ApplicationId, user: &str) {
        if let Some(own) = self.users.get_mut(user) {
            own.live_bytes -= own.live.remove(&id).unwrap_or(0);
        }
    }

    pub fn has_live(&self, user: &str) -> bool {
        self.users.get(user).is_some_and(|own| !own.live.is_empty())
    }

    fn refuse_if_full(&self, user: &str, all_live: usize) -> Result<(), Status> {
        let Some(own) = self.users.get(user) else { return Ok(()) };
        let limit = if own.live.len() + all_live >= MAX_LIVE_APPLICATIONS {
            format!("one user may have half of what others leave of {MAX_LIVE_APPLICATIONS}")
        } else if own.live_bytes >= MAX_LIVE_BYTES_PER_USER {
            format!("one user's submissions may come to {} MiB", MAX_LIVE_BYTES_PER_USER >> 20)
        } else {
            return Ok(());
        };
        Err(Status::resource_exhausted(format!(
            "{user} has {} of the cluster's {all_live} unfinished applications, and {limit}; submit again when \
             some have ended",
            own.live.len()
        )))
    }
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
        let own = self.admission.users.entry(user.into()).or_default();
        own.unused_hashes += uploads.len();
        own.unused.insert(id, uploads);
        while (own.unused.len() > MAX_UNUSED_IDS || own.unused_hashes > MAX_UNUSED_HASHES)
            && let Some(&oldest) = own.unused.keys().next()
        {
            own.take_unused(oldest);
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
        check_name(&submission.fingerprint, "fingerprint")?;
        submission.key.iter().try_for_each(|key| self.check_key(&user, key))?;
        self.queues().leaf(&submission.queue)?;
        self.admission.refuse_if_full(&user, self.live.len())?;
        let for_queue = || self.queue_obstacle(&submission.queue, &submission);
        if let Some(obstacle) = self.node_obstacle(&user, &submission).or_else(for_queue) {
            return Err(Status::failed_precondition(obstacle));
        }
        let named = self.admission.users.get_mut(&user).and_then(|own| own.take_unused(id));
        let mut uploads = named.ok_or_else(|| {
            Status::aborted(format!(
                "{id} was not issued to {user} since the ResourceManager started, or has lapsed behind newer \
                 ones; submit again with a new id"
            ))
        })?;
        uploads.extend(submission.master.iter().chain(&submission.cleanup).flat_map(uploads_of));
        uploads.sort();
        uploads.dedup();

        tracing::info!(application = %id, user, queue = submission.queue, name = submission.name, "application accepted");
        let submitted_at = self.unix_millis;
        let record =
            ApplicationRecord { submission, user, uploads, submitted_at, attempt: 1, ..Default::default() };
        self.add_application(id, record, Phase::Accepted);
        self.journal.applications.insert(id);
        Ok(())
    }

    /// Fails the applications that came before any node, and that none of the nodes can run.
    pub(super) fn vet(&mut self) {
        if self.offers().next().is_none() {
            return;
        }
        for id in std::mem::take(&mut self.admission.unvetted) {
            let ApplicationRecord { user, submission, .. } = &self.live[&id].record;
            if let Some(obstacle) = self.node_obstacle(user, submission) {
                self.conclude(id, ApplicationState::Failed, FinalStatus::Failed, obstacle);
            }
        }
    }
}
