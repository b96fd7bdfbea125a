//! Picking up after a restart.
//!
//! Applications and the list of nodes come from the store, and containers from the nodes. New applications
//! are served as soon as one node is back. So are older ones whose master is found, after a moment for the
//! other nodes: a leader's machine often takes a node with it. The rest stand still until every node has returned
//! or expired, because only then is it known which of their containers are gone.

use ryarn_proto::exit_status::KILLED_BY_RESOURCEMANAGER;
use ryarn_proto::{
    ApplicationId, ApplicationState, Completion, ContainerId, FinalStatus, Registration, Submission,
};

use super::application::Phase;
use super::mailbox::{Mailbox, Stream};
use super::membership::Presence;
use super::timers::Timer;
use super::validation::cut_diagnostics;
use super::{ApplicationRecord, Cluster, Snapshot};
use crate::scheduler::{Container, NodeId, Role};

/// Longer than a node pauses between its tries.
const RETURN_MILLIS: u64 = 300;

impl Cluster {
    pub(super) fn restore(&mut self, snapshot: Snapshot) {
        for record in snapshot.nodes.values() {
            let presence = match record.restart_grace_millis {
                _ if record.lost => Presence::Lost,
                0 => Presence::Expected,
                grace_millis => Presence::Restarting { grace_millis },
            };
            let node = self.enrol(&record.registration, presence);
            self.members[node.0 as usize].draining = record.draining;
            if !record.lost {
                self.expected.insert(node);
                self.await_word(node);
            }
        }
        let mut finished = Vec::new();
        for (id, record) in snapshot.applications {
            let record = record.unwrap_or_else(|damage| self.stand_in(id, &damage));
            if record.finished_at.is_some() {
                finished.push((id, record));
                continue;
            }
            let phase = if record.outcome().is_final() { Phase::Concluded } else { Phase::Recovered };
            self.add_application(id, record, phase);
        }
        for application in self.live.values_mut() {
            application.relearning = !self.expected.is_empty();
        }
        if !self.expected.is_empty() {
            self.timers.set(Timer::NodesReturning, RETURN_MILLIS);
        }
        // A kill that was put off for a decision is not stored.
        self.kill_for_the_revoked();
        finished.sort_by_key(|(_, record)| record.finished_at);
        for (id, record) in finished {
            self.remember(id, record);
        }
    }

    /// What is shown of an application whose record is unreadable. The record itself is left as it is.
    fn stand_in(&self, id: ApplicationId, damage: &str) -> ApplicationRecord {
        tracing::error!(application = %id, cause = damage, "application failed: its stored record is unreadable");
        ApplicationRecord {
            submission: Submission { id: Some(id), ..Submission::default() },
            outcome: ApplicationState::Failed.into(),
            final_status: FinalStatus::Failed.into(),
            diagnostics: format!("the ResourceManager could not read its record ({damage}); submit it again"),
            finished_at: Some(self.unix_millis),
            ..ApplicationRecord::default()
        }
    }

    /// Takes over the containers that an earlier ResourceManager granted on the node, and learns of those
    /// that ended meanwhile.
    pub(super) fn relearn(&mut self, node: NodeId, registration: &Registration, completions: &[Completion]) {
        for live in &registration.containers {
            let (id, size) = (live.id.unwrap_or_default(), live.size.clone().unwrap_or_default());
            let Some(role) = self.recovered_role(node, id) else { continue };
            self.recall_master(node, id);
            let is_master = role != Role::Task;
            self.scheduler.book(id, Container::running(node, size, role, live.origin.unwrap_or_default()));
            let is_kept = !is_master && self.live[&id.application_id()].keeps_containers();
            if !is_kept && self.mailbox(id.attempt_id()).is_none() {
                self.stop(id, KILLED_BY_RESOURCEMANAGER, "its attempt is over");
            } else if is_master {
                self.found_master(id.application_id());
            }
        }
        for completion in completions {
            let Some(id) = completion.container else { continue };
            let Some(role) = self.recovered_role(node, id) else { continue };
            self.recall_master(node, id);
            let diagnostics = cut_diagnostics(completion.diagnostics.clone());
            self.report_end(id, &role, node, Completion { diagnostics, ..*completion }, true);
        }
    }

    /// The role of a container from an earlier epoch that is not on the books, if its application lives.
    fn recovered_role(&mut self, node: NodeId, id: ContainerId) -> Option<Role> {
        let is_new = id.epoch() < self.epoch && !self.scheduler.containers().contains_key(&id);
        let application =
            self.touch(id.application_id()).filter(|application| is_new && application.relearning)?;
        application.nodes.insert(node);
        Some(if id.is_master() { application.master_role() } else { Role::Task })
    }

    /// A master's launch is not stored, so it is dated from when its attempt began.
    fn recall_master(&mut self, node: NodeId, id: ContainerId) {
        let is_current_master = id.is_master() && self.is_current(id.attempt_id());
        let Some(record) = self.record(id.application_id()).filter(|_| is_current_master) else { return };
        let last = record.masters.last();
        if last.is_none_or(|last| last.container != Some(id)) {
            let began = last.map_or(record.submitted_at, |last| last.ended_at.max(last.started_at));
            self.note_master(id, node, began);
        }
    }

    pub(super) fn found_master(&mut self, id: ApplicationId) {
        let Some(application) = self.live.get_mut(&id) else { return };
        application.phase = Phase::Launched { registered: true };
        if application.mailbox.as_ref().is_some_and(|mailbox| mailbox.stream() == Stream::Closed) {
            self.expect_attach(id, self.reattach_millis());
        }
    }

    /// Notes that a node has returned or expired. After the last one, the older applications move on.
    pub(super) fn stop_expecting(&mut self, node: NodeId) {
        if self.expected.remove(&node) && self.expected.is_empty() {
            for (&id, application) in &mut self.live {
                if std::mem::take(&mut application.relearning) {
                    application.mailbox.iter_mut().for_each(Mailbox::owe_greeting);
                }
                self.touched.insert(id);
            }
        }
    }
}
