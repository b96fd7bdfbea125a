//! Taking a node out of service without losing what it runs or serves.

use ryarn_proto::{ApplicationId, NodeState};
use tonic::Status;

use super::Cluster;
use super::membership::Presence;
use crate::scheduler::NodeId;

pub fn unknown_node(name: &str) -> Status {
    Status::not_found(format!("no node called {name:?} has registered; `ryarn node list` names the nodes"))
}

impl Cluster {
    pub(super) fn set_draining(&mut self, name: &str, draining: bool) -> Result<(), Status> {
        let &node = self.node_ids.get(name).ok_or_else(|| unknown_node(name))?;
        tracing::info!(node = %name, "node {}", if draining { "being drained" } else { "no longer drained" });
        self.members[node.0 as usize].draining = draining;
        self.journal.nodes.insert(node);
        self.review_service(node);
        Ok(())
    }

    pub(super) fn note_publisher(&mut self, node: NodeId, id: ApplicationId) {
        if let Some(application) = self.live.get_mut(&id) {
            application.published_on.insert(node);
        }
    }

    /// What would be lost if the node went away now.
    fn at_stake(&self, node: NodeId) -> Option<String> {
        if self.member(node).presence == Presence::Lost {
            return None;
        }
        if self.expected.contains(&node) {
            return Some("it to say what it runs".into());
        }
        let containers = self.scheduler.nodes[node].containers.len();
        let mut readers =
            self.live.values().filter(|it| it.published_on.contains(&node) && !it.has_outcome());
        let files = readers.next().map(|first| match readers.count() {
            0 => format!("the end of {}, whose files it serves", first.id()),
            others => format!("the end of {} and {others} more, whose files it serves", first.id()),
        });
        let running = (containers > 0).then(|| format!("{containers} container(s)"));
        running.into_iter().chain(files).reduce(|running, files| format!("{running} and {files}"))
    }

    pub(super) fn is_drained(&self, node: NodeId) -> bool {
        self.member(node).draining && self.at_stake(node).is_none()
    }

    /// The state that users see, and the reason for it.
    pub(super) fn condition(&self, node: NodeId) -> (NodeState, String) {
        let member = self.member(node);
        if self.is_node_revoked(&member.address.name) {
            return (NodeState::Decommissioned, "its credential is revoked".into());
        }
        match member.draining.then(|| self.at_stake(node)) {
            None => (member.health().0, member.health().1.into()),
            Some(None) => (NodeState::Decommissioned, "it is drained, and may be stopped".into()),
            Some(Some(stake)) => (NodeState::Decommissioning, format!("its drain waits for {stake}")),
        }
    }
}
