//! What the daemon, the keeper and the supervisors say to each other, over Unix sockets.
//!
//! A keeper may outlive an upgrade of its daemon, so fields are only ever added.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use prost::Message;
use ryarn_proto::{Completion, ContainerId, Origin, Resources};

use crate::account::Account;

/// Rises when a keeper could no longer serve a newer daemon.
pub const VERSION: u32 = 2;
/// The keeper's socket, in the private folder.
pub const SOCKET: &str = "keeper.socket";

const READ_BYTES: usize = 16 << 10;

/// From the daemon to the keeper, which passes `run` and `stop` on to a supervisor.
#[derive(Message)]
pub struct Order {
    #[prost(message, optional, tag = 1)]
    pub run: Option<Run>,
    #[prost(message, optional, tag = 2)]
    pub stop: Option<Completion>,
    /// How long containers may go on once this daemon is gone.
    #[prost(uint64, optional, tag = 3)]
    pub grace_millis: Option<u64>,
    /// Stop all containers, and exit.
    #[prost(bool, tag = 4)]
    pub retire: bool,
    /// The limit on open files that the daemon was started with, and that containers are to have.
    #[prost(uint64, optional, tag = 5)]
    pub open_files: Option<u64>,
}

/// All that a supervisor needs to run a container.
#[derive(Message)]
pub struct Run {
    #[prost(message, required, tag = 1)]
    pub tenant: Tenant,
    #[prost(message, required, tag = 2)]
    pub account: Account,
    #[prost(string, repeated, tag = 3)]
    pub argv: Vec<String>,
    #[prost(btree_map = "string, bytes", tag = 4)]
    pub env: BTreeMap<String, Vec<u8>>,
    /// From a name in the working folder to the path that it stands for.
    #[prost(btree_map = "string, bytes", tag = 5)]
    pub links: BTreeMap<String, Vec<u8>>,
    #[prost(btree_map = "string, bytes", tag = 6)]
    pub secrets: BTreeMap<String, Vec<u8>>,
    /// With a cgroup: how many processes and threads it may have.
    #[prost(uint32, tag = 7)]
    pub max_processes: u32,
}

/// What the next daemon must know to adopt a container.
#[derive(Clone, Message)]
pub struct Tenant {
    #[prost(message, required, tag = 1)]
    pub container: ContainerId,
    #[prost(message, required, tag = 2)]
    pub size: Resources,
    /// The cache entries that it uses.
    #[prost(string, repeated, tag = 3)]
    pub cached: Vec<String>,
    #[prost(message, optional, tag = 4)]
    pub origin: Option<Origin>,
    #[prost(string, repeated, tag = 5)]
    pub gpus: Vec<String>,
    #[prost(message, required, tag = 6)]
    pub place: Place,
    #[prost(bytes, optional, tag = 7)]
    pub cgroup: Option<Vec<u8>>,
}

/// The paths of a container's folders.
#[derive(Clone, Message)]
pub struct Place {
    #[prost(bytes, tag = 1)]
    pub work: Vec<u8>,
    /// One on each disk that it may write to. The first is beside its working folder.
    #[prost(bytes, repeated, tag = 2)]
    pub shared: Vec<Vec<u8>>,
}

impl Place {
    pub fn work(&self) -> &Path {
        as_path(&self.work)
    }

    pub fn shared(&self) -> impl Iterator<Item = &Path> {
        self.shared.iter().map(|path| as_path(path))
    }
}

/// A path as messages carry it.
pub fn path_bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The keeper's first message on each connection.
#[derive(Message)]
pub struct Greeting {
    #[prost(uint32, tag = 1)]
    pub version: u32,
    #[prost(message, repeated, tag = 2)]
    pub tenants: Vec<Tenant>,
    /// Why the keeper cannot work.
    #[prost(string, optional, tag = 3)]
    pub failure: Option<String>,
}

/// From a supervisor, through the keeper, to the daemon.
#[derive(Message)]
pub struct News {
    /// This container's logs have grown.
    #[prost(message, optional, tag = 1)]
    pub wrote: Option<ContainerId>,
    #[prost(message, optional, tag = 2)]
    pub exit: Option<Completion>,
    /// With `exit`: the working folder is as it was at the start.
    #[prost(bool, tag = 3)]
    pub untouched: bool,
    /// With `exit`: the application has files in its shared folder.
    #[prost(bool, tag = 4)]
    pub published: bool,
}

/// Cuts a stream of bytes into messages, each led by its length.
#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    /// Room to read into. Say how much was read with [`Inbox::filled`].
    pub fn room(&mut self) -> &mut [u8] {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        &mut self.buffer[self.end..]
    }

    /// Takes note of a read. One of no bytes means that the peer is gone.
    pub fn filled(&mut self, count: usize) -> io::Result<()> {
        self.end += count;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// The next message, if all of it has come.
    pub fn take<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        let mut rest = &self.buffer[self.start..self.end];
        let body = prost::decode_length_delimiter(&mut rest).ok().and_then(|length| rest.get(..length));
        let Some(body) = body else { return Ok(None) };
        self.start = self.end - rest.len() + body.len();
        Ok(Some(M::decode(body)?))
    }
}

/// One end of a connection, for a process without a runtime.
pub struct Peer {
    pub socket: UnixStream,
    pub inbox: Inbox,
}

impl Peer {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, inbox: Inbox::default() }
    }

    /// Sends a message. If the peer is gone, the next read says so.
    pub fn send(&mut self, message: &impl Message) {
        let _ = self.socket.write_all(&message.encode_length_delimited_to_vec());
    }

    /// Reads once, into the inbox.
    pub fn read(&mut self) -> io::Result<()> {
        let count = self.socket.read(self.inbox.room())?;
        self.inbox.filled(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_any_cutting() {
        let failures = [None, Some("x".repeat(3 * READ_BYTES)), Some("y".into())];
        let encode = |failure| Greeting { failure, ..Greeting::default() }.encode_length_delimited_to_vec();
        let stream = failures.clone().map(encode).concat();
        for cut in [1, 7, READ_BYTES] {
            let (mut inbox, mut received) = (Inbox::default(), Vec::new());
            for piece in stream.chunks(cut) {
                inbox.room()[..piece.len()].copy_from_slice(piece);
                inbox.filled(piece.len()).unwrap();
                while let Some(greeting) = inbox.take::<Greeting>().unwrap() {
                    received.push(greeting.failure);
                }
            }
            assert_eq!(received, failures);
        }
    }
}
