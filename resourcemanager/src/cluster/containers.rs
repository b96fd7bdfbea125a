//! A container from its grant to its completion.

use ryarn_proto::exit_status::{ABORTED, DISKS_FAILED, KILLED_BY_RESOURCEMANAGER, PREEMPTED};
use ryarn_proto::{ApplicationId, Assignment, Completion, ContainerId, Grant, NodeAccess, Stop};

use super::Cluster;
use super::application::Phase;
use super::mailbox::News;
use super::timers::Timer;
use super::validation::cut_diagnostics;
use crate::scheduler::{Container, NodeId, Role, Stage};

/// How long a master has to start a container that it was granted.
const GRANT_MILLIS: u64 = 30_000;
/// One application's containers are searched for unused grants at most this often.
const SEARCH_MILLIS: u64 = 1000;
/// For one application. Nodes forget further completions at once.
const MAX_UNHEARD: usize = 10_000;

impl Cluster {
    /// Tells the master of a task's container, or the node of a launch's.
    pub(super) fn announce(&mut self, id: ContainerId) {
        let Container { node, role, .. } = &self.scheduler.containers()[&id];
        let (node, is_cleanup) = (*node, *role == Role::Cleanup);
        let grant = (*role == Role::Task).then(|| self.grant(id));
        if grant.is_some() {
            tracing::debug!(application = %id.application_id(), container = %id, node = %self.member(node).address.name, "container granted");
        } else {
            let (application, node) = (id.application_id(), &self.member(node).address.name);
            let what = if is_cleanup { "clean-up" } else { "master" };
            tracing::info!(%application, container = %id, %node, "{what} launched");
        }
        let Some(application) = self.touch(id.application_id()) else { return };
        application.nodes.insert(node);

        if let (Some(grant), Some(mailbox)) = (grant, &mut application.mailbox) {
            mailbox.post(News::Granted(grant, node));
            if !std::mem::replace(&mut application.has_grants, true) {
                self.timers.set(Timer::GrantsUnused(id.application_id()), GRANT_MILLIS);
            }
            return;
        }
        let size = Some(application.master_size());
        let (user, submission) = (application.record.user.clone(), &application.record.submission);
        let launch = if is_cleanup { submission.cleanup.clone() } else { submission.master.clone() };
        if is_cleanup {
            application.phase = Phase::CleaningUp(Some(id));
        } else {
            self.await_master(id.application_id());
            self.note_master(id, node, self.unix_millis);
        }
        self.tell_node(node, |message| {
            message.starts.push(Assignment { container: Some(id), user, size, launch })
        });
    }

    /// The tokens are added by whoever holds the keys.
    pub(super) fn grant(&self, id: ContainerId) -> Grant {
        let Container { node, size, origin, .. } = &self.scheduler.containers()[&id];
        let member = self.member(*node);
        Grant {
            container: Some(id),
            priority: origin.priority,
            request_id: origin.request_id,
            gang: origin.gang,
            size: Some(size.clone()),
            access: Some(NodeAccess { node: Some(member.address.clone()), token: String::new() }),
            container_token: String::new(),
            registration_number: member.registrations,
            rack: self.scheduler.nodes[*node].offer.rack.clone(),
        }
    }

    pub(super) fn container_started(&mut self, node: NodeId, id: ContainerId) {
        if !self.scheduler.note_start(id, node) {
            let stop = stop_order(id, ABORTED, "the ResourceManager has no grant for it");
            self.tell_node(node, |message| message.stops.push(stop));
        }
    }

    /// Takes back the grants that an application has left unused for too long.
    pub(super) fn expire_grants(&mut self, id: ApplicationId) {
        let unused = self.scheduler.containers().of(id).filter(|(_, it)| it.stage == Stage::Granted);
        let millis_left = |booked_at: u64| (booked_at + GRANT_MILLIS).saturating_sub(self.scheduler.now);
        let mut unused: Vec<_> =
            unused.map(|(id, container)| (millis_left(container.booked_at), id)).collect();
        unused.sort_unstable();
        let why = format!("it was not started within {} s of its grant", GRANT_MILLIS / 1000);
        for (millis_left, container) in unused {
            if millis_left > 0 {
                return self.timers.set(Timer::GrantsUnused(id), millis_left.max(SEARCH_MILLIS));
            }
            self.stop(container, ABORTED, &why);
        }
        self.live.get_mut(&id).into_iter().for_each(|application| application.has_grants = false);
    }

    /// Has a container stopped, and returns false if that was under way. Its room stays taken until the
    /// node reports the completion: even one that seems unstarted may be starting.
    pub(super) fn stop(&mut self, id: ContainerId, exit_status: i32, why: &str) -> bool {
        let stop = stop_order(id, exit_status, why);
        let Some(node) = self.scheduler.note_stop(id, &stop) else { return false };
        self.tell_node(node, |message| message.stops.push(stop));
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
        // Anything else is a repeat, or concerns a container that was given up.
        if self.scheduler.containers().get(&id).is_some_and(|container| container.node == node) {
            completion.diagnostics = cut_diagnostics(completion.diagnostics);
            self.container_ended(id, completion, true);
        }
        if !self.live.get(&id.application_id()).is_some_and(|it| it.unheard.contains_key(&id)) {
            self.tell_node(node, |message| message.forget.push(id));
        }
    }

    /// Lets the node forget a completion that it kept for the master.
    pub(super) fn completion_heard(&mut self, id: ContainerId) {
        if let Some(node) = self.live.get_mut(&id.application_id()).and_then(|it| it.unheard.remove(&id)) {
            self.tell_node(node, |message| message.forget.push(id));
        }
    }

    /// Ends a container of which no completion will come, through no fault of its own.
    pub(super) fn container_lost(&mut self, id: ContainerId, exit_status: i32, diagnostics: String) {
        tracing::info!(application = %id.application_id(), container = %id, cause = diagnostics, "container lost");
        self.container_ended(
            id,
            Completion { container: Some(id), exit_status, diagnostics, ..Completion::default() },
            false,
        );
    }

    fn container_ended(&mut self, id: ContainerId, completion: Completion, at_fault: bool) {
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
        let at_fault =
            at_fault && !matches!(end.exit_status, DISKS_FAILED | KILLED_BY_RESOURCEMANAGER | PREEMPTED);
        // Another try would go to the same disk at once.
        let is_last_resort = end.exit_status == DISKS_FAILED && !self.scheduler.nodes.is_any_open();
        let Some(application) = self.touch(application_id) else { return };
        let is_cleanup = application.phase == Phase::CleaningUp(Some(id));
        let is_awaited = application.keeps_containers()
            || (application.attempt() == id.attempt_id() && !application.has_outcome());
        if application.record.submission.master_polls
            && *role == Role::Task
            && is_awaited
            && application.unheard.len() < MAX_UNHEARD
        {
            application.unheard.insert(id, node);
        }
        match role {
            Role::Task if application.keeps_containers() => {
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
