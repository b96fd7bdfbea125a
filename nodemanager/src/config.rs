//! The `node-N.toml` format, and the defaults of its optional keys.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ryarn_proto::config::ConfigError;
use ryarn_proto::{Resources, parse_size};
use serde::{Deserialize, Serialize};

use crate::machine;

/// One NodeManager's settings. `..Config::default()` leaves the optional ones unset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The node's name, unique in the cluster. Its certificate and key are issued to this name.
    pub name: String,
    /// The `host:port` to listen at. Port 0 takes a free one.
    pub listen: String,
    /// The host name or address by which others reach this node.
    pub host: String,
    /// The ResourceManager's `host:port`.
    pub resourcemanager: String,
    /// Holds the cache, the containers' folders and the logs. Every user's account must be able to reach it.
    pub state_dir: PathBuf,
    /// The cluster's certificate authority, in PEM.
    pub ca_certificate: PathBuf,
    /// This node's certificate, in PEM.
    pub certificate: PathBuf,
    /// The certificate's key, in PEM.
    pub private_key: PathBuf,
    /// The key that signs and checks this node's tokens.
    pub node_key: PathBuf,
    /// Memory for containers, such as `8g`. Default: 80% of the machine's, or of the daemon's cgroup limit.
    pub memory: Option<String>,
    /// Cores for containers. Default: all that the daemon may use.
    pub vcores: Option<f64>,
    /// Default: `/default-rack`.
    pub rack: Option<String>,
    /// How much the cache of launch files keeps, beyond what running containers use. Default: `10g`.
    pub cache_size: Option<String>,
    /// How long logs are kept after their application ends. Default: `7days`.
    pub log_retention: Option<String>,
    /// How long containers go on without their NodeManager, waiting for the next to adopt them. After a clean
    /// stop the ResourceManager waits as long. With `0s` they end when it does. Default: `10min`.
    pub restart_grace: Option<String>,
    /// Lets a daemon that is not root serve users other than the cluster's owner. All then share its
    /// account, and can read each other's files and the node's keys. Default: `false`.
    pub serve_other_users: Option<bool>,
}

impl Config {
    /// Reads a configuration file. Relative paths in it start from the file's folder.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut config: Self = ryarn_proto::config::load(path)?;
        let Self { state_dir, ca_certificate, certificate, private_key, node_key, .. } = &mut config;
        for written in [state_dir, ca_certificate, certificate, private_key, node_key] {
            *written = path.parent().unwrap_or(path).join(&written);
        }
        Ok(config)
    }

    pub(crate) fn capacity(&self) -> anyhow::Result<Resources> {
        let memory = match &self.memory {
            Some(written) => size("memory", written)?,
            None => {
                machine::default_memory_bytes().context("cannot tell this machine's memory; set `memory`")?
            }
        };
        let vcores = self.vcores.unwrap_or_else(|| machine::cores() as f64);
        ensure!(memory >= 1 << 20, "`memory` is under 1 MiB; give it a unit, as in \"8g\"");
        ensure!(vcores.is_finite() && vcores >= 0.001, "`vcores` is {vcores}; give a positive number");
        Ok(Resources::new(memory >> 20, (vcores * 1000.0).round() as u64))
    }

    pub(crate) fn rack(&self) -> &str {
        self.rack.as_deref().unwrap_or("/default-rack")
    }

    pub(crate) fn cache_bytes(&self) -> anyhow::Result<u64> {
        size("cache_size", self.cache_size.as_deref().unwrap_or("10g"))
    }

    pub(crate) fn log_retention(&self) -> anyhow::Result<Duration> {
        duration("log_retention", self.log_retention.as_deref().unwrap_or("7days"))
    }

    pub(crate) fn restart_grace(&self) -> anyhow::Result<Duration> {
        duration("restart_grace", self.restart_grace.as_deref().unwrap_or("10min"))
    }
}

fn size(key: &str, written: &str) -> anyhow::Result<u64> {
    parse_size(written).map_err(|cause| anyhow!("`{key}`: {cause}"))
}

fn duration(key: &str, written: &str) -> anyhow::Result<Duration> {
    humantime::parse_duration(written)
        .map_err(|_| anyhow!("`{key}`: {written:?} is not a duration; write one like 90s, 10min or 7days"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_paths_start_from_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node-1.toml");
        let text = "name = 'n'\nlisten = 'h:0'\nhost = 'h'\nresourcemanager = 'h:1'\nstate_dir = 'state'\n\
            ca_certificate = '/ca'\ncertificate = 'c'\nprivate_key = 'p'\nnode_key = 'k'\n\
            memory = '2g'\nvcores = 3";
        std::fs::write(&path, text).unwrap();
        let config = Config::load(&path).unwrap();
        assert_eq!(config.state_dir, folder.path().join("state"));
        assert_eq!(config.ca_certificate, Path::new("/ca"));
        assert_eq!(config.capacity().unwrap(), Resources::new(2048, 3000));
    }

    #[test]
    fn a_bad_value_is_refused_by_its_key() {
        let refusal = |config: Config| config.capacity().unwrap_err().to_string();
        assert!(refusal(Config { memory: Some("8192".into()), ..Config::default() }).contains("`memory`"));
        assert!(refusal(Config { vcores: Some(f64::NAN), ..Config::default() }).contains("`vcores`"));
        let config = Config { restart_grace: Some("soon".into()), ..Config::default() };
        assert!(config.restart_grace().unwrap_err().to_string().contains("`restart_grace`"));
    }
}
