//! Finding the cluster that a client command is to use.

use std::path::{Path, PathBuf};

use ryarn_client::{Cluster, Error};

use crate::layout::CLIENT_FILE;

/// A variable that holds a path. An empty one counts as unset.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// One of the user's base folders: the one in `variable`, or else `usual` in the home folder.
pub fn user_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    path_variable(variable).or_else(|| Some(path_variable("HOME")?.join(usual)))
}

/// The first cluster that is configured. Its file is not read here: one that turns out to be missing,
/// broken or out of reach must be an error, never a reason to run the job somewhere else.
pub fn find(option: Option<&Path>) -> Option<Cluster> {
    let present = |folder: PathBuf| {
        Some(folder.join("ryarn").join(CLIENT_FILE)).filter(|path| path.symlink_metadata().is_ok())
    };
    let (config_path, why) = (option.map(|path| (path.into(), "named by --config")))
        .or_else(|| Some((path_variable("RYARN_CONFIG")?, "named by RYARN_CONFIG")))
        .or_else(|| Some((present(path_variable("HADOOP_HOME")?.join("etc"))?, "remembered by HADOOP_HOME")))
        .or_else(|| Some((present(user_folder("XDG_CONFIG_HOME", ".config")?)?, "your default")))
        .or_else(|| Some((present("/etc".into())?, "this machine's default")))?;
    let description = format!("the cluster of {} ({why})", config_path.display());
    Some(Cluster { config_path, description, embedded: false })
}

/// As [`find`], for commands that make no sense on a cluster that was started just for them.
pub fn require(option: Option<&Path>) -> Result<Cluster, Error> {
    find(option).ok_or_else(|| {
        Error::Refused(
            "no cluster is configured; name its client.toml with --config or RYARN_CONFIG, or make one with \
             `ryarn init DIR` and `ryarn up DIR`"
                .into(),
        )
    })
}
