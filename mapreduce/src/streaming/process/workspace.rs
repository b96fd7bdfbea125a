//! Giving each attempt what a container of its own would: a clean folder, and an end to all its processes.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::{Task, permanent};

/// Short, because it is also `TMPDIR`, where programs put sockets, whose paths end at 107 bytes.
const FOLDER: &str = ".task";
const OUTPUT: &str = ".task-output";
/// More than a script has. Larger files stay links.
const LARGEST_COPY: u64 = 1 << 20;

/// Lasts for one attempt.
pub(in crate::streaming) struct Workspace {
    /// Where scripts expect to leave more files for the output. It is there so that none is lost in silence.
    pub output: PathBuf,
    /// Holds links to the side files, and nothing else at first.
    pub folder: PathBuf,
}

impl Workspace {
    pub fn open(task: &Task) -> Result<Self> {
        nix::sys::prctl::set_child_subreaper(true).context("cannot adopt the scripts' descendants")?;
        if !task.job.scratch.join(OUTPUT).exists() {
            for file in task.job.side_files.values() {
                copy_in_place(file).with_context(|| format!("cannot copy {}", file.display()))?;
            }
        }
        let prepare = |name: &str, links: BTreeSet<PathBuf>| {
            let folder = task.job.scratch.join(name);
            if !holds_only(&folder, &links).unwrap_or(false) {
                let aside = task.job.scratch.join(format!("{name}-before-{}", task.attempt));
                rebuild(&folder, &links, &aside)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
            }
            anyhow::Ok(folder)
        };
        let names = task.job.side_files.keys().filter_map(|name| Path::new(name).iter().next());
        let links = names.map(|name| Path::new("..").join(name)).collect();
        Ok(Self { folder: prepare(FOLDER, links)?, output: prepare(OUTPUT, BTreeSet::new())? })
    }

    /// Ends an attempt whose scripts have succeeded.
    pub fn close(&self) -> Result<()> {
        self.end_processes();
        let Some(left) = fs::read_dir(&self.output).into_iter().flatten().next() else { return Ok(()) };
        Err(permanent(anyhow!(
            "a script wrote {:?} to mapreduce_task_output_dir, and ryarn cannot add such files to the output; \
             print their content, or write them elsewhere",
            left?.file_name()
        )))
    }

    /// Kills whatever the attempt's scripts left running.
    fn end_processes(&self) {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => {
                    if children().filter(|&child| kill(child, Signal::SIGKILL).is_ok()).count() == 0 {
                        return;
                    }
                    // Their own children are then ours.
                    let _ = waitpid(None, None);
                }
                Ok(_) | Err(Errno::EINTR | Errno::EINVAL) => {}
                Err(_) => return,
            }
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.end_processes();
    }
}

/// Python and others look for a script's modules beside its real place, and a link leads into the node's cache.
fn copy_in_place(link: &Path) -> io::Result<()> {
    let (cached, metadata) = (link.canonicalize()?, link.metadata()?);
    if link.is_symlink() && metadata.is_file() && metadata.len() <= LARGEST_COPY {
        fs::remove_file(link)?;
        fs::copy(cached, link)?;
    }
    Ok(())
}

fn holds_only(folder: &Path, links: &BTreeSet<PathBuf>) -> io::Result<bool> {
    let mut found = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let target = Path::new("..").join(entry.file_name());
        if !links.contains(&target) || fs::read_link(entry.path())? != target {
            return Ok(false);
        }
        found += 1;
    }
    Ok(found == links.len())
}

fn rebuild(folder: &Path, links: &BTreeSet<PathBuf>, aside: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        // A script has left a folder read-only. The node removes it with the container.
        fs::rename(folder, aside)?;
    }
    fs::create_dir(folder)?;
    links.iter().try_for_each(|target| symlink(target, folder.join(target.file_name().unwrap_or_default())))
}

fn children() -> impl Iterator<Item = Pid> {
    let own = std::process::id().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may hold anything.
        let parent = stat.rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ').nth(2)?;
        (parent == own.as_bytes()).then(|| Pid::from_raw(id))
    })
}
