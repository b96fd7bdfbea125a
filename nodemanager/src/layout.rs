//! Where everything lies in the state folder.
//!
//! ```text
//! private/                       the daemon's and the keeper's locks, and the keeper's socket
//! cache/<boot>/<entry>/content   a launch file or an unpacked archive
//! apps/<application>/exits       how its containers ended
//! apps/<application>/note        what an adapter keeps for it
//! logs/<application>/<container>.stdout and .stderr
//! ```
//!
//! And on each scratch disk:
//!
//! ```text
//! apps/<application>/shared/     what it publishes
//! apps/<application>/work-*/     a container's working folder
//! ```
//!
//! Only `<entry>`, `shared` and `work-*` belong to users. The daemon alone can change the folders above them.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
pub use ryarn_proto::folders::PASSAGE;
use ryarn_proto::folders::create_passage;
use ryarn_proto::{ApplicationId, ContainerId};
use ryarn_storage::failed_to;

/// The mode of a folder that only its owner may use.
pub const PRIVATE: u32 = 0o700;
/// In a folder with this bit, only an entry's owner may rename or remove it.
pub const STICKY: u32 = 0o1000;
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
            claim(&layout.root, &folder)?;
        }
        for folder in [layout.private(), layout.all_logs()] {
            ensure_folder(&folder, PRIVATE)?;
            claim(&layout.root, &folder)?;
            set_mode(&folder, PRIVATE)?;
        }
        Ok(layout)
    }

    pub fn private(&self) -> PathBuf {
        self.root.join("private")
    }

    pub fn caches(&self) -> PathBuf {
        self.root.join("cache")
    }

    pub fn applications(&self) -> PathBuf {
        self.disk().applications()
    }

    pub fn application(&self, id: ApplicationId) -> PathBuf {
        self.disk().application(id)
    }

    pub fn exits(&self, id: ApplicationId) -> PathBuf {
        self.application(id).join("exits")
    }

    pub fn note(&self, id: ApplicationId) -> PathBuf {
        self.application(id).join("note")
    }

    /// The state folder as a scratch disk, which it is unless others are named.
    pub fn disk(&self) -> Disk {
        Disk { root: self.root.clone() }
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

/// The paths under one absolute scratch folder.
#[derive(Clone)]
pub struct Disk {
    pub root: PathBuf,
}

impl Disk {
    pub fn applications(&self) -> PathBuf {
        self.root.join("apps")
    }

    pub fn application(&self, id: ApplicationId) -> PathBuf {
        self.root.join(format!("apps/{id}"))
    }

    pub fn shared(&self, id: ApplicationId) -> PathBuf {
        self.application(id).join("shared")
    }

    /// Named after its first container. Short, because it is also `TMPDIR`, where programs put sockets, whose
    /// paths end at 107 bytes.
    pub fn work(&self, id: ContainerId) -> PathBuf {
        let name = format!("{WORK_PREFIX}{}-{}-{}", id.epoch(), id.attempt, id.sequence());
        self.application(id.application_id()).join(name)
    }
}

/// Makes a folder of the daemon's directly in `root`, unless it exists. A daemon that is root refuses one
/// that a user made or could replace, since it would go wherever the user's links lead.
pub fn claim(root: &Path, folder: &Path) -> io::Result<()> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    let check = |path: &Path, found: fs::Metadata| {
        let is_open = found.mode() & WRITABLE_BY_OTHERS != 0 && !(path == root && found.mode() & STICKY != 0);
        if Uid::effective().is_root() && (found.uid() != 0 || is_open) {
            let path = path.display();
            return Err(io::Error::other(format!(
                "accounts other than root can change {path}; name a new folder, or check this one and run \
                 `chown root {path}` and `chmod go-w {path}`"
            )));
        }
        Ok(())
    };
    create_passage(root).map_err(failed_to("create", root))?;
    check(root, root.metadata()?)?;
    create_passage(folder).map_err(failed_to("create", folder))?;
    // The first look is for who made it, if it is a link.
    let entry = folder.symlink_metadata()?;
    check(folder, if entry.uid() == 0 { folder.metadata()? } else { entry })
}

/// Whether a folder exists, and is not empty.
pub fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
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
