//! The format of a node's file, and the defaults of its optional keys.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use ryarn_proto::config::ConfigError;
use ryarn_proto::{Resources, format_mib, parse_size};
use serde::{Deserialize, Serialize};

use crate::layout::{Disk, Layout};
use crate::{gpus, machine};

const MAX_GPUS: u64 = 1024;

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
    /// Holds the cache and the logs. Every user's account must be able to reach it.
    pub state_dir: PathBuf,
    /// A folder on each disk, for the containers' working folders and the files that they publish. Default:
    /// `state_dir`.
    pub scratch_dirs: Option<Vec<PathBuf>>,
    /// The cluster's certificate authority, in PEM.
    pub ca_certificate: PathBuf,
    /// The key that signs and checks this node's tokens.
    pub node_key: PathBuf,
    /// Memory for containers, such as `8g`. Default: 80% of the machine's, or of the daemon's cgroup limit.
    pub memory: Option<String>,
    /// Cores for containers. Default: all that the daemon may use.
    pub vcores: Option<f64>,
    /// Memory kept for other daemons: containers get at most the rest of the machine's.
    pub reserved_memory: Option<String>,
    /// Cores kept for other daemons: containers get at most the rest.
    pub reserved_vcores: Option<f64>,
    /// The GPUs for containers, offered as the resource `gpu`. Default: none.
    pub gpus: Option<Devices>,
    /// A cgroup v2 folder for the node to arrange. Default: the daemon's own, if that is delegated to it.
    pub cgroup: Option<PathBuf>,
    /// With a cgroup: how many processes and threads one container may have. Default: 4096.
    pub max_processes: Option<u32>,
    /// What asks may require of a node. Default: none.
    pub labels: Option<Vec<String>>,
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
    /// The `address:port` at which to answer Hadoop's protocols, which have no TLS. Default: nowhere.
    pub hadoop_listen: Option<SocketAddr>,
    /// How much the node has of other resources, by name. Default: none.
    pub resources: Option<BTreeMap<String, u64>>,
}

/// A node's GPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`gpus` takes a count, or a list of devices such as [0, 1] or [\"GPU-8932f937\"]"
)]
pub enum Devices {
    /// The devices from 0 up to this.
    Count(u64),
    /// These devices.
    Listed(Vec<Device>),
}

/// A GPU, as `CUDA_VISIBLE_DEVICES` names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Device {
    /// Its index.
    Index(u32),
    /// Its UUID, or its index as text.
    Name(String),
}

