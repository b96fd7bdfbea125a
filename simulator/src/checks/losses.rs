//! A node is given up only if something has happened to it, and never for the ResourceManager's own sake.

use std::collections::BTreeSet;

use crate::faults::Fault;
use crate::system::{Host, Role, node_number};

#[derive(Default)]
pub struct Losses {
    disturbed: BTreeSet<usize>,
    /// Any node's heartbeats may have been held up.
    is_network_disturbed: bool,
}

impl Losses {
    pub fn new(has_delays: bool) -> Self {
        Self { is_network_disturbed: has_delays, ..Self::default() }
    }

    pub fn struck(&mut self, fault: Fault, victim: Role) {
        match (fault, victim, victim.host()) {
            (Fault::Partition | Fault::Isolate, ..) | (Fault::PowerCut, Role::ResourceManager, _) => {
                self.is_network_disturbed = true;
            }
            (Fault::Kill | Fault::Freeze, Role::NodeManager(node), _)
            | (Fault::PowerCut | Fault::CleanStop, _, Host::Node(node)) => drop(self.disturbed.insert(node)),
            _ => {}
        }
    }

    pub fn node_dismissed(&self, name: &str) {
        let has_cause = self.is_network_disturbed || self.disturbed.contains(&node_number(name));
        assert!(has_cause, "{name} is given up, though nothing has happened to it");
    }
}
