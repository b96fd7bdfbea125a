//! The open streams of nodes or of masters: one for each peer, with a bounded queue towards it.

use std::collections::HashMap;
use std::hash::Hash;

use tokio::sync::{mpsc, oneshot};
use tonic::Status;

/// A peer that falls this many messages behind is dropped. It reconnects, and is brought up to date.
const BACKLOG: usize = 1024;

/// Tells a peer's current stream from those that it has replaced.
#[derive(Clone, Copy, PartialEq)]
pub struct LinkId(u64);

struct Link<Message> {
    id: LinkId,
    outgoing: mpsc::Sender<Result<Message, Status>>,
    _open: oneshot::Sender<()>,
}

/// The peer's end of a link.
pub struct Opened<Message> {
    pub id: LinkId,
    pub outgoing: mpsc::Receiver<Result<Message, Status>>,
    /// Resolves when the link is closed or replaced.
    pub closed: oneshot::Receiver<()>,
}

pub struct Links<Peer, Message> {
    links: HashMap<Peer, Link<Message>>,
    opened: u64,
}

impl<Peer: Eq + Hash, Message> Links<Peer, Message> {
    pub fn new() -> Self {
        Self { links: HashMap::new(), opened: 0 }
    }

    pub fn open(&mut self, peer: Peer) -> Opened<Message> {
        self.close(&peer, Status::unavailable("a newer stream with the same name has replaced this one"));
        self.opened += 1;
        let id = LinkId(self.opened);
        let (sender, outgoing) = mpsc::channel(BACKLOG);
        let (open, closed) = oneshot::channel();
        self.links.insert(peer, Link { id, outgoing: sender, _open: open });
        Opened { id, outgoing, closed }
    }

    pub fn is_current(&self, peer: &Peer, id: LinkId) -> bool {
        self.links.get(peer).is_some_and(|link| link.id == id)
    }

    /// Returns false if this found the peer gone or too far behind, and so dropped its link.
    pub fn send(&mut self, peer: &Peer, message: Message) -> bool {
        let failed = self.links.get(peer).is_some_and(|link| link.outgoing.try_send(Ok(message)).is_err());
        if failed {
            self.links.remove(peer);
        }
        !failed
    }

    pub fn close(&mut self, peer: &Peer, why: Status) {
        if let Some(link) = self.links.remove(peer) {
            let _ = link.outgoing.try_send(Err(why));
        }
    }
}
