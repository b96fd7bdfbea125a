//! Checks the books, for tests and the simulator.

use ryarn_proto::Resources;

use super::Cluster;
use crate::scheduler::{Role, Stage};

impl Cluster {
    /// Recomputes every total.
    ///
    /// # Panics
    /// If one is wrong, a node is over-committed or an application has two masters. A node that comes back
    /// smaller than what runs on it counts as over-committed.
    pub fn audit(&self) {
        let scheduler = &self.scheduler;
        scheduler.audit();
        let mut in_service = Resources::default();
        for node in self.living_nodes().filter(|&node| self.member(node).is_in_service()) {
            in_service += &scheduler.nodes[node].offer.capacity;
        }
        assert_eq!(*scheduler.nodes.total(), in_service);
        for &id in self.live.keys() {
            let all = scheduler.containers().of(id).map(|(_, container)| container);
            let masters =
                all.filter(|it| matches!(it.role, Role::Master { .. }) && it.stage == Stage::Running);
            assert!(masters.count() <= 1, "{id} has two masters");
        }
    }

    /// Whether no application is live and no container is on the books.
    pub fn is_idle(&self) -> bool {
        self.live.is_empty() && self.scheduler.containers().is_empty()
    }
}