impl Config {
    /// Reads a configuration file. Relative paths in it start from the file's folder.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut config: Self = ryarn_proto::config::load(path)?;
        let Self { state_dir, ca_certificate, node_key, scratch_dirs, .. } = &mut config;
        let single = [state_dir, ca_certificate, node_key];
        for written in single.into_iter().chain(scratch_dirs.iter_mut().flatten()) {
            *written = path.parent().unwrap_or(path).join(&written);
        }
        Ok(config)
    }

    pub(crate) fn capacity(&self) -> anyhow::Result<Resources> {
        let mut named = self.resources.clone().unwrap_or_default();
        for name in named.keys() {
            check_name("resources", name)?;
            ensure!(
                !["memory", "vcores"].contains(&name.as_str()),
                "`{name}` stands under `[resources]`; move it above that line"
            );
        }
        named.insert(gpus::RESOURCE.into(), self.gpus()?.len() as u64);
        named.retain(|_, amount| *amount > 0);
        Ok(Resources { memory_mib: self.memory_bytes()? >> 20, cpu_millis: self.cpu_millis()?, named })
    }

    fn memory_bytes(&self) -> anyhow::Result<u64> {
        let unknown = "cannot tell this machine's memory; set `memory`, and no `reserved_memory`";
        let offered = self.memory.as_ref().map(|written| size("memory", written)).transpose()?;
        ensure!(
            offered.is_none_or(|bytes| bytes >= 1 << 20),
            "`memory` is under 1 MiB; give it a unit, as in \"8g\""
        );
        let Some(written) = &self.reserved_memory else {
            return offered.or_else(machine::default_memory_bytes).context(unknown);
        };
        let (all, reserved) = (machine::memory_bytes().context(unknown)?, size("reserved_memory", written)?);
        ensure!(
            !(1..1 << 20).contains(&reserved),
            "`reserved_memory` is under 1 MiB; give it a unit, as in \"2g\""
        );
        let rest = all.saturating_sub(reserved);
        ensure!(
            rest >= 1 << 20,
            "`reserved_memory` leaves none of this machine's {}; lower it",
            format_mib(all >> 20)
        );
        Ok(offered.unwrap_or(rest).min(rest))
    }

    fn cpu_millis(&self) -> anyhow::Result<u64> {
        let vcores = self.vcores.unwrap_or_else(|| machine::cores() as f64);
        ensure!(vcores.is_finite() && vcores >= 0.001, "`vcores` is {vcores}; give a positive number");
        Ok(millis(vcores).min(self.unreserved_cpu_millis()?.unwrap_or(u64::MAX)))
    }

    /// What `reserved_vcores` leaves of the machine, if it is set.
    pub(crate) fn unreserved_cpu_millis(&self) -> anyhow::Result<Option<u64>> {
        let Some(reserved) = self.reserved_vcores else { return Ok(None) };
        let all = machine::cores() as f64;
        ensure!(
            reserved >= 0.0 && all - reserved >= 0.01,
            "`reserved_vcores` is {reserved}; give a number from 0 to under this machine's {all} cores"
        );
        Ok(Some(millis(all - reserved)))
    }

    pub(crate) fn gpus(&self) -> anyhow::Result<Vec<String>> {
        let counted = self.resources.as_ref().and_then(|named| named.get(gpus::RESOURCE));
        let name = |device: &Device| match device {
            Device::Index(index) => index.to_string(),
            Device::Name(name) => name.clone(),
        };
        let devices: Vec<String> = match (&self.gpus, counted) {
            (None, None) => Vec::new(),
            (Some(_), Some(_)) => bail!("both `gpus` and `resources.gpu` are set; keep only `gpus`"),
            (Some(Devices::Listed(devices)), None) => devices.iter().map(name).collect(),
            (Some(Devices::Count(count)), None) | (None, Some(count)) => {
                ensure!(*count <= MAX_GPUS, "`gpus` is {count}; a node may have at most {MAX_GPUS}");
                (0..*count).map(|index| index.to_string()).collect()
            }
        };
        let mut seen = BTreeSet::new();
        for device in &devices {
            check_name("gpus", device)?;
            ensure!(seen.insert(device), "`gpus` names {device:?} twice; list each device once");
        }
        Ok(devices)
    }

    pub(crate) fn labels(&self) -> anyhow::Result<Vec<String>> {
        let labels = BTreeSet::from_iter(self.labels.iter().flatten().cloned());
        labels.into_iter().map(|label| check_name("labels", &label).map(|()| label)).collect()
    }

    pub(crate) fn disks(&self, layout: &Layout) -> anyhow::Result<Vec<Disk>> {
        let Some(folders) = &self.scratch_dirs else { return Ok(vec![layout.disk()]) };
        ensure!(
            !folders.is_empty(),
            "`scratch_dirs` is empty; name a folder on each disk, or remove the key"
        );
        let mut disks: Vec<Disk> = Vec::new();
        for folder in folders {
            let root = std::path::absolute(folder)?;
            ensure!(
                !root.to_string_lossy().contains([':', ',']),
                "`scratch_dirs`: {root:?} has a colon or a comma; list each folder by itself, by a path with neither"
            );
            ensure!(
                disks.iter().all(|disk| disk.root != root),
                "`scratch_dirs` names {root:?} twice; list it once"
            );
            disks.push(Disk { root });
        }
        Ok(disks)
    }

    pub(crate) fn max_processes(&self) -> anyhow::Result<u32> {
        // The most that the kernel takes.
        const MOST: u32 = 1 << 22;
        let count = self.max_processes.unwrap_or(4096);
        ensure!((1..=MOST).contains(&count), "`max_processes` is {count}; give a number from 1 to {MOST}");
        Ok(count)
    }

    pub(crate) fn serves_other_users(&self) -> bool {
        self.serve_other_users.unwrap_or(false)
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

fn millis(cores: f64) -> u64 {
    (cores * 1000.0).round() as u64
}

fn check_name(key: &str, name: &str) -> anyhow::Result<()> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
    ensure!(
        !name.is_empty() && name.chars().all(is_plain),
        "`{key}`: {name:?} is not a name; give each its own entry, of letters, digits and - _ . /"
    );
    Ok(())
}

