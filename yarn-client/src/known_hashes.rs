//! Sparing a job the hashing of a program that has not changed since the last one.
//!
//! What a process has hashed it remembers. What it has sent to a lasting cluster it also notes in the user's
//! cache folder, for later commands.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ryarn_proto::hash::{hash_reader, is_hash};

/// A smaller file is hashed about as fast as it is looked up.
const SMALLEST: u64 = 1 << 20;
/// A file written again within one tick of its file system's clock would look unchanged.
const CLOCK_TICK: Duration = Duration::from_secs(2);
/// Notes replace each other by inode, which bounds their number.
const NOTES: u64 = 64;

static HASHED: Mutex<BTreeMap<Version, String>> = Mutex::new(BTreeMap::new());

/// Tells one state of one file from any other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    inode: u64,
    rest: String,
}

impl Version {
    /// Only for programs: data may be written through a memory map, which need not change a file's times.
    fn of_settled_program(file: &Metadata, now: SystemTime) -> Option<Self> {
        let settled = (now - CLOCK_TICK).duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        (file.mode() & 0o111 != 0 && file.len() >= SMALLEST && file.ctime().unsigned_abs() < settled).then(
            || {
                let (device, inode, length) = (file.dev(), file.ino(), file.len());
                Self {
                    inode,
                    rest: format!("{device} {inode} {length} {}.{:09}\n", file.ctime(), file.ctime_nsec()),
                }
            },
        )
    }

    fn note(&self, folder: &Path) -> PathBuf {
        folder.join((self.inode % NOTES).to_string())
    }

    fn noted_hash(&self, folder: &Path) -> Option<String> {
        let note = fs::read_to_string(self.note(folder)).ok()?;
        let (hash, rest) = note.split_once(' ')?;
        (rest == self.rest && is_hash(hash)).then(|| hash.into())
    }

    /// The version comes last, so that a note that was cut short matches nothing.
    fn note_hash(&self, folder: &Path, hash: &str) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(self.note(folder), format!("{hash} {}", self.rest))
    }
}

fn hashed() -> MutexGuard<'static, BTreeMap<Version, String>> {
    HASHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn notes_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join("ryarn/hashes"))
}

/// A file's content hash.
pub(crate) fn hash_file(file: File) -> io::Result<String> {
    let Some(version) = Version::of_settled_program(&file.metadata()?, SystemTime::now()) else {
        return hash_reader(file);
    };
    let known = hashed().get(&version).cloned();
    if let Some(hash) = known.or_else(|| version.noted_hash(&notes_folder()?)) {
        return Ok(hash);
    }
    let hash = hash_reader(file)?;
    hashed().insert(version, hash.clone());
    Ok(hash)
}

/// Notes what this process has hashed. Without a cache folder, the next one just hashes it again.
pub(crate) fn keep() {
    let Some(folder) = notes_folder() else { return };
    for (version, hash) in std::mem::take(&mut *hashed()) {
        let _ = version.note_hash(&folder, &hash);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_note_holds_only_for_a_settled_program_until_it_changes() {
        let folder = std::env::temp_dir().join(format!("ryarn-{}-hashes", std::process::id()));
        let (program, hash) = (folder.join("program"), "0".repeat(32));
        fs::create_dir(&folder).unwrap();
        fs::write(&program, vec![0; SMALLEST as usize]).unwrap();
        let version = |now| Version::of_settled_program(&program.metadata().unwrap(), now);
        let (written, later) =
            (program.metadata().unwrap().modified().unwrap(), SystemTime::now() + 100 * CLOCK_TICK);
        assert!(version(later).is_none(), "it is not a program");
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(version(written).is_none(), "it may yet change unnoticed");

        let first = version(later).unwrap();
        first.note_hash(&folder, &hash).unwrap();
        assert_eq!(first.noted_hash(&folder), Some(hash));
        while version(later).unwrap() == first {
            fs::write(&program, vec![1; SMALLEST as usize]).unwrap();
        }
        assert_eq!(version(later).unwrap().noted_hash(&folder), None);
        fs::remove_dir_all(folder).unwrap();
    }
}
