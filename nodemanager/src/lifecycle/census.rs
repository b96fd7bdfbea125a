//! The node's books in figures, for its metrics.

use ryarn_proto::Resources;
use ryarn_proto::exit_status::OVER_MEMORY;

use super::Lifecycle;

/// How many containers have ended in each way, since the daemon started.
#[derive(Clone, Copy, Default)]
pub struct Exits {
    /// With status 0.
    pub succeeded: u64,
    /// With another status of their own.
    pub failed: u64,
    /// For using too much memory.
    pub over_memory: u64,
    /// By their master or the cluster.
    pub stopped: u64,
}

impl Exits {
    pub(super) fn count(&mut self, exit_status: i32) {
        *match exit_status {
            0 => &mut self.succeeded,
            1.. => &mut self.failed,
            OVER_MEMORY => &mut self.over_memory,
            _ => &mut self.stopped,
        } += 1;
    }
}

/// How the node stands.
pub struct Census {
    /// Those that run, or are being localized.
    pub containers: usize,
    /// What they were granted.
    pub allocated: Resources,
    /// Whether it can take more.
    pub is_healthy: bool,
    /// Those that have ended.
    pub exits: Exits,
}

impl Lifecycle {
    /// Counts what the node holds.
    pub fn census(&self) -> Census {
        let mut allocated = Resources::default();
        self.containers().for_each(|(_, container)| allocated += &container.size);
        Census {
            containers: self.containers().count(),
            allocated,
            is_healthy: self.is_healthy(),
            exits: self.exits,
        }
    }
}
