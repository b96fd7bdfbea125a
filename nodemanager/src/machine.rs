//! What this machine offers: memory, cores and platform.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ryarn_proto::Platform;

/// Reads a line such as `MemTotal: 123 kB` from one of the kernel's tables, in bytes.
pub fn kilobyte_field(table: &str, name: &str) -> Option<u64> {
    let value = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// What a node offers unless told otherwise: 80% of the memory that the daemon may use.
pub fn default_memory_bytes() -> Option<u64> {
    Some(memory_bytes()? / 5 * 4)
}

/// The machine's memory, or the tightest limit of the cgroups that hold this process if that is less.
pub fn memory_bytes() -> Option<u64> {
    let installed = kilobyte_field(&fs::read_to_string("/proc/meminfo").ok()?, "MemTotal")?;
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(cgroup_limit(&memberships, Path::new("/sys/fs/cgroup")).unwrap_or(installed).min(installed))
}

fn cgroup_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let limit_of = |membership: &str| {
        let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |group| fs::read_to_string(mount.join(controllers).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

/// How many cores this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Lets this process hold as many connections as it may. Returns the limit that it was started with, which
/// suits other programs better.
pub fn raise_open_files_limit() -> Option<u64> {
    static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();
    *ORIGINAL.get_or_init(|| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok().map(|()| soft)
    })
}

/// Which programs run here.
pub fn platform() -> Platform {
    let architecture = match nix::sys::utsname::uname() {
        Ok(system) => system.machine().to_string_lossy().into_owned(),
        Err(_) => std::env::consts::ARCH.into(),
    };
    Platform { architecture, glibc: glibc_version().unwrap_or_default() }
}

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
fn glibc_version() -> Option<String> {
    // SAFETY: glibc returns a pointer to a constant, NUL-terminated string.
    let version = unsafe { std::ffi::CStr::from_ptr(nix::libc::gnu_get_libc_version()) };
    Some(version.to_str().ok()?.into())
}

/// A static daemon's own C library says nothing of the machine's.
#[cfg(not(all(target_env = "gnu", not(target_feature = "crt-static"))))]
fn glibc_version() -> Option<String> {
    let output = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    Some(str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_enclosing_cgroup_counts() {
        let mount = tempfile::tempdir().unwrap();
        let files =
            [("a/b/memory.max", "max\n"), ("a/memory.max", "700\n"), ("memory/c/memory.limit_in_bytes", "5")];
        for (name, limit) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/a/b\n", mount.path()), Some(700));
        assert_eq!(cgroup_limit("4:memory:/c\n1:cpu:/a\n0::/\n", mount.path()), Some(5));
        assert_eq!(cgroup_limit("0::/\n", mount.path()), None);
    }
}
