//! Connections, as gRPC over TCP shows them. What arrives is in order, but may be late. A partition holds
//! messages back. A break loses the last ones, and each end learns of it in its own time.
//!
//! A unary call is a connection of its own, so it can overtake others, and arrive after its caller gave up.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use super::{Happening, Host, Input, Message, Millis, Pid, System};

/// A silent peer is pinged, and given up, within this time.
const PING_MILLIS: std::ops::RangeInclusive<Millis> = 10_000..=20_000;

/// One end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket(usize);

impl Socket {
    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "#{}", self.0 / 2)
    }
}

struct End {
    host: Host,
    /// Absent if nobody listened.
    owner: Option<Pid>,
    /// On the way here. `None` is the end of the stream.
    coming: VecDeque<Option<Message>>,
    last_arrival: Millis,
    /// How many arrivals a partition has held back.
    held: usize,
}

#[derive(Default)]
pub struct Network {
    ends: Vec<End>,
    open: BTreeSet<Socket>,
    /// Ends with arrivals that are held back.
    waiting: BTreeSet<Socket>,
    /// Pairs of hosts that cannot reach each other, once for each partition that separates them.
    cuts: Vec<[Host; 2]>,
}

impl System {
    /// Opens a connection from `caller` to whoever listens on `host`, with its first message.
    pub fn connect(&mut self, caller: Pid, host: Host, listener: Option<Pid>, first: Message) -> Socket {
        let socket = Socket(self.network.ends.len());
        let listener = listener.filter(|&pid| self.is_alive(pid));
        for (host, owner) in [(self.host_of(caller), Some(caller)), (host, listener)] {
            self.network.open.extend(owner.map(|_| Socket(self.network.ends.len())));
            self.network.ends.push(End { host, owner, coming: VecDeque::new(), last_arrival: 0, held: 0 });
        }
        match listener {
            Some(_) => self.send(socket, first),
            None if self.has_power(host) => self.transmit(socket, None),
            None => {}
        }
        self.ping_if_silent(socket);
        self.ping_if_silent(socket.peer());
        socket
    }

    pub fn send(&mut self, socket: Socket, message: Message) {
        if self.network.open.contains(&socket) {
            self.transmit(socket.peer(), Some(message));
            if self.chance(self.weather.breaks) {
                self.sever(socket);
            }
        }
    }

    /// Ends a connection in good order: the peer gets all that was sent.
    pub fn close(&mut self, socket: Socket) {
        if self.network.open.remove(&socket) {
            self.transmit(socket.peer(), None);
        }
    }

    fn transmit(&mut self, to: Socket, message: Option<Message>) {
        if !self.network.open.contains(&to) {
            return;
        }
        let (now, latency) = (self.now(), self.delay(2));
        let end = &mut self.network.ends[to.0];
        end.last_arrival = end.last_arrival.max(now + latency);
        end.coming.push_back(message);
        self.agenda.add(end.last_arrival - now, Happening::Arrival(to));
    }

    /// Closes one end, and loses any number of the last messages that it sent.
    fn abort(&mut self, socket: Socket) {
        if self.network.open.contains(&socket) {
            let coming = &mut self.network.ends[socket.peer().0].coming;
            coming.truncate(self.random.usize(..=coming.len()));
            self.close(socket);
        }
    }

    /// Breaks a connection under the process that owns `socket`.
    fn sever(&mut self, socket: Socket) {
        if let Some(owner) = self.network.ends[socket.0].owner.filter(|_| self.network.open.contains(&socket))
        {
            self.abort(socket);
            self.tell(owner, 0, Input::Closed(socket));
        }
    }

    fn sockets_of(&self, pid: Pid) -> Vec<Socket> {
        let is_its = |socket: &Socket| self.network.ends[socket.0].owner == Some(pid);
        self.network.open.iter().copied().filter(is_its).collect()
    }

    pub fn sever_any_connection_of(&mut self, pid: Pid) {
        let sockets = self.sockets_of(pid);
        if let Some(socket) = self.random.choice(sockets) {
            self.sever(socket);
        }
    }

    /// The kernel closes a dead process's sockets. If it has died too, the peers hear nothing.
    pub(super) fn drop_sockets_of(&mut self, pid: Pid) {
        for socket in self.sockets_of(pid) {
            if self.has_power(self.host_of(pid)) {
                self.abort(socket);
            } else {
                self.network.open.remove(&socket);
                self.ping_if_silent(socket.peer());
            }
        }
    }

    /// Takes the next message off the wire, with the process that it is for.
    pub fn arrive(&mut self, socket: Socket) -> Option<(Pid, Input)> {
        if !self.network.open.contains(&socket) {
            return None;
        }
        if self.is_cut(socket) {
            self.network.ends[socket.0].held += 1;
            self.network.waiting.insert(socket);
            return None;
        }
        let end = &mut self.network.ends[socket.0];
        let input = match end.coming.pop_front()? {
            Some(message) => Input::Received(socket, message),
            None => {
                self.network.open.remove(&socket);
                Input::Closed(socket)
            }
        };
        Some((end.owner?, input))
    }

    fn is_cut(&self, socket: Socket) -> bool {
        let [here, there] = [socket, socket.peer()].map(|end| self.network.ends[end.0].host);
        self.network.cuts.iter().any(|&cut| cut == [here, there] || cut == [there, here])
    }

    fn is_peer_silent(&self, socket: Socket) -> bool {
        let peer = self.network.ends[socket.peer().0].owner;
        self.is_cut(socket) || peer.is_none_or(|peer| !self.is_alive(peer) || self.is_frozen(peer))
    }

    fn ping_if_silent(&mut self, socket: Socket) {
        if self.is_peer_silent(socket) {
            self.agenda.add(self.random.u64(PING_MILLIS), Happening::PingUnanswered(socket));
        }
    }

    pub(super) fn ping_silent_peers(&mut self) {
        self.network.open.clone().into_iter().for_each(|socket| self.ping_if_silent(socket));
    }

    pub fn give_up_on_peer(&mut self, socket: Socket) {
        if self.is_peer_silent(socket) {
            self.sever(socket);
        }
    }

    pub fn cut(&mut self, pair: [Host; 2]) {
        self.network.cuts.push(pair);
        self.ping_silent_peers();
    }

    pub fn rejoin(&mut self, pair: [Host; 2]) {
        let cuts = &mut self.network.cuts;
        cuts.swap_remove(cuts.iter().position(|&cut| cut == pair).expect("the pair was cut"));
        for socket in std::mem::take(&mut self.network.waiting) {
            // Each connection retransmits on its own timer.
            let delay = self.random.u64(..300);
            for _ in 0..std::mem::take(&mut self.network.ends[socket.0].held) {
                self.agenda.add(delay, Happening::Arrival(socket));
            }
        }
    }
}
