//! The `resourcemanager.toml` format, and the defaults of its optional keys.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ryarn_proto::config::ConfigError;
use serde::{Deserialize, Serialize};

use crate::cluster::Settings;
use crate::queues::Queues;

/// The ResourceManager's settings. `..Config::default()` leaves the optional ones unset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The `host:port` to listen at. Port 0 takes a free one.
    pub listen: String,
    /// The host name or address by which masters reach the ResourceManager.
    pub host: String,
    /// The user who may see and kill every application.
    pub owner: String,
    /// Holds the store and the uploads.
    pub state_dir: PathBuf,
    /// The cluster's certificate authority, in PEM.
    pub ca_certificate: PathBuf,
    /// The authority's key, in PEM, for the certificates of new nodes.
    pub ca_key: PathBuf,
    /// The ResourceManager's certificate, in PEM.
    pub certificate: PathBuf,
    /// The certificate's key, in PEM.
    pub private_key: PathBuf,
    /// The key that signs users' and masters' tokens, and from which the nodes' keys derive.
    pub root_key: PathBuf,
    /// How long a node may be silent before it is lost. It sends five heartbeats in that time. Default: `10s`.
    pub node_expiry: Option<String>,
    /// How many finished applications are remembered. Default: 1000.
    pub max_finished_applications: Option<usize>,
    /// How much each user's uploads may take. Default: `10g`.
    pub upload_quota: Option<String>,
    /// The `queues.toml` beside the configuration file, which need not exist.
    #[serde(skip)]
    pub queue_file: Option<PathBuf>,
}

impl Config {
    /// Reads a configuration file. Relative paths in it start from the file's folder.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut config: Self = ryarn_proto::config::load(path)?;
        let Self { state_dir, ca_certificate, ca_key, certificate, private_key, root_key, .. } = &mut config;
        for written in [state_dir, ca_certificate, ca_key, certificate, private_key, root_key] {
            *written = path.parent().unwrap_or(path).join(&written);
        }
        config.queue_file = Some(path.with_file_name("queues.toml"));
        Ok(config)
    }

    pub(crate) fn settings(&self, queues: Queues) -> anyhow::Result<Settings> {
        let written = self.node_expiry.as_deref().unwrap_or("10s");
        let node_expiry = humantime::parse_duration(written)
            .ok()
            .filter(|expiry| (Duration::from_millis(500)..=Duration::from_secs(86_400)).contains(expiry))
            .with_context(|| format!("`node_expiry` is {written:?}; give a duration from 500ms to 1day"))?;
        let max_finished_applications = self.max_finished_applications.unwrap_or(1000);
        ensure!(
            max_finished_applications > 0,
            "`max_finished_applications` is 0, so no client could learn how its job ended; give 1 or more"
        );
        ensure!(!self.owner.is_empty(), "`owner` is empty; give the name of the user who runs the cluster");
        ensure!(!self.host.is_empty(), "`host` is empty; give the name by which nodes reach this machine");
        Ok(Settings {
            owner: self.owner.clone(),
            node_expiry_millis: node_expiry.as_millis() as u64,
            max_finished_applications,
            queues,
        })
    }

    pub(crate) fn upload_quota(&self) -> anyhow::Result<u64> {
        ryarn_proto::parse_size(self.upload_quota.as_deref().unwrap_or("10g"))
            .map_err(|cause| anyhow!("`upload_quota`: {cause}"))
    }
}
