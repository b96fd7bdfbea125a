//! The containers that take room, by application.

use std::ops::Index;

use ryarn_proto::{ApplicationId, ContainerId, Origin, Resources, Stop};

use super::{Map, NodeId};

/// What a container is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// An application's master.
    Master {
        /// The largest container that it will ask for, which must always fit beside the masters.
        largest: Box<Resources>,
    },
    /// Runs after an application that did not succeed.
    Cleanup,
    /// Whatever a master asks for.
    Task,
    /// Found on a node after everyone was told that it is gone. It takes room until it has stopped.
    Orphan,
}

/// How far a container has come.
#[derive(Debug, PartialEq)]
pub enum Stage {
    /// Its master has yet to start it.
    Granted,
    Running,
    /// Its node was sent this order, and is sent it again when it reconnects.
    Stopping(Box<Stop>),
}

/// Room that is taken on a node.
pub struct Container {
    pub node: NodeId,
    pub size: Resources,
    pub role: Role,
    pub stage: Stage,
    pub origin: Origin,
    /// When it came on the books.
    pub booked_at: u64,
    /// It is to be preempted, unless its room comes from elsewhere first.
    pub(super) is_doomed: bool,
}

impl Container {
    pub fn running(node: NodeId, size: Resources, role: Role, origin: Origin) -> Self {
        Self { node, size, role, stage: Stage::Running, origin, booked_at: 0, is_doomed: false }
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Stopping(_))
    }

    /// Whether its room is about to be free.
    pub(super) fn is_leaving(&self) -> bool {
        self.is_doomed || self.is_stopping()
    }
}

#[derive(Default)]
pub struct Containers(Map<ApplicationId, Map<ContainerId, Container>>);

impl Index<&ContainerId> for Containers {
    type Output = Container;

    fn index(&self, id: &ContainerId) -> &Container {
        self.get(id).expect("the container is on the books")
    }
}

impl Containers {
    pub fn get(&self, id: &ContainerId) -> Option<&Container> {
        self.0.get(&id.application_id())?.get(id)
    }

    pub fn contains_key(&self, id: &ContainerId) -> bool {
        self.get(id).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&ContainerId, &Container)> {
        self.0.values().flatten()
    }

    /// An application's, in no order and orphans aside.
    pub fn of(&self, id: ApplicationId) -> impl Iterator<Item = (ContainerId, &Container)> {
        let all = self.0.get(&id).into_iter().flatten();
        all.filter(|(_, container)| container.role != Role::Orphan).map(|(&id, container)| (id, container))
    }

    pub(super) fn get_mut(&mut self, id: &ContainerId) -> Option<&mut Container> {
        self.0.get_mut(&id.application_id())?.get_mut(id)
    }

    pub(super) fn insert(&mut self, id: ContainerId, container: Container) {
        self.0.entry(id.application_id()).or_default().insert(id, container);
    }

    pub(super) fn remove(&mut self, id: &ContainerId) -> Option<Container> {
        let siblings = self.0.get_mut(&id.application_id())?;
        let container = siblings.remove(id);
        if siblings.is_empty() {
            self.0.remove(&id.application_id());
        }
        container
    }
}