fn size(key: &str, written: &str) -> anyhow::Result<u64> {
    parse_size(written).map_err(|cause| anyhow!("`{key}`: {cause}"))
}

fn duration(key: &str, written: &str) -> anyhow::Result<Duration> {
    ryarn_proto::config::duration(key, written).map_err(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_has_the_real_keys_types_and_defaults() {
        crate::reference::check("node.toml", |it: Config| {
            let times = (it.log_retention().unwrap(), it.restart_grace().unwrap());
            let amounts = (it.max_processes().unwrap(), it.cache_bytes().unwrap());
            format!("{:?}", (times, amounts, it.rack(), it.serves_other_users()))
        });
    }

    #[test]
    fn relative_paths_start_from_the_file() {
        let config = load_with("memory = '2g'\nvcores = 3").unwrap();
        assert_eq!(config.state_dir, std::env::temp_dir().join("state"));
        assert_eq!(config.ca_certificate, Path::new("/ca"));
        assert_eq!(config.capacity().unwrap(), Resources::new(2048, 3000));
    }

    fn load_with(settings: &str) -> anyhow::Result<Config> {
        let file = tempfile::NamedTempFile::new()?;
        let required = "name = 'n'\nlisten = 'h:0'\nhost = 'h'\nresourcemanager = 'h:1'\nstate_dir = 'state'\n\
            ca_certificate = '/ca'\nnode_key = 'k'\n";
        std::fs::write(&file, format!("{required}{settings}"))?;
        let config = Config::load(file.path())?;
        config.capacity().and(config.labels()).map(|_| config)
    }

    #[test]
    fn gpus_are_counted_or_listed() {
        for settings in ["gpus = 2", "gpus = [0, '1']", "resources.gpu = 2"] {
            let config = load_with(&format!("{settings}\nresources.fpga = 3\nresources.none = 0")).unwrap();
            assert_eq!(config.gpus().unwrap(), ["0", "1"]);
            assert_eq!(config.capacity().unwrap().named, [("fpga".into(), 3), ("gpu".into(), 2)].into());
        }
    }

    #[test]
    fn containers_get_at_most_what_is_not_reserved() {
        let rest = Resources::new(
            (machine::memory_bytes().unwrap() >> 20) - 64,
            machine::cores() as u64 * 1000 - 500,
        );
        for (offer, expected) in [
            ("", rest.clone()),
            ("memory = '900t'\nvcores = 9000", rest),
            ("memory = '1m'\nvcores = 0.1", Resources::new(1, 100)),
        ] {
            let config = load_with(&format!("reserved_memory = '64m'\nreserved_vcores = 0.5\n{offer}"));
            assert_eq!(config.unwrap().capacity().unwrap(), expected);
        }
    }

    #[test]
    fn what_a_node_cannot_offer_is_refused_by_its_key() {
        for settings in [
            "gpus = '0,1'",
            "gpus = ['0,1']",
            "gpus = [0, '0']",
            "gpus = -1",
            "gpus = 99999999999",
            "gpus = 1\nresources.gpu = 1",
            "labels = ['a b']",
            "labels = ['']",
            "resources.memory = 1",
            "reserved_memory = '900t'",
            "reserved_memory = '2048'",
            "reserved_vcores = 9000",
            "reserved_vcores = nan",
        ] {
            let refusal = format!("{:#}", load_with(settings).unwrap_err());
            assert!(refusal.contains(settings.split([' ', '.']).next().unwrap()), "{refusal}");
        }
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
