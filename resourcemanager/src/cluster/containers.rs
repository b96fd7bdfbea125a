//! A container from its grant to its completion.

use ryarn_proto::exit_status::{ABORTED, DISKS_FAILED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{ApplicationId, Assignment, Completion, ContainerId, Grant, NodeAccess, Stop};

use super::Cluster;
use super::application::Phase;
use super::mailbox::News;
use super::timers::Timer;
use super::validation::cut_diagnostics;
use crate::scheduler::{AskKey, Container, NodeId, Placement, Role, Status};

/// How long a master has to start a container that it was granted.
const GRANT_MILLIS: u64 = 30_000;

impl Cluster {
    /// Tells the master of a task's container, or the node of a launch's.
    pub(super) fn announce(&mut self, placement: Placement) {
        let (Placement::Task { container: id, .. } | Placement::Launch { container: id }) = placement;
        let Container { node, size, role, .. } = &self.scheduler.containers()[&id];
        let (node, size, is_cleanup) = (*node, Some(size.clone()), *role == Role::Cleanup);
        let Some(application) = self.touch(id.application_id()) else { return };
        application.nodes.insert(node);

        if let Placement::Task { key, .. } = placement {
            if application.keeps_containers() {
                application.origins.insert(id, key);
            }
            self.tell_master(id.attempt_id(), News::Granted(self.grant(id, key), node));
            return self.timers.set(Timer::GrantUnused(id), GRANT_MILLIS);
        }
        let (user, submission) = (application.record.user.clone(), &application.record.submission);
        let launch = if is_cleanup { submission.cleanup.clone() } else { submission.master.clone() };
        if is_cleanup {
            application.phase = Phase::CleaningUp(Some(id));
        } else {
            self.await_master(id.application_id());
        }
        self.tell_node(node, |message| {
            message.starts.push(Assignment { container: Some(id), user, size, launch })
        });
    }

    /// The tokens are added by whoever holds the keys.
    pub(super) fn grant(&self, id: ContainerId, key: AskKey) -> Grant {
        let Container { node, size, .. } = &self.scheduler.containers()[&id];
        let member = self.member(*node);
        Grant {
            container: Some(id),
            priority: key.priority,
            request_id: key.request_id,
            size: Some(size.clone()),
            access: Some(NodeAccess { node: Some(member.address.clone()), token: String::new() }),
            container_token: String::new(),
            registration_number: member.registrations,
            rack: self.scheduler.nodes[*node].offer.rack.clone(),
        }
    }

    pub(super) fn container_started(&mut self, node: NodeId, id: ContainerId) {
        if self.scheduler.containers().get(&id).is_none_or(|container| container.node != node) {
            let stop = stop_order(id, ABORTED, "the ResourceManager has no grant for it");
            return self.tell_node(node, |message| message.stops.push(stop));
        }
        if let Some(status @ Status::Granted) = self.scheduler.status_mut(id) {
            *status = Status::Running;
            self.timers.cancel(Timer::GrantUnused(id));
        }
    }

    pub(super) fn grant_expired(&mut self, id: ContainerId) {
        self.stop(id, ABORTED, &format!("it was not started within {} s of its grant", GRANT_MILLIS / 1000));
    }

    /// Has a container stopped, and returns false if that was under way. Its room stays taken until the
    /// node reports the completion: even one that seems unstarted may be starting.
    pub(super) fn stop(&mut self, id: ContainerId, exit_status: i32, why: &str) -> bool {
        let Some(status @ (Status::Granted | Status::Running)) = self.scheduler.status_mut(id) else {
            return false;
        };
        let stop = stop_order(id, exit_status, why);
        *status = Status::Stopping(stop.clone());
        self.timers.cancel(Timer::GrantUnused(id));
        self.tell_node(self.scheduler.containers()[&id].node, |message| message.stops.push(stop));
        true
    }

    pub(super) fn stop_all(&mut self, id: ApplicationId, exit_status: i32, why: &str) {
        for container in self.scheduler.containers_of(id).map(|(container, _)| container).collect::<Vec<_>>()
        {
            self.stop(container, exit_status, why);
        }
    }

    pub(super) fn container_completed(&mut self, node: NodeId, mut completion: Completion) {
        let Some(id) = completion.container else { return };
        self.tell_node(node, |message| message.forget.push(id));
        // Anything else is a repeat, or concerns a container that was given up.
        if self.scheduler.containers().get(&id).is_some_and(|container| container.node == node) {
            completion.diagnostics = cut_diagnostics(completion.diagnostics);
            self.container_ended(id, completion, true);
        }
    }

    /// Ends a container of which no completion will come, through no fault of its own.
    pub(super) fn container_lost(&mut self, id: ContainerId, exit_status: i32, diagnostics: String) {
        self.container_ended(id, Completion { container: Some(id), exit_status, diagnostics }, false);
    }

    fn container_ended(&mut self, id: ContainerId, completion: Completion, at_fault: bool) {
        self.timers.cancel(Timer::GrantUnused(id));
        if let Some(container) = self.scheduler.unbook(id) {
            self.report_end(id, &container.role, container.node, completion, at_fault);
        }
    }

    /// Tells whoever depended on a container that it has ended.
    pub(super) fn report_end(
        &mut self,
        id: ContainerId,
        role: &Role,
        node: NodeId,
        end: Completion,
        at_fault: bool,
    ) {
        let application_id = id.application_id();
        let cause = |cluster: &Self| {
            let node = &cluster.member(node).address.name;
            format!("exit status {} on {node}. {}", end.exit_status, end.diagnostics).trim_end().to_owned()
        };
        let at_fault = at_fault && !matches!(end.exit_status, DISKS_FAILED | KILLED_BY_RESOURCEMANAGER);
        // Another try would go to the same disk at once.
        let is_last_resort = end.exit_status == DISKS_FAILED && !self.scheduler.nodes.is_any_open();
        let Some(application) = self.touch(application_id) else { return };
        let is_cleanup = application.phase == Phase::CleaningUp(Some(id));
        match role {
            Role::Task if application.keeps_containers() => {
                application.origins.remove(&id);
                let mailbox = application.mailbox.as_mut();
                mailbox
                    .unwrap_or_else(|| application.bequest.get_or_insert_default())
                    .post(News::Completed(end));
            }
            Role::Task => self.tell_master(id.attempt_id(), News::Completed(end)),
            Role::Master { .. } if self.mailbox(id.attempt_id()).is_some() => {
                self.master_ended(application_id, &cause(self), at_fault);
            }
            Role::Cleanup if is_cleanup && (at_fault || is_last_resort) => {
                self.end_cleanup(application_id, (end.exit_status != 0).then(|| cause(self)).as_deref());
            }
            Role::Cleanup if is_cleanup => self.begin_cleanup(application_id),
            // A master that unregistered or was replaced, a clean-up that was given up, or an orphan.
            Role::Master { .. } | Role::Cleanup | Role::Orphan => {}
        }
    }
}

fn stop_order(id: ContainerId, exit_status: i32, why: &str) -> Stop {
    Stop { container: Some(id), exit_status, diagnostics: why.into() }
}
