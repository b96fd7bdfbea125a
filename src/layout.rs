//! The files in a cluster's folder, and the configurations that point to them.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd::{User, geteuid};

pub const CLIENT_FILE: &str = "client.toml";
pub const RESOURCEMANAGER_FILE: &str = "resourcemanager.toml";
/// What `ryarn join` writes.
pub const NODE_FILE: &str = "node.toml";
/// Where the systemd services find their files, and keep their state.
pub const SYSTEM_FOLDER: &str = "/etc/ryarn";
pub const SYSTEM_STATE: &str = "/var/lib/ryarn";
pub const KEYS_FOLDER: &str = "keys";
/// Node N is called `node-N`, and its file `node-N.toml`.
pub const NODE_PREFIX: &str = "node-";
pub const LOOPBACK: &str = "127.0.0.1";

/// Who may read a new file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner = 0o600,
    Anyone = 0o644,
}

/// Writes a file that must not exist yet.
pub fn create(path: &Path, text: &str, readers: Readers) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(readers as u32).open(path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// The name of the user who runs this process, or the user's number if it has none.
fn current_user() -> String {
    User::from_uid(geteuid()).ok().flatten().map_or_else(|| geteuid().to_string(), |user| user.name)
}

fn key_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(KEYS_FOLDER).join(name)
}

/// A ResourceManager whose files are in `folder`.
pub fn resourcemanager(folder: &Path, listen: String, host: &str) -> ryarn_resourcemanager::Config {
    ryarn_resourcemanager::Config {
        listen,
        host: host.into(),
        owner: current_user(),
        state_dir: folder.join("state/resourcemanager"),
        ca_certificate: key_file(folder, "ca.crt"),
        ca_key: key_file(folder, "ca.key"),
        root_key: key_file(folder, "root.secret"),
        ..Default::default()
    }
}

/// A node whose files are in `folder`. The caller adds the ResourceManager's address.
pub fn node(folder: &Path, name: &str, listen: String, host: &str) -> ryarn_nodemanager::Config {
    ryarn_nodemanager::Config {
        listen,
        host: host.into(),
        state_dir: folder.join("state").join(name),
        ca_certificate: key_file(folder, "ca.crt"),
        node_key: key_file(folder, &format!("{name}.secret")),
        name: name.into(),
        ..Default::default()
    }
}

pub fn is_node_file(name: &str) -> bool {
    name.starts_with(NODE_PREFIX) && name.ends_with(".toml")
}
