//! Keeping new masters off the nodes that a starving request needs to itself.
//!
//! A claim cannot wait for a master, whose end may need the very room that the claim holds. A bar holds no
//! room: the masters that are there go on working, and once they have ended a claim takes over.

use ryarn_proto::ApplicationId;

use super::{NodeId, Scheduler};

pub struct Bar {
    pub nodes: Vec<NodeId>,
    /// The start of the wait that it is for.
    waiting_since: u64,
    made_at: u64,
}

impl Scheduler {
    pub(super) fn bar_masters(&mut self, id: ApplicationId, nodes: Vec<NodeId>) {
        if !nodes.is_empty() {
            nodes.iter().for_each(|&node| self.nodes.bar(node));
            self.bars
                .insert(id, Bar { nodes, waiting_since: self.tenants[&id].wait.since, made_at: self.now });
        }
    }

    /// Lifts those that have done their work, or have waited too long for a master's end.
    pub(super) fn lift_bars(&mut self) {
        self.bars.retain(|id, bar| {
            let tenant = (self.tenants.get_mut(id)).filter(|it| {
                !it.asks.is_empty() && it.claims.is_empty() && it.wait.since == bar.waiting_since
            });
            if let Some(tenant) = tenant {
                if self.now < bar.made_at + tenant.wait.patience_millis() {
                    return true;
                }
                tenant.wait.note_lapse(bar.made_at);
            }
            bar.nodes.iter().for_each(|&node| self.nodes.unbar(node));
            false
        });
    }
}
