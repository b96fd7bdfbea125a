//! Where everything lies in the state folder.
//!
//! ```text
//! private/                       the daemon's and the keeper's locks, and the keeper's socket
//! cache/<boot>/<entry>/content   a launch file or an unpacked archive
//! apps/<application>/exits       how its containers ended
//! apps/<application>/shared/     what it publishes
//! apps/<application>/work-*/     one container's working folder
//! logs/<application>/<container>.stdout and .stderr
//! ```
//!
//! Only `<entry>`, `shared` and `work-*` belong to users. The daemon alone can change the folders above them.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use ryarn_proto::folders::PASSAGE;
use ryarn_proto::folders::create_passage;
use ryarn_proto::{ApplicationId, ContainerId};
use ryarn_storage::failed_to;

/// The mode of a folder that only its owner may use.
pub const PRIVATE: u32 = 0o700;
/// How the names of working folders start.
pub const WORK_PREFIX: &str = "work-";
/// The folder, in a working folder, that holds the launch's secrets.
pub const SECRETS: &str = ".secrets";

/// The paths under one absolute state folder.
#[derive(Clone)]
pub struct Layout {
    pub root: PathBuf,
}

impl Layout {
    /// Makes the state folder and its fixed parts, where they are missing.
    pub fn create(root: &Path) -> io::Result<Self> {
        let layout = Self { root: std::path::absolute(root)? };
        for folder in [layout.caches(), layout.applications()] {
            create_passage(&folder).map_err(failed_to("create", &folder))?;
        }
        ensure_folder(&layout.private(), PRIVATE)?;
        ensure_folder(&layout.all_logs(), PRIVATE)?;
        Ok(layout)
    }

    pub fn private(&self) -> PathBuf {
        self.root.join("private")
    }

    pub fn caches(&self) -> PathBuf {
        self.root.join("cache")
    }

    pub fn applications(&self) -> PathBuf {
        self.root.join("apps")
    }

    pub fn application(&self, id: ApplicationId) -> PathBuf {
        self.root.join(format!("apps/{id}"))
    }

    pub fn exits(&self, id: ApplicationId) -> PathBuf {
        self.application(id).join("exits")
    }

    pub fn shared(&self, id: ApplicationId) -> PathBuf {
        self.application(id).join("shared")
    }

    /// Short, because it is also `TMPDIR`, where programs put sockets, whose paths end at 107 bytes.
    pub fn work(&self, id: ContainerId) -> PathBuf {
        let name = format!("{WORK_PREFIX}{}-{}-{}", id.epoch(), id.attempt, id.sequence());
        self.application(id.application_id()).join(name)
    }

    /// Whether the application has left files to be served.
    pub fn has_published(&self, id: ApplicationId) -> bool {
        fs::read_dir(self.shared(id)).is_ok_and(|mut entries| entries.next().is_some())
    }

    pub fn all_logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn logs(&self, id: ApplicationId) -> PathBuf {
        self.root.join(format!("logs/{id}"))
    }

    pub fn log(&self, id: ContainerId, stream: &str) -> PathBuf {
        self.logs(id.application_id()).join(format!("{id}.{stream}"))
    }
}

/// Makes a folder with exactly `mode`, whatever the umask, unless it exists.
pub fn ensure_folder(path: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Ok(()) => set_mode(path, mode),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(failed_to("create", path)(error)),
    }
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode)).map_err(failed_to("set the mode of", path))
}

/// The names in one of the daemon's own folders. A missing folder has none.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(failed_to("list", folder)),
    }
}

/// Whether `name` can only stand for something directly in a folder.
pub fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}
