//! Holding a container to its size: with a cgroup if the node has them, or else by watching its memory.

use std::io;
use std::time::{Duration, Instant};

use ryarn_proto::exit_status::OVER_MEMORY;

use super::process_tree;
use super::protocol::{Run, as_path};
use crate::cgroup::{ContainerGroup, Strain};

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// An excess must be seen twice, since a process that is about to exec shows its parent's memory as well.
const MEMORY_RECHECK_DELAY: Duration = Duration::from_millis(20);

pub struct Limits {
    pub cgroup: Option<ContainerGroup>,
    memory_bytes: u64,
    /// Absent where the kernel does the watching.
    pub check_at: Option<Instant>,
    was_over: bool,
}

impl Limits {
    pub fn new(run: &Run) -> io::Result<Self> {
        let create = |path| ContainerGroup::create(as_path(path), &run.tenant.size, run.max_processes);
        let cgroup = run.tenant.cgroup.as_deref().map(create).transpose()?;
        Ok(Self {
            check_at: cgroup.is_none().then(|| Instant::now() + MEMORY_CHECK_INTERVAL),
            cgroup,
            memory_bytes: run.tenant.size.memory_mib.saturating_mul(1 << 20),
            was_over: false,
        })
    }

    /// Measures the container if that is due. Returns the verdict if it must be killed.
    pub fn check(&mut self, now: Instant) -> Option<(i32, String)> {
        self.check_at.filter(|&due| due <= now)?;
        let excess = process_tree::memory_if_over(self.memory_bytes);
        let was_over = std::mem::replace(&mut self.was_over, excess.is_some());
        self.check_at = Some(now + if self.was_over { MEMORY_RECHECK_DELAY } else { MEMORY_CHECK_INTERVAL });
        excess.filter(|_| was_over).map(|used| self.over_memory(used))
    }

    /// Adds what the cgroup knows to the status and cause of a container that ended by itself.
    pub fn explain(&self, (status, cause): (i32, String)) -> (i32, String) {
        match self.cgroup.as_ref().filter(|_| status != 0).and_then(ContainerGroup::strain) {
            None => (status, cause),
            Some(Strain::Memory(used)) => self.over_memory(used),
            Some(Strain::MachineMemory) => {
                (status, format!("{cause}, as its machine ran out of memory; lower the node's `memory`"))
            }
            Some(Strain::Processes(limit)) => {
                let remedy = "start fewer, or raise the node's `max_processes`";
                (
                    status,
                    format!("{cause}, after it reached its limit of {limit} processes and threads; {remedy}"),
                )
            }
        }
    }

    /// The framework knows which of its settings to raise, and adds that.
    fn over_memory(&self, used: u64) -> (i32, String) {
        let (used, limit) = (hadoop_size(used), hadoop_size(self.memory_bytes));
        let cause = format!(
            "killed for running beyond its memory limit: {used} of {limit} physical memory used; ask for more memory"
        );
        (OVER_MEMORY, cause)
    }
}

/// Writes a size as Hadoop's memory kills do, since tools and people search for those words.
fn hadoop_size(bytes: u64) -> String {
    let (unit, name) = if bytes >= 1 << 30 { (1u64 << 30, "GB") } else { (1 << 20, "MB") };
    format!("{} {name}", (bytes as f64 / unit as f64 * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_in_hadoop() {
        assert_eq!([3 << 29, 1 << 30, 512 << 20].map(hadoop_size), ["1.5 GB", "1 GB", "512 MB"]);
    }
}
