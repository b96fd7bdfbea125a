//! Sharing the cluster among queues: moves, surpluses, preemption, and news of why applications wait.

use ryarn_proto::exit_status::PREEMPTED;
use ryarn_proto::{ApplicationId, ContainerId};
use tonic::Status;

use super::timers::Timer;
use super::{Cluster, Effect};
use crate::queues::Queues;

/// An application that runs tasks is said to wait once it has had no grant for this long.
pub const STALL_MILLIS: u64 = 1000;
/// After each review, the watchers of this many waiting applications hear the latest reason.
const EXPLAINED_PER_REVIEW: usize = 32;

#[derive(Default)]
pub struct Sharing {
    /// Room or demand has changed since surpluses were computed.
    pub has_changed: bool,
    /// The applications that were last found to hold more than their share, and those that were warned.
    owing: Vec<ApplicationId>,
    warned: Vec<ApplicationId>,
    last_explained: Option<ApplicationId>,
}

impl Cluster {
    /// The queues in force.
    pub fn queues(&self) -> &Queues {
        self.scheduler.queues()
    }

    /// How each queue stands.
    pub fn queue_views(&self) -> Vec<ryarn_proto::Queue> {
        self.scheduler.queue_views()
    }

    pub(super) fn move_application(&mut self, id: ApplicationId, queue: String) -> Result<(), Status> {
        self.queues().leaf(&queue)?;
        let application = self.live.get(&id).filter(|application| !application.has_outcome());
        let record =
            &application.ok_or_else(|| Status::failed_precondition(format!("{id} has ended")))?.record;
        if record.submission.queue == queue {
            return Ok(());
        }
        let too_small = self.queue_obstacle(&queue, &record.submission);
        if let Some(why) = too_small.or_else(|| self.scheduler.limit_against_move(id, &queue)) {
            return Err(Status::failed_precondition(format!("{id} cannot move: {why}")));
        }
        self.scheduler.move_application(id, &queue);
        self.amend(id).record.submission.queue = queue;
        Ok(())
    }

    /// Tells masters how many containers they owe to others, now or when the last round is old enough.
    pub(super) fn rebalance(&mut self) {
        let is_needed = self.scheduler.is_anyone_waiting() || !self.sharing.owing.is_empty();
        if !is_needed
            || self.timers.is_set(Timer::Rebalance)
            || !std::mem::take(&mut self.sharing.has_changed)
        {
            return;
        }
        let surpluses = self.scheduler.surpluses();
        self.timers.set(Timer::Rebalance, surpluses.next_in_millis());
        let before = std::mem::replace(&mut self.sharing.owing, surpluses.owed.keys().copied().collect());
        for &id in before.iter().chain(surpluses.owed.keys()) {
            if let Some(mailbox) = self.touch(id).and_then(|application| application.mailbox.as_mut()) {
                mailbox.set_surplus(surpluses.owed.get(&id).copied().unwrap_or(0));
            }
        }
    }

    /// Has the scheduler look for those who starve, if anyone waits and it is time to. Returns whether it did.
    pub(super) fn review(&mut self) -> bool {
        let is_needed = self.scheduler.is_anyone_waiting() || !self.sharing.warned.is_empty();
        // Until all nodes are back after a restart, shares are wrong and gangs are known only in part.
        if !is_needed || !self.expected.is_empty() || self.timers.is_set(Timer::Review) {
            return false;
        }
        let mut verdict = self.scheduler.review();
        self.timers.set(Timer::Review, verdict.next_in_millis);
        self.evict(&verdict.evictions);
        let before = std::mem::replace(&mut self.sharing.warned, verdict.warnings.keys().copied().collect());
        let withdrawn = before.into_iter().filter(|id| !verdict.warnings.contains_key(id));
        for id in withdrawn.chain(self.sharing.warned.iter().copied()).collect::<Vec<_>>() {
            let warning = verdict.warnings.remove(&id).unwrap_or_default();
            if let Some(mailbox) = self.touch(id).and_then(|application| application.mailbox.as_mut()) {
                mailbox.set_warning(warning);
            }
        }
        self.refresh_reasons();
        true
    }

    fn evict(&mut self, victims: &[(ContainerId, String)]) {
        for (id, why) in victims {
            self.stop(*id, PREEMPTED, why);
        }
        // At once, so that the master cannot take the loss of its tasks for the failure of its application.
        for (id, why) in victims.iter().filter(|(id, _)| id.is_master()) {
            if self.mailbox(id.attempt_id()).is_some() {
                self.master_ended(id.application_id(), why, false);
            }
        }
    }

    /// A reason changes with what others do, which touches no application that waits.
    fn refresh_reasons(&mut self) {
        let is_stalled = |&id: &ApplicationId| self.scheduler.stalled_for(id) >= Some(STALL_MILLIS);
        let rest = self.live_ids(self.sharing.last_explained);
        let stalled: Vec<_> = rest.filter(is_stalled).take(EXPLAINED_PER_REVIEW).collect();
        self.sharing.last_explained = stalled.get(EXPLAINED_PER_REVIEW - 1).copied();
        self.effects.extend(stalled.into_iter().map(Effect::Changed));
    }
}
