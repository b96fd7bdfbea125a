//! One container's cgroup: its limits, whether it met them, and its end.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ryarn_proto::Resources;
use ryarn_storage::failed_to;

use super::{read, write};

/// A core weighs 100, the kernel's default. The floor keeps a master, which asks for no CPU, responsive.
const CPU_WEIGHTS: (u64, u64) = (25, 10_000);

/// A limit that a container ran into.
pub enum Strain {
    /// Its own limit on memory, having used this many bytes.
    Memory(u64),
    /// The memory of the machine, or of a cgroup above it.
    MachineMemory,
    /// Its limit on processes and threads, which is this.
    Processes(u32),
}

/// A container's cgroup. Dropping it kills what is in it, and removes it.
pub struct ContainerGroup {
    path: PathBuf,
    folder: File,
    max_processes: u32,
}

impl ContainerGroup {
    pub fn create(path: &Path, size: &Resources, max_processes: u32) -> io::Result<Self> {
        let folder =
            fs::create_dir(path).and_then(|()| File::open(path)).map_err(failed_to("create", path))?;
        let group = Self { path: path.into(), folder, max_processes };
        write(path, "memory.max", size.memory_mib.saturating_mul(1 << 20))?;
        write(path, "memory.oom.group", 1)?;
        match write(path, "memory.swap.max", 0) {
            // This kernel does not account for swap.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome?,
        }
        write(path, "pids.max", max_processes)?;
        write(path, "cpu.weight", (size.cpu_millis / 10).clamp(CPU_WEIGHTS.0, CPU_WEIGHTS.1))?;
        Ok(group)
    }

    /// What a process is created in.
    pub fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    /// Sends SIGKILL to all its processes in one stroke, which forking cannot outrun.
    pub fn kill(&self) {
        let _ = write(&self.path, "cgroup.kill", 1);
    }

    pub fn strain(&self) -> Option<Strain> {
        let has_met = |file, event| read(&self.path, file).is_ok_and(|table| count_in(&table, event) > 0);
        if !has_met("memory.events", "oom_kill") {
            return has_met("pids.events", "max").then_some(Strain::Processes(self.max_processes));
        }
        // Linux before 5.19 keeps no peak.
        let used = || read(&self.path, "memory.peak").or_else(|_| read(&self.path, "memory.max")).ok();
        Some(match has_met("memory.events", "oom") {
            true => Strain::Memory(used()?.trim().parse().ok()?),
            false => Strain::MachineMemory,
        })
    }
}

impl Drop for ContainerGroup {
    fn drop(&mut self) {
        let _ = destroy(&self.path);
    }
}

/// Kills all that is in a cgroup, waits until it is gone, and removes the cgroup.
pub fn destroy(group: &Path) -> io::Result<()> {
    match fs::remove_dir(group) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {}
        _ => return Ok(()),
    }
    write(group, "cgroup.kill", 1)?;
    let (events, mut table) = (File::open(group.join("cgroup.events"))?, [0; 256]);
    while let length = events.read_at(&mut table, 0)?
        && count_in(&String::from_utf8_lossy(&table[..length]), "populated") > 0
    {
        poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLPRI)], PollTimeout::NONE)?;
    }
    // A container with the daemon's account may have made cgroups of its own.
    for entry in fs::read_dir(group)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            destroy(&entry.path())?;
        }
    }
    fs::remove_dir(group).map_err(failed_to("remove", group))
}

fn count_in(table: &str, key: &str) -> u64 {
    table.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
}
