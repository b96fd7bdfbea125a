//! From an application's outcome to its final state, and the history of finished ones.
//!
//! Success is final as soon as it is stored. Any other outcome is stored first; then the containers stop,
//! the clean-up launch runs and the nodes remove the scratch files, so whoever sees the final state finds
//! nothing left. A restart begins these steps again, and each is given up if it takes too long.

use ryarn_proto::exit_status::{APPLICATION_ENDED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{ApplicationId, ApplicationState, FinalStatus};

use super::application::Phase;
use super::timers::Timer;
use super::validation::cut_diagnostics;
use super::{ApplicationRecord, Cluster};
use crate::scheduler::{NodeId, Role};

const STEP_MILLIS: u64 = 120_000;
const LINGERING_MILLIS: u64 = 10_000;
/// How long a decision puts a kill off. With no limit, any master could make itself immortal.
const PUBLISHING_MILLIS: u64 = 600_000;

impl Cluster {
    pub(super) fn kill(&mut self, id: ApplicationId, by: &str) {
        let Some(application) = self.live.get(&id).filter(|application| !application.has_outcome()) else {
            return;
        };
        if !application.record.decided {
            self.conclude(id, ApplicationState::Killed, FinalStatus::Killed, format!("killed by {by}"));
        } else if !self.timers.is_set(Timer::KillPutOff(id)) {
            self.timers.set(Timer::KillPutOff(id), PUBLISHING_MILLIS);
        }
    }

    pub(super) fn kill_despite_decision(&mut self, id: ApplicationId) {
        let why = "killed after it had begun to publish its result, which may be there".into();
        self.conclude(id, ApplicationState::Killed, FinalStatus::Killed, why);
    }

    /// Fixes the outcome of an application that has none.
    pub(super) fn conclude(
        &mut self,
        id: ApplicationId,
        state: ApplicationState,
        status: FinalStatus,
        why: String,
    ) {
        self.scheduler.withdraw(id);
        self.timers.cancel(Timer::MasterAbsent(id));
        self.timers.cancel(Timer::KillPutOff(id));
        self.admission.unvetted.remove(&id);
        let application = self.amend(id);
        application.record.set_outcome(state);
        application.record.set_final_status(status);
        application.record.diagnostics = cut_diagnostics(why);
        application.phase = Phase::Concluded;
        if state == ApplicationState::Finished && application.record.submission.master_lingers {
            application.phase = Phase::Lingering;
            self.timers.set(Timer::EndingStuck(id), LINGERING_MILLIS);
        } else if status == FinalStatus::Succeeded {
            self.close(id);
        }
    }

    /// Stops all but the master, and moves on once that has gone too.
    pub(super) fn linger(&mut self, id: ApplicationId) {
        // The end of each container brings it here again, so only the first time looks at them all.
        if self.live[&id].mailbox.is_some() {
            self.dismiss_master(id);
            let others =
                self.scheduler.containers_of(id).map(|(container, _)| container).filter(|it| !it.is_master());
            for container in Vec::from_iter(others) {
                self.stop(container, APPLICATION_ENDED, "its application has ended");
            }
        }
        let master = self.live[&id].record.masters.last().and_then(|master| master.container);
        if !master.is_some_and(|master| self.scheduler.containers().contains_key(&master)) {
            self.stop_lingering(id);
        }
    }

    fn stop_lingering(&mut self, id: ApplicationId) {
        match self.live[&id].record.final_status() {
            FinalStatus::Succeeded => self.close(id),
            _ => self.begin_stopping(id),
        }
    }

    fn enter(&mut self, id: ApplicationId, phase: Phase) {
        if let Some(application) = self.touch(id) {
            application.phase = phase;
            self.timers.set(Timer::EndingStuck(id), STEP_MILLIS);
        }
    }

    fn release_everything(&mut self, id: ApplicationId) {
        self.dismiss_master(id);
        self.stop_all(id, APPLICATION_ENDED, "its application has ended");
    }

    pub(super) fn begin_stopping(&mut self, id: ApplicationId) {
        self.release_everything(id);
        self.enter(id, Phase::Stopping);
    }

    pub(super) fn begin_cleanup(&mut self, id: ApplicationId) {
        let application = &self.live[&id];
        let size = application.master_size();
        if application.record.submission.cleanup.is_none() {
            return self.end_cleanup(id, None);
        }
        let able: Vec<NodeId> = self.able_nodes(&application.record, &size, &Default::default()).collect();
        if able.is_empty() {
            return self.end_cleanup(id, Some("no node could run it"));
        }
        self.enter(id, Phase::CleaningUp(None));
        // An unhealthy node is better than none: its disk may have room only when this application has gone.
        let has_room =
            |&node: &NodeId| self.is_connected(node) && self.scheduler.nodes[node].free().covers(&size);
        match able.into_iter().find(has_room).filter(|_| !self.scheduler.nodes.is_any_open()) {
            Some(node) => {
                let container = self.scheduler.place_launch(id, Role::Cleanup, size, node);
                self.announce(container);
            }
            None => self.scheduler.request_launch(id, Role::Cleanup, size),
        }
    }

    pub(super) fn end_cleanup(&mut self, id: ApplicationId, failure: Option<&str>) {
        if let (Some(failure), Some(application)) = (failure, self.live.get_mut(&id)) {
            let before = &application.record.diagnostics;
            let text = format!("{before}\nThe clean-up failed, so temporary files may be left: {failure}");
            application.record.diagnostics = cut_diagnostics(text.trim_start().into());
        }
        let sweeping = self.announce_end(id);
        self.enter(id, Phase::Sweeping(sweeping.into_iter().collect()));
    }

    /// Tells the application's nodes that it has ended, and returns those that are connected. The others
    /// are told when they register.
    fn announce_end(&mut self, id: ApplicationId) -> Vec<NodeId> {
        let connected: Vec<NodeId> =
            self.live[&id].nodes.iter().copied().filter(|&node| self.is_connected(node)).collect();
        for &node in &connected {
            self.tell_node(node, |message| message.finished.push(id));
        }
        connected
    }

    /// Stops waiting for `node` to remove the application's scratch files.
    pub(super) fn swept(&mut self, id: ApplicationId, node: NodeId) {
        if let Some(Phase::Sweeping(nodes)) = self.live.get_mut(&id).map(|application| &mut application.phase)
            && nodes.remove(&node)
        {
            self.touched.insert(id);
        }
    }

    pub(super) fn give_up_step(&mut self, id: ApplicationId) {
        match self.live[&id].phase {
            Phase::Lingering if self.is_saved(id) => self.stop_lingering(id),
            Phase::Lingering => self.timers.set(Timer::EndingStuck(id), LINGERING_MILLIS),
            Phase::Stopping => self.begin_cleanup(id),
            Phase::CleaningUp(_) => {
                self.scheduler.withdraw(id);
                self.stop_all(id, KILLED_BY_RESOURCEMANAGER, "the clean-up took too long");
                self.end_cleanup(id, Some(&format!("it was not done in {} s", STEP_MILLIS / 1000)));
            }
            _ => self.close(id),
        }
    }

    /// Writes the application's last record.
    pub(super) fn close(&mut self, id: ApplicationId) {
        self.timers.cancel(Timer::EndingStuck(id));
        let nodes = self.live[&id].nodes.iter().map(|&node| self.member(node).address.name.clone()).collect();
        let finished_at = Some(self.unix_millis);
        let application = self.amend(id);
        let record = &mut application.record;
        (record.nodes, record.finished_at, record.uploads) = (nodes, finished_at, Vec::new());
        (record.submission.master, record.submission.cleanup) = (None, None);
        application.phase = Phase::Closing;
    }

    /// Makes the final state visible.
    pub(super) fn retire(&mut self, id: ApplicationId) {
        if self.live[&id].record.final_status() == FinalStatus::Succeeded {
            self.release_everything(id);
            self.announce_end(id);
        }
        self.scheduler.remove_application(id);
        self.timers.cancel(Timer::GrantsUnused(id));
        self.live_in_order.remove(&id);
        let Some(application) = self.live.remove(&id) else { return };
        tracing::info!(application = %id, status = ?application.record.final_status(), "application ended");
        self.ended.count(application.record.final_status());
        self.admission.leave(id, &application.record.user);
        self.remember(id, application.record);
    }

    /// Adds to the history, and prunes those that finished longest ago.
    pub(super) fn remember(&mut self, id: ApplicationId, record: ApplicationRecord) {
        match record.final_status() {
            FinalStatus::Succeeded => self.keys.hold(id, &record),
            _ => self.keys.release(id, &record),
        }
        self.finished.insert(id, record);
        self.finish_order.push_back(id);
        let excess = self.finish_order.len().saturating_sub(self.settings.max_finished_applications);
        for oldest in Vec::from_iter(self.finish_order.drain(..excess)) {
            let forgotten = self.finished.remove(&oldest).unwrap_or_default();
            self.keys.release(oldest, &forgotten);
            for name in forgotten.nodes {
                if let Some(&node) = self.node_ids.get(&name) {
                    self.tell_node(node, |message| message.expired.push(oldest));
                }
            }
            self.journal.applications.insert(oldest);
        }
    }
}
