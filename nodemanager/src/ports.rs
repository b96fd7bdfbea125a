//! Finding free ports for containers that must know theirs before they start.

use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;

use parking_lot::Mutex;
use tokio::net::TcpSocket;

/// A small part of the ports that the kernel picks from, so that a few tries find another.
const REMEMBERED_PORTS: usize = 1024;
const TRIES: usize = 64;

/// The ports handed out last, whose takers may not have bound them yet.
#[derive(Default)]
pub struct Ports(Mutex<VecDeque<u16>>);

impl Ports {
    /// A TCP port that nothing has bound, and that is not among the last handed out.
    pub fn take(&self) -> io::Result<u16> {
        let mut recent = self.0.lock();
        for _ in 0..TRIES {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
            let port = socket.local_addr()?.port();
            if !recent.contains(&port) {
                recent.truncate(REMEMBERED_PORTS - 1);
                recent.push_front(port);
                return Ok(port);
            }
        }
        recent.pop_back();
        Err(io::Error::other("all were handed out lately; widen `net.ipv4.ip_local_port_range`"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_port_comes_twice_while_it_is_remembered() {
        let ports = Ports::default();
        let taken = Vec::from_iter((0..2 * REMEMBERED_PORTS).map(|_| ports.take().unwrap()));
        for window in taken.chunks(REMEMBERED_PORTS) {
            assert_eq!(HashSet::<_>::from_iter(window).len(), REMEMBERED_PORTS);
        }
        assert_eq!(ports.0.lock().len(), REMEMBERED_PORTS);
    }
}
