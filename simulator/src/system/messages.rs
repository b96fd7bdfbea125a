//! All that can reach a process. Tokens are left out: a message names its sender instead.

use ryarn_mapreduce::wire::from_worker::News;
use ryarn_mapreduce::wire::to_worker::Order;
use ryarn_nodemanager::lifecycle::{self, Start};
use ryarn_proto::{
    ApplicationId, AttemptId, ContainerId, FromMaster, FromNode, Outcome, Submission, ToMaster, ToNode,
};

use super::Socket;

#[derive(Debug)]
pub enum Input {
    Began,
    Received(Socket, Message),
    Closed(Socket),
    Alarm(Alarm),
    /// For a NodeManager, from its keeper, its own tasks or its admin.
    Local(Box<lifecycle::Event>),
    /// For a NodeManager: its keeper has died, and another is ready.
    KeeperReplaced,
    /// For a NodeManager: a routine check, of which only those that find a change are simulated.
    DiskCheckDue,
}

/// What a process asks to be woken for.
#[derive(Debug)]
pub enum Alarm {
    /// The core may want to be told the time.
    Deadline,
    /// The process's own work has got a step further.
    Step,
    /// A write has reached the disk.
    Written,
    /// The writer is told so.
    Synced,
    Reconnect,
    /// The call with this number is to be made again.
    Retry(u32),
    /// A call has waited long enough.
    Unanswered(Socket),
    /// It is time to settle the doubts that came with this stream.
    Recheck(Socket),
    /// The stream has room for more.
    Drained(Socket),
    /// The user has changed their mind.
    Cancel,
}

#[derive(Debug)]
pub enum Message {
    AttachNode(String, Box<FromNode>),
    FromNode(Box<FromNode>),
    ToNode(Box<ToNode>),
    AttachMaster(AttemptId),
    FromMaster(Box<FromMaster>),
    ToMaster(Box<ToMaster>),
    AttachWorker(ContainerId),
    FromWorker(News),
    ToWorker(Box<Order>),
    Call(Call),
    Answer(Answer),
}

#[derive(Clone, Debug)]
pub enum Call {
    NewApplication,
    Submit(Box<Submission>),
    Kill(ApplicationId),
    RecordDecision(AttemptId),
    Unregister(AttemptId, Box<Outcome>),
    /// With the registration number of its grant.
    Start(Box<Start>, u64),
    /// The output of these attempts of maps.
    Fetch(ApplicationId, Vec<String>),
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Done,
    Id(ApplicationId),
    /// The fingerprint of each output that was asked for, unless it cannot be read.
    Fetched(Vec<Option<u64>>),
    /// For good. It also ends a stream.
    Refused,
    /// The same call may succeed later.
    Unavailable,
}

impl Input {
    /// The connection that it is about.
    pub fn socket(&self) -> Option<Socket> {
        match *self {
            Self::Received(socket, _) | Self::Closed(socket) => Some(socket),
            Self::Alarm(Alarm::Unanswered(socket) | Alarm::Recheck(socket)) => Some(socket),
            _ => None,
        }
    }

    pub fn local(event: lifecycle::Event) -> Self {
        Self::Local(Box::new(event))
    }
}
