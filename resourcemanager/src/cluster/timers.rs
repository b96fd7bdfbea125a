//! Deadlines, measured on a clock that all but stops while this process does.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::ApplicationId;

use crate::scheduler::NodeId;

/// Something that happens unless it is put off or cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    NodeSilent(NodeId),
    /// The application may have grants that it has not started in time.
    GrantsUnused(ApplicationId),
    MasterAbsent(ApplicationId),
    /// A step in ending an application takes too long.
    EndingStuck(ApplicationId),
    /// An application was killed after its decision, and has still not ended.
    KillPutOff(ApplicationId),
    /// Applications that came before any node are checked against those that have come since.
    Vetting,
    /// After a restart, the nodes that are well have had time to return.
    NodesReturning,
    /// Every node has been out of service for its disk.
    AllDisksBad,
    /// Surpluses may be computed again.
    Rebalance,
    /// The scheduler may look for those who starve again.
    Review,
}

/// A gap between two readings of the clock counts as at most `longest_step`, and the caller is asked to
/// look at least that often. So a pause of any length, during which peers spoke unheard, expires nobody.
pub struct Timers {
    longest_step: u64,
    last_reading: u64,
    /// Milliseconds during which the process is known to have been listening.
    awake: u64,
    deadlines: BTreeMap<Timer, u64>,
    in_order: BTreeSet<(u64, Timer)>,
}

impl Timers {
    pub fn new(now: u64, longest_step: u64) -> Self {
        Self {
            longest_step,
            last_reading: now,
            awake: 0,
            deadlines: BTreeMap::new(),
            in_order: BTreeSet::new(),
        }
    }

    pub fn read_clock(&mut self, now: u64) {
        self.awake += now.saturating_sub(self.last_reading).min(self.longest_step);
        self.last_reading = now;
    }

    pub fn awake(&self) -> u64 {
        self.awake
    }

    pub fn set(&mut self, timer: Timer, after_millis: u64) {
        self.cancel(timer);
        let deadline = self.awake.saturating_add(after_millis);
        self.deadlines.insert(timer, deadline);
        self.in_order.insert((deadline, timer));
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.deadlines.contains_key(&timer)
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.in_order.remove(&(deadline, timer));
        }
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        let &(_, timer) = self.in_order.first().filter(|(deadline, _)| *deadline <= self.awake)?;
        self.cancel(timer);
        Some(timer)
    }

    pub fn next_reading(&self) -> Option<u64> {
        let (deadline, _) = self.in_order.first()?;
        Some(self.last_reading + deadline.saturating_sub(self.awake).min(self.longest_step))
    }
}
