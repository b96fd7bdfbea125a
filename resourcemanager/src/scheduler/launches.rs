//! The containers that the ResourceManager starts itself: masters and clean-up launches.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use ryarn_proto::{ApplicationId, Resources};

use super::nodes::{Node, NodeId};
use super::{Container, MASTER_SEQUENCE, Needs, Placement, Role, Scheduler, Status};

/// A master or a clean-up launch that waits for room.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaunchShape {
    pub role: Role,
    pub size: Resources,
    pub needs: Arc<Needs>,
}

impl LaunchShape {
    /// Whether the node would take it, given the room.
    pub(super) fn is_welcome_on(&self, node: &Node) -> bool {
        match &self.role {
            Role::Master { largest } => node.admits_master(&self.size, largest),
            _ => true,
        }
    }
}

/// Applications that wait for the same launch, oldest first.
#[derive(Default)]
pub struct Line {
    pub applications: BTreeSet<ApplicationId>,
    /// No node took the shape, so only one that gains room can.
    blocked: bool,
}

#[derive(Default)]
pub struct Launches {
    pub lines: BTreeMap<LaunchShape, Line>,
    shapes: BTreeMap<ApplicationId, LaunchShape>,
}

impl Launches {
    pub fn add(&mut self, id: ApplicationId, shape: LaunchShape) {
        self.lines.entry(shape.clone()).or_default().applications.insert(id);
        self.shapes.insert(id, shape);
    }

    pub fn remove(&mut self, id: ApplicationId) {
        let Some(shape) = self.shapes.remove(&id) else { return };
        let emptied = |line: &mut Line| line.applications.remove(&id) && line.applications.is_empty();
        if self.lines.get_mut(&shape).is_some_and(emptied) {
            self.lines.remove(&shape);
        }
    }

    /// Orders the first of a line: clean-up launches come before masters, then the oldest first.
    fn front(&self, shape: &LaunchShape) -> Option<Reverse<(bool, ApplicationId)>> {
        Some(Reverse((shape.role != Role::Cleanup, *self.lines.get(shape)?.applications.first()?)))
    }
}

impl Scheduler {
    /// Books a launch on a node that has the room.
    pub fn place_launch(
        &mut self,
        id: ApplicationId,
        role: Role,
        size: Resources,
        node: NodeId,
    ) -> Placement {
        let container = match role {
            Role::Master { .. } => self.numbering[&id].attempt.container(self.epoch, MASTER_SEQUENCE),
            _ => self.next_container_id(id),
        };
        self.book(container, Container { node, size, role, status: Status::Running });
        Placement::Launch { container }
    }

    pub(super) fn place_launches(&mut self, changed: &BTreeSet<NodeId>, placements: &mut Vec<Placement>) {
        let mut fronts: BinaryHeap<_> =
            self.launches.lines.keys().filter_map(|shape| self.launches.front(shape)).collect();
        while let Some(Reverse((_, id))) = fronts.pop() {
            let shape = self.launches.shapes[&id].clone();
            let LaunchShape { role, size, needs } = &shape;
            let Some(line) = self.launches.lines.get_mut(&shape) else { continue };
            let takes =
                |&id: &NodeId| self.nodes.fits(id, size, needs) && shape.is_welcome_on(&self.nodes[id]);
            if line.blocked && !changed.iter().any(takes) {
                continue;
            }
            let Some(&node) = self.nodes.roomiest(size, needs, 1, |node| shape.is_welcome_on(node)).first()
            else {
                line.blocked = true;
                continue;
            };
            placements.push(self.place_launch(id, role.clone(), size.clone(), node));
            self.launches.remove(id);
            fronts.extend(self.launches.front(&shape));
        }
    }
}
