//! The part of the cgroup v2 tree that a node may arrange, if it has one.
//!
//! ```text
//! daemon/                          the daemon, if it was started in this part of the tree
//! keeper-<node>/                   the keeper and the supervisors
//! containers-<node>/<container>/   one container, with its limits
//! ```

mod container;

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
pub use container::{ContainerGroup, Strain, destroy};
use nix::libc;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Uid;
use ryarn_proto::ContainerId;
use ryarn_storage::failed_to;

use crate::config::Config;
use crate::layout::names_in;

const MOUNT: &str = "/sys/fs/cgroup";
const DAEMON: &str = "daemon";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const CPU_PERIOD_MICROS: u64 = 100_000;

/// The cgroups of one node.
pub struct Cgroups {
    keeper: PathBuf,
    containers: PathBuf,
    /// How many processes and threads one container may have.
    pub max_processes: u32,
}

impl Cgroups {
    /// Arranges the cgroup that the settings name, or else the daemon's own if that is delegated to it, and
    /// says in the log how containers are limited.
    pub fn open(config: &Config) -> anyhow::Result<Option<Self>> {
        let limits = (config.max_processes()?, config.unreserved_cpu_millis()?);
        let cgroups = match &config.cgroup {
            Some(named) => create(named)
                .and_then(|()| Self::arrange(named, &config.name, limits))
                .with_context(|| format!("`cgroup`: cannot use {}", named.display()))?,
            None => match delegated().and_then(|own| Self::arrange(&own, &config.name, limits)) {
                Ok(cgroups) => cgroups,
                Err(why) => {
                    tracing::info!(
                        "containers are limited by watching their resident memory, and not in CPU or processes: \
                         {why:#}. For hard limits, delegate a cgroup to the daemon, or set `cgroup`"
                    );
                    return Ok(None);
                }
            },
        };
        tracing::info!("containers are limited by cgroup v2, in {}", cgroups.containers.display());
        Ok(Some(cgroups))
    }

    fn arrange(
        top: &Path,
        node: &str,
        (max_processes, cpu_millis): (u32, Option<u64>),
    ) -> anyhow::Result<Self> {
        ensure!(
            top.join("cgroup.kill").exists(),
            "it has no cgroup.kill, which needs Linux 5.14 and a cgroup below the root"
        );
        let offered = read(top, "cgroup.controllers")?;
        for controller in CONTROLLERS {
            ensure!(
                offered.split_whitespace().any(|name| name == controller),
                "it lacks the {controller} controller; enable that in its parent's cgroup.subtree_control"
            );
        }
        let (members, own) = (read(top, "cgroup.procs")?, std::process::id().to_string());
        ensure!(
            members.lines().all(|pid| pid == own),
            "other processes are in the cgroup, and are left alone"
        );
        if !members.is_empty() {
            // A cgroup whose children have limits cannot hold processes.
            create(&top.join(DAEMON))?;
            write(&top.join(DAEMON), "cgroup.procs", own)?;
        }
        let [keeper, containers] = ["keeper", "containers"].map(|part| top.join(format!("{part}-{node}")));
        create(&containers)?;
        for parent in [top, &containers] {
            write(parent, "cgroup.subtree_control", CONTROLLERS.map(|name| format!("+{name}")).join(" "))?;
        }
        let quota = cpu_millis.map_or("max".into(), |millis| (millis * CPU_PERIOD_MICROS / 1000).to_string());
        write(&containers, "cpu.max", format!("{quota} {CPU_PERIOD_MICROS}"))?;
        Ok(Self { keeper, containers, max_processes })
    }

    /// Moves a keeper that the daemon has just started, so that ending the daemon's cgroup spares it.
    pub fn take_in_keeper(&self, pid: u32) -> io::Result<()> {
        // Made anew: some kernels kill whatever is created from a cgroup whose `cgroup.kill` was ever used.
        let _ = fs::remove_dir(&self.keeper);
        fs::create_dir_all(&self.keeper).map_err(failed_to("create", &self.keeper))?;
        write(&self.keeper, "cgroup.procs", pid)
    }

    /// Where a container's cgroup is to be.
    pub fn place_for(&self, container: ContainerId) -> PathBuf {
        self.containers.join(container.to_string())
    }

    /// The cgroups of all containers but those that `run`: a killed keeper and supervisor leave them.
    pub fn strays(&self, run: impl Fn(ContainerId) -> bool) -> io::Result<Vec<PathBuf>> {
        let containers = names_in(&self.containers)?.into_iter().filter_map(|name| name.parse().ok());
        Ok(containers.filter(|&id| !run(id)).map(|id| self.place_for(id)).collect())
    }
}

/// The daemon's own cgroup if it is delegated, or its parent if the daemon already sits in its [`DAEMON`].
fn delegated() -> anyhow::Result<PathBuf> {
    ensure!(is_in_cgroup2(Path::new(MOUNT)), "{MOUNT} is not cgroup v2");
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
    let mut top = Path::new(MOUNT).join(own.context("the daemon is in no cgroup")?);
    if top.ends_with(DAEMON) {
        top.pop();
    }
    ensure!(
        is_marked_delegated(&top) && top.metadata()?.uid() == Uid::effective().as_raw(),
        "the cgroup {} is not delegated to the daemon",
        top.display()
    );
    Ok(top)
}

/// Being able to write a cgroup says nothing for root. systemd marks those that it will not touch.
fn is_marked_delegated(group: &Path) -> bool {
    let Ok(path) = CString::new(group.as_os_str().as_bytes()) else { return false };
    let mut mark = 0u8;
    // SAFETY: both strings end with NUL, and the kernel writes at most the one byte that it is offered.
    let length =
        unsafe { libc::getxattr(path.as_ptr(), c"user.delegate".as_ptr(), (&raw mut mark).cast(), 1) };
    length == 1 && mark == b'1'
}

fn is_in_cgroup2(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

fn create(group: &Path) -> anyhow::Result<()> {
    if !is_in_cgroup2(group) {
        let has_parent = group.parent().is_some_and(is_in_cgroup2);
        ensure!(has_parent, "it is not in a cgroup v2 file system; name a folder such as {MOUNT}/ryarn");
        fs::create_dir(group).map_err(failed_to("create", group))?;
    }
    Ok(())
}

fn read(group: &Path, file: &str) -> io::Result<String> {
    let path = group.join(file);
    fs::read_to_string(&path).map_err(failed_to("read", &path))
}

fn write(group: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = group.join(file);
    let opened = File::options().write(true).open(&path);
    opened
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()))
        .map_err(failed_to("write", &path))
}
