//! The open streams of nodes or of masters: one for each peer, with a bounded queue towards it.

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use crate::scheduler::Map;

/// A peer that falls this many messages behind is dropped. It reconnects, and is brought up to date.
const BACKLOG: usize = 1024;

/// Tells a peer's current stream from those that it has replaced.
#[derive(Clone, Copy, PartialEq)]
pub struct LinkId(u64);

/// Counted for the whole process, so that a stream of an earlier term cannot pass for one of this.
static OPENED: AtomicU64 = AtomicU64::new(0);

/// A message that can sometimes wait, and go as part of the next.
pub trait Holdable {
    fn may_wait(&self) -> bool;
    /// Takes in a message that has waited.
    fn absorb(&mut self, earlier: Self);
}

struct Link<Message> {
    held: Option<Message>,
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
    links: Map<Peer, Link<Message>>,
}

impl<Peer: Eq + Hash, Message: Holdable> Links<Peer, Message> {
    pub fn new() -> Self {
        Self { links: Map::default() }
    }

    pub fn open(&mut self, peer: Peer) -> Opened<Message> {
        self.close(&peer, Status::unavailable("a newer stream with the same name has replaced this one"));
        let id = LinkId(OPENED.fetch_add(1, Ordering::Relaxed));
        let (sender, outgoing) = mpsc::channel(BACKLOG);
        let (open, closed) = oneshot::channel();
        self.links.insert(peer, Link { held: None, id, outgoing: sender, _open: open });
        Opened { id, outgoing, closed }
    }

    pub fn is_current(&self, peer: &Peer, id: LinkId) -> bool {
        self.links.get(peer).is_some_and(|link| link.id == id)
    }

    /// Returns false if the peer is gone or too far behind, and its link was therefore dropped.
    pub fn send(&mut self, peer: &Peer, message: Message) -> bool {
        self.post(peer, message, |_| false)
    }

    /// As [`Links::send`], but a message that may wait goes with the next, or at the next flush.
    pub fn send_or_hold(&mut self, peer: &Peer, message: Message) -> bool {
        self.post(peer, message, Message::may_wait)
    }

    /// As [`Links::send`], for the message that is held, if any.
    pub fn flush(&mut self, peer: &Peer) -> bool {
        let held = self.links.get_mut(peer).and_then(|link| link.held.take());
        held.is_none_or(|message| self.send(peer, message))
    }

    pub fn is_holding(&self, peer: &Peer) -> bool {
        self.links.get(peer).is_some_and(|link| link.held.is_some())
    }

    fn post(&mut self, peer: &Peer, mut message: Message, may_wait: impl Fn(&Message) -> bool) -> bool {
        let Some(link) = self.links.get_mut(peer) else { return true };
        if let Some(earlier) = link.held.take() {
            message.absorb(earlier);
        }
        if may_wait(&message) {
            link.held = Some(message);
        } else if link.outgoing.try_send(Ok(message)).is_err() {
            self.links.remove(peer);
            return false;
        }
        true
    }

    pub fn close(&mut self, peer: &Peer, why: Status) {
        if let Some(link) = self.links.remove(peer) {
            let _ = link.outgoing.try_send(Err(why));
        }
    }
}
