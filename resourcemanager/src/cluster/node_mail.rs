//! What the nodes are to be told when the cluster next settles.

use ryarn_proto::ToNode;

use crate::scheduler::{Map, NodeId};

/// These keep a message below what gRPC accepts.
const MAX_STARTS_PER_MESSAGE: usize = 8;
const MAX_IDS_PER_MESSAGE: usize = 4096;

#[derive(Default)]
pub struct NodeMail {
    messages: Vec<(NodeId, ToNode)>,
    /// The position of each node's last message.
    last: Map<NodeId, usize>,
}

fn has_room(message: &ToNode) -> bool {
    message.starts.len() < MAX_STARTS_PER_MESSAGE
        && message.stops.len() + message.forget.len() + message.finished.len() + message.expired.len()
            < MAX_IDS_PER_MESSAGE
}

impl NodeMail {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// A message to the node that has room for one more entry.
    pub fn draft(&mut self, node: NodeId) -> &mut ToNode {
        let last = self.last.entry(node).or_insert(usize::MAX);
        if !self.messages.get(*last).is_some_and(|(_, message)| has_room(message)) {
            *last = self.messages.len();
            self.messages.push((node, ToNode::default()));
        }
        &mut self.messages[*last].1
    }

    pub fn discard(&mut self, node: NodeId) {
        if self.last.remove(&node).is_some() {
            self.messages.retain(|&(to, _)| to != node);
            self.last.extend(self.messages.iter().enumerate().map(|(position, &(to, _))| (to, position)));
        }
    }

    /// Each node's messages come in order.
    pub fn drain(&mut self) -> impl Iterator<Item = (NodeId, ToNode)> {
        self.last.clear();
        self.messages.drain(..)
    }
}
