//! What one stream to the ResourceManager has yet to carry. News piles up here while the stream is busy.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use prost::Message;
use ryarn_proto::{ApplicationId, Completion, ContainerId, FromNode, Registration, Welcome};

/// Keeps a report well under gRPC's limit of 4 MiB.
const COMPLETION_BYTES_PER_REPORT: usize = 2 << 20;
/// Nothing waits on news of a start, so on a busy node it goes along with the next completion.
const START_DELAY: Duration = Duration::from_millis(100);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);

pub struct Session {
    registration: Option<Registration>,
    /// The epoch and the heartbeat interval, once welcomed.
    terms: Option<(u64, Duration)>,
    last_report: Duration,
    pub started: Vec<ContainerId>,
    pub completed: VecDeque<ContainerId>,
    pub cleaned: Vec<ApplicationId>,
}

impl Session {
    pub fn new(registration: Registration, completed: VecDeque<ContainerId>) -> Self {
        Self {
            registration: Some(registration),
            terms: None,
            last_report: Duration::ZERO,
            started: Vec::new(),
            completed,
            cleaned: Vec::new(),
        }
    }

    pub fn welcome(&mut self, welcome: &Welcome) {
        let heartbeat = Duration::from_millis(welcome.heartbeat_millis.into()).max(SHORTEST_HEARTBEAT);
        self.terms = Some((welcome.epoch, heartbeat));
    }

    pub fn epoch(&self) -> Option<u64> {
        self.terms.map(|(epoch, _)| epoch)
    }

    pub fn next_report(&self) -> Option<Duration> {
        if self.registration.is_some() || !self.completed.is_empty() || !self.cleaned.is_empty() {
            return Some(Duration::ZERO);
        }
        let (_, heartbeat) = self.terms?;
        Some(self.last_report + if self.started.is_empty() { heartbeat } else { heartbeat.min(START_DELAY) })
    }

    pub fn take_report(&mut self, now: Duration, known: &BTreeMap<ContainerId, Completion>) -> FromNode {
        self.last_report = now;
        let mut completions = Vec::new();
        let mut bytes = 0;
        while bytes < COMPLETION_BYTES_PER_REPORT
            && let Some(id) = self.completed.pop_front()
        {
            bytes += known.get(&id).map_or(0, Message::encoded_len);
            completions.extend(known.get(&id).cloned());
        }
        FromNode {
            registration: self.registration.take(),
            started: mem::take(&mut self.started),
            completions,
            // An application is not reported clean ahead of its containers' ends.
            cleaned: if self.completed.is_empty() { mem::take(&mut self.cleaned) } else { Vec::new() },
        }
    }
}
