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

/// What the ResourceManager's welcome said.
#[derive(Clone, Copy)]
pub struct Terms {
    pub epoch: u64,
    pub registration_number: u64,
    heartbeat: Duration,
}

/// How the node itself is doing, as in [`FromNode`].
#[derive(Clone, Default, PartialEq)]
pub struct Condition {
    pub trouble: String,
    pub restart_grace_millis: u32,
}

pub struct Session {
    registration: Option<Registration>,
    terms: Option<Terms>,
    reported: Condition,
    last_report: Duration,
    /// What a busy ResourceManager asks for between two reports of containers.
    pub gap: Duration,
    pub started: Vec<ContainerId>,
    pub completed: VecDeque<ContainerId>,
    pub cleaned: Vec<ApplicationId>,
    pub publishers: Vec<ApplicationId>,
}

impl Session {
    pub fn new(
        registration: Registration,
        completed: VecDeque<ContainerId>,
        publishers: Vec<ApplicationId>,
    ) -> Self {
        Self {
            registration: Some(registration),
            terms: None,
            reported: Condition::default(),
            last_report: Duration::ZERO,
            gap: Duration::ZERO,
            started: Vec::new(),
            completed,
            cleaned: Vec::new(),
            publishers,
        }
    }

    pub fn welcome(&mut self, welcome: &Welcome) {
        let heartbeat = Duration::from_millis(welcome.heartbeat_millis.into()).max(SHORTEST_HEARTBEAT);
        self.terms =
            Some(Terms { epoch: welcome.epoch, registration_number: welcome.registration_number, heartbeat });
    }

    pub fn terms(&self) -> Option<Terms> {
        self.terms
    }

    pub fn next_report(&self, condition: &Condition) -> Option<Duration> {
        if self.registration.is_some() || !self.cleaned.is_empty() || *condition != self.reported {
            return Some(Duration::ZERO);
        }
        if !self.completed.is_empty() && self.gap.is_zero() {
            return Some(Duration::ZERO);
        }
        let heartbeat = self.terms?.heartbeat;
        let wait = match (self.completed.is_empty(), self.started.is_empty()) {
            (false, _) => self.gap,
            (true, false) => self.gap.max(START_DELAY),
            (true, true) => heartbeat,
        };
        Some(self.last_report + wait.min(heartbeat))
    }

    pub fn take_report(
        &mut self,
        now: Duration,
        known: &BTreeMap<ContainerId, Completion>,
        condition: &Condition,
    ) -> FromNode {
        self.last_report = now;
        let mut completions = Vec::new();
        let mut bytes = 0;
        while bytes < COMPLETION_BYTES_PER_REPORT
            && let Some(id) = self.completed.pop_front()
        {
            bytes += known.get(&id).map_or(0, Message::encoded_len);
            completions.extend(known.get(&id).cloned());
        }
        let before = mem::replace(&mut self.reported, condition.clone());
        FromNode {
            trouble: (before.trouble != condition.trouble).then(|| condition.trouble.clone()),
            restart_grace_millis: condition.restart_grace_millis,
            registration: self.registration.take(),
            started: mem::take(&mut self.started),
            completions,
            publishers: mem::take(&mut self.publishers),
            // An application is not reported clean ahead of its containers' ends.
            cleaned: if self.completed.is_empty() { mem::take(&mut self.cleaned) } else { Vec::new() },
        }
    }
}
