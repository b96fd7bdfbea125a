//! Checks the books against the containers that they sum up, for tests and the simulator.

use std::collections::BTreeSet;

use ryarn_proto::Resources;

use super::Cluster;
use crate::scheduler::{Container, Role, Status};

fn total<'a>(containers: impl Iterator<Item = &'a Container>) -> Resources {
    containers.fold(Resources::default(), |mut sum, container| {
        sum += &container.size;
        sum
    })
}

impl Cluster {
    /// Recomputes every total.
    ///
    /// # Panics
    /// If one is wrong, a node is over-committed or an application has two masters. A node that comes back
    /// smaller than what runs on it counts as over-committed.
    pub fn audit(&self) {
        let scheduler = &self.scheduler;
        let mut in_service = Resources::default();
        for (name, &node) in &self.node_ids {
            let books = &scheduler.nodes[node];
            let here = || scheduler.containers().iter().filter(|(_, container)| container.node == node);
            assert_eq!(books.containers, here().map(|(&id, _)| id).collect::<BTreeSet<_>>());
            assert_eq!(books.allocated, total(here().map(|(_, container)| container)));
            assert!(books.offer.capacity.covers(&books.allocated), "node {name} is over-committed");
            if self.member(node).is_in_service() {
                in_service += &books.offer.capacity;
            }
        }
        assert_eq!(*scheduler.nodes.total(), in_service);
        for &id in self.live.keys() {
            let all = || scheduler.containers_of(id).map(|(_, container)| container);
            let tenant = scheduler.tenant(id);
            assert_eq!((tenant.containers as usize, &tenant.allocated), (all().count(), &total(all())));
            assert_eq!(tenant.held, total(all().filter(|container| container.role == Role::Task)));
            let masters =
                all().filter(|it| matches!(it.role, Role::Master { .. }) && it.status == Status::Running);
            assert!(masters.count() <= 1, "{id} has two masters");
        }
    }

    /// Whether no application is live and no container is on the books.
    pub fn is_idle(&self) -> bool {
        self.live.is_empty() && self.scheduler.containers().is_empty()
    }
}
