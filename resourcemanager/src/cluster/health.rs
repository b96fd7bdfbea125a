//! Nodes that are alive but take no work: for their disks, or because they are restarting.

use ryarn_proto::{ApplicationId, ApplicationState, FinalStatus, NodeState};

use super::membership::{Member, Presence};
use super::timers::Timer;
use super::validation::cut_trouble;
use super::{ApplicationRecord, Cluster, Effect};
use crate::scheduler::{Demand, NodeId};

/// How long applications wait when no node has a usable disk. Their own files may be what fills the disks.
const ALL_DISKS_BAD_MILLIS: u64 = 60_000;

impl Member {
    pub fn is_in_service(&self) -> bool {
        self.presence == Presence::Connected && self.trouble.is_empty() && !self.draining
    }

    /// Its state, and the reason for it.
    pub fn health(&self) -> (NodeState, &str) {
        match self.presence {
            _ if self.draining => {
                (NodeState::Decommissioning, "it was taken out of service with `ryarn node drain`")
            }
            Presence::Connected if self.trouble.is_empty() => (NodeState::Running, ""),
            Presence::Connected => (NodeState::Unhealthy, &self.trouble),
            Presence::Expected => {
                (NodeState::Unhealthy, "it has not registered since the ResourceManager started")
            }
            Presence::Disconnected => (NodeState::Unhealthy, "its connection has ended"),
            Presence::Restarting { .. } => {
                (NodeState::Shutdown, "its NodeManager was stopped, and is expected back")
            }
            Presence::Lost => (NodeState::Lost, "it was silent for too long"),
        }
    }
}

impl Cluster {
    /// Takes a connected node out of scheduling, or with no `trouble` puts it back.
    pub(super) fn set_trouble(&mut self, node: NodeId, trouble: String) {
        let member = &mut self.members[node.0 as usize];
        match (member.trouble.is_empty(), trouble.is_empty()) {
            (true, false) => tracing::warn!(node = %member.address.name, cause = trouble, "node unhealthy"),
            (false, true) => tracing::info!(node = %member.address.name, "node healthy again"),
            _ => {}
        }
        member.trouble = cut_trouble(trouble);
        self.review_service(node);
    }

    /// Opens or closes the node for grants, as its state demands.
    pub(super) fn review_service(&mut self, node: NodeId) {
        self.scheduler.nodes.close(node);
        if self.member(node).is_in_service() {
            self.scheduler.nodes.open(node);
        }
        self.service_changed();
    }

    pub(super) fn node_restarting(&mut self, node: NodeId, grace_millis: u32) {
        if self.is_drained(node) {
            let why = format!("node {} was drained and stopped", self.member(node).address.name);
            return self.give_up_node(node, &why);
        }
        let (name, presence) =
            (self.member(node).address.name.clone(), Presence::Restarting { grace_millis });
        tracing::info!(node = %name, seconds_to_return = grace_millis / 1000, "node stopping");
        self.cut_off(node, presence);
        self.await_word(node);
        self.journal.nodes.insert(node);
        self.effects.push(Effect::DismissNode(name));
    }

    /// To be called when a node enters or leaves service.
    pub(super) fn service_changed(&mut self) {
        self.has_service_changed = true;
        let mut alive = self.members.iter().filter(|member| member.presence != Presence::Lost).peekable();
        if alive.peek().is_none() || alive.any(|member| member.trouble.is_empty()) {
            self.timers.cancel(Timer::AllDisksBad);
        } else if !self.timers.is_set(Timer::AllDisksBad) {
            self.timers.set(Timer::AllDisksBad, ALL_DISKS_BAD_MILLIS);
        }
    }

    /// Why the nodes that could hold such a container take none, if there are some and none does.
    pub(super) fn why_out_of_service(&self, record: &ApplicationRecord, demand: &Demand) -> Option<String> {
        let mut able = self.able_nodes(record, &demand.size, &demand.labels).map(|node| self.member(node));
        let first = able.next().filter(|first| !first.is_in_service())?;
        let count = able.try_fold(1, |count, other| (!other.is_in_service()).then_some(count + 1))?;
        let why = format!("{} takes no work, because {}", first.address.name, first.health().1);
        Some(if count == 1 {
            why
        } else {
            format!("none of the {count} that could hold it is in service; {why}")
        })
    }

    /// Fails the applications that can do nothing until a disk has room.
    pub(super) fn fail_stranded(&mut self) {
        let stranded = self.live.values().filter(|it| !it.has_outcome() && !it.record.decided);
        let stranded: Vec<(ApplicationId, String)> = stranded
            .filter_map(|it| {
                Some((
                    it.id(),
                    self.why_out_of_service(&it.record, self.scheduler.tenant(it.id()).vital_ask()?)?,
                ))
            })
            .collect();
        for (id, why) in stranded {
            let why = format!("no node had a usable disk for {} s: {why}", ALL_DISKS_BAD_MILLIS / 1000);
            self.conclude(id, ApplicationState::Failed, FinalStatus::Failed, why);
        }
        self.service_changed();
    }
}
