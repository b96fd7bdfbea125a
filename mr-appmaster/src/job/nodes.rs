//! The nodes that the job has used, and those that it has given up on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use ryarn_proto::NodeAccess;

use super::locality::Place;

/// A node's place in [`Nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeIndex(usize);

struct Node {
    access: NodeAccess,
    rack: String,
    failures: u32,
}

#[derive(Default)]
pub(super) struct Nodes {
    all: Vec<Node>,
    by_name: BTreeMap<String, NodeIndex>,
    blacklist: BTreeSet<NodeIndex>,
}

impl Nodes {
    /// Notes the latest leave to use a node.
    pub(super) fn add(&mut self, access: NodeAccess) -> NodeIndex {
        let name = access.node.as_ref().map(|node| node.name.clone()).unwrap_or_default();
        let index = *self.by_name.entry(name).or_insert(NodeIndex(self.all.len()));
        match self.all.get_mut(index.0) {
            Some(node) => node.access = access,
            None => self.all.push(Node { access, rack: String::new(), failures: 0 }),
        }
        index
    }

    pub(super) fn set_rack(&mut self, node: NodeIndex, rack: &str) {
        rack.clone_into(&mut self.all[node.0].rack);
    }

    pub(super) fn place(&self, node: NodeIndex) -> Place<'_> {
        let host = self[node].node.as_ref().map_or("", |node| &node.host);
        Place { host, rack: &self.all[node.0].rack }
    }

    pub(super) fn find(&self, name: &str) -> Option<NodeIndex> {
        self.by_name.get(name).copied()
    }

    pub(super) fn name(&self, node: NodeIndex) -> &str {
        self[node].node.as_ref().map_or("", |node| &node.name)
    }

    /// Counts a failure against a node, and says whether that has put it on the blacklist.
    pub(super) fn blame(&mut self, node: NodeIndex, limit: u32) -> bool {
        let failures = &mut self.all[node.0].failures;
        *failures += 1;
        *failures == limit && self.blacklist.insert(node)
    }

    pub(super) fn blacklist(&self) -> &BTreeSet<NodeIndex> {
        &self.blacklist
    }

    /// Whether the job has used a node that is not on the blacklist.
    pub(super) fn any_is_trusted(&self) -> bool {
        self.blacklist.len() < self.all.len()
    }

    /// Gives every node on the blacklist a fresh start.
    pub(super) fn pardon(&mut self) {
        for node in std::mem::take(&mut self.blacklist) {
            self.all[node.0].failures = 0;
        }
    }
}

impl Index<NodeIndex> for Nodes {
    type Output = NodeAccess;

    fn index(&self, node: NodeIndex) -> &NodeAccess {
        &self.all[node.0].access
    }
}
