//! The books balance, and no node runs more than it has room for.

use std::collections::BTreeSet;

use ryarn_proto::{ContainerId, Grant, Resources};
use ryarn_resourcemanager::cluster::Cluster;

use crate::system::Machine;

#[derive(Default)]
pub struct Room {
    granted: BTreeSet<ContainerId>,
    have_run: BTreeSet<ContainerId>,
    is_cluster_idle: bool,
    occupied_nodes: BTreeSet<usize>,
}

impl Room {
    pub fn audit(&mut self, cluster: &Cluster) {
        cluster.audit();
        self.is_cluster_idle = cluster.is_idle();
    }

    pub fn granted(&mut self, grants: &[Grant]) {
        for id in grants.iter().filter_map(|grant| grant.container) {
            assert!(self.granted.insert(id), "{id} is granted twice");
        }
    }

    /// Counts real processes, whatever anyone's books say.
    pub fn container_runs(&mut self, id: ContainerId, machine: &Machine) {
        assert!(self.have_run.insert(id), "{id} runs twice");
        let mut used = Resources::default();
        machine.containers.values().for_each(|(_, size)| used += size);
        assert!(
            machine.capacity.covers(&used),
            "{id} over-commits its node: ({used}) of ({})",
            machine.capacity
        );
    }

    pub fn note_node(&mut self, node: usize, is_vacant: bool) {
        if is_vacant {
            self.occupied_nodes.remove(&node);
        } else {
            self.occupied_nodes.insert(node);
        }
    }

    pub fn is_cluster_idle(&self) -> bool {
        self.is_cluster_idle
    }

    pub fn is_node_vacant(&self, node: usize) -> bool {
        !self.occupied_nodes.contains(&node)
    }
}
