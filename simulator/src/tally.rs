//! What a run has cost the two processes of which a cluster or a job has only one.

use std::fmt;
use std::time::{Duration, Instant};

/// The work of one kind of process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// How many it has received.
    pub messages: u64,
    /// The real time spent in its core.
    pub core: Duration,
}

impl Load {
    pub(crate) fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = call();
        self.core += began.elapsed();
        result
    }
}

/// See [`scale`](crate::scale).
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Without the nodes' heartbeats, which are not simulated.
    pub resourcemanager: Load,
    /// Of all MapReduce jobs.
    pub masters: Load,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, load) in [("ResourceManager", self.resourcemanager), ("master", self.masters)] {
            writeln!(f, "{name}: {} messages, {:.2?} in its core", load.messages, load.core)?;
        }
        Ok(())
    }
}
