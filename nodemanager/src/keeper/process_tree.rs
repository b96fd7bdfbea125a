//! The processes below this one: measuring and killing them. As a subreaper it loses sight of none.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::machine::kilobyte_field;

/// Kills and reaps all descendants, except for the children in `spared` and theirs.
///
/// It goes a generation at a time: each killed child leaves its own children to this process.
pub fn kill_descendants(spared: &[Pid]) {
    loop {
        let mut doomed = children(Pid::this());
        doomed.retain(|child| !spared.contains(child));
        if doomed.is_empty() {
            return;
        }
        for &child in &doomed {
            // The group that it leads, if any, goes in one stroke, which forking cannot outrun.
            let _ = killpg(child, Signal::SIGKILL);
            let _ = kill(child, Signal::SIGKILL);
        }
        for child in doomed {
            let _ = waitpid(child, None);
        }
    }
}

/// The descendants' resident memory, if it is over `limit`. Pages of mapped files do not count, since the
/// kernel can drop them.
pub fn memory_if_over(limit: u64) -> Option<u64> {
    let mut descendants = children(Pid::this());
    let mut visited = 0;
    while let Some(&parent) = descendants.get(visited) {
        descendants.extend(children(parent));
        visited += 1;
    }
    let resident = |&pid: &Pid| memory(pid, "status", ["RssAnon", "RssShmem"]);
    if descendants.iter().filter_map(resident).sum::<u64>() <= limit {
        return None;
    }
    // That counts a page once for each fork that shares it. The exact figure walks the page tables.
    let share = |pid: &Pid| memory(*pid, "smaps_rollup", ["Pss_Anon", "Pss_Shmem"]).or_else(|| resident(pid));
    Some(descendants.iter().filter_map(share).sum()).filter(|&used| used > limit)
}

fn memory(pid: Pid, table: &str, fields: [&str; 2]) -> Option<u64> {
    let table = read(format!("/proc/{pid}/{table}"))?;
    fields.into_iter().map(|field| kilobyte_field(&table, field)).sum()
}

/// A process's name, which these tables quote, need not be UTF-8.
fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn children(parent: Pid) -> Vec<Pid> {
    static KERNEL_LISTS_CHILDREN: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *KERNEL_LISTS_CHILDREN { listed_children(parent) } else { searched_children(parent) }
}

fn listed_children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| read(thread.path().join("children"))).collect();
    lists.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
}

fn searched_children(parent: Pid) -> Vec<Pid> {
    let child = |process: fs::DirEntry| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let stat = read(process.path().join("stat"))?;
        let its_parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse::<i32>().ok()?;
        (parent.as_raw() == its_parent).then_some(Pid::from_raw(pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_child_is_found_with_or_without_the_kernels_list() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id().try_into().unwrap());
        assert!(children(Pid::this()).contains(&pid) && searched_children(Pid::this()).contains(&pid));
        assert!(memory_if_over(0).is_some() && memory_if_over(1 << 30).is_none());
        child.wait().unwrap();
    }
}
