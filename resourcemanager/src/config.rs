//! The `resourcemanager.toml` format, and the defaults of its optional keys.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ryarn_proto::channel;
use ryarn_proto::config::{ConfigError, duration};
use ryarn_storage::Storage;
use serde::{Deserialize, Serialize};

use crate::cluster::Settings;
use crate::collected_logs::Collection;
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
    /// The authority's key, in PEM, which signs the daemons' certificates.
    pub ca_key: PathBuf,
    /// The key that signs users' and masters' tokens, and from which the nodes' keys derive.
    pub root_key: PathBuf,
    /// How long a node may be silent before it is lost. It sends five heartbeats in that time. Default: `10s`.
    pub node_expiry: Option<String>,
    /// How long a master may be frozen or cut off before it is replaced. Default: `60s`.
    pub master_expiry: Option<String>,
    /// How many finished applications are remembered. Default: 1000.
    pub max_finished_applications: Option<usize>,
    /// How much each user's uploads may take. Default: `10g`.
    pub upload_quota: Option<String>,
    /// How long a daemon's certificate is good. Default: `7days`.
    pub certificate_lifetime: Option<String>,
    /// A path or a storage URL to which containers' logs are copied from the nodes. Default: none are.
    pub collect_logs_to: Option<String>,
    /// How long collected logs are kept. Default: `30days`.
    pub log_retention: Option<String>,
    /// The `host:port` of the web pages and the REST API. Beyond loopback they use TLS. Default: any free
    /// port on loopback.
    pub web_listen: Option<String>,
    /// The address by which people reach the pages, such as a proxy's. Default: from `web_listen` and `host`.
    pub web_url: Option<String>,
    /// A certificate for the pages that browsers trust, with its chain, in PEM. Default: one from the cluster's
    /// authority.
    pub web_certificate: Option<PathBuf>,
    /// That certificate's key, in PEM.
    pub web_private_key: Option<PathBuf>,
    /// Where uploads and timelines are kept: a path, or a storage URL. Default: `state_dir`.
    pub file_area: Option<String>,
    /// The URLs of etcd's members. With them, the state is kept in etcd, and standbys can take over.
    pub etcd: Option<Vec<String>>,
    /// What this cluster's keys in etcd start with. Default: `/ryarn`.
    pub etcd_prefix: Option<String>,
    /// The authority that certified etcd, in PEM.
    pub etcd_ca_certificate: Option<PathBuf>,
    /// The certificate that etcd is shown, in PEM.
    pub etcd_certificate: Option<PathBuf>,
    /// That certificate's key, in PEM.
    pub etcd_private_key: Option<PathBuf>,
    /// With `etcd`: the `host:port` of every ResourceManager, joined by commas, for masters to find the leader.
    pub resourcemanagers: Option<String>,
    /// The `address:port` at which to answer Hadoop's protocols, which have no TLS. Default: nowhere.
    pub hadoop_listen: Option<SocketAddr>,
    /// With `etcd`: the `host:port` at which each ResourceManager answers Hadoop's protocols, joined by commas.
    pub hadoop_addresses: Option<String>,
    /// The `queues.toml` beside the configuration file, which need not exist.
    #[serde(skip)]
    pub queue_file: Option<PathBuf>,
}

impl Config {
    /// Reads a configuration file. Relative paths in it start from the file's folder.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut config: Self = ryarn_proto::config::load(path)?;
        let folder = path.parent().unwrap_or(path);
        let required =
            [&mut config.state_dir, &mut config.ca_certificate, &mut config.ca_key, &mut config.root_key];
        let optional = [
            &mut config.web_certificate,
            &mut config.web_private_key,
            &mut config.etcd_ca_certificate,
            &mut config.etcd_certificate,
            &mut config.etcd_private_key,
        ];
        for written in required.into_iter().chain(optional.into_iter().flatten()) {
            *written = folder.join(&written);
        }
        let urls = [&mut config.collect_logs_to, &mut config.file_area].into_iter().flatten();
        for written in urls.filter(|it| !it.is_empty() && !it.contains(":/")) {
            *written = folder.join(&written).to_string_lossy().into();
        }
        config.queue_file = Some(path.with_file_name("queues.toml"));
        Ok(config)
    }

    pub(crate) fn settings(&self, queues: Queues) -> anyhow::Result<Settings> {
        let node_expiry = duration_within("node_expiry", &self.node_expiry, "10s", ["500ms", "1day"])?;
        let master_expiry = duration_within("master_expiry", &self.master_expiry, "60s", ["3s", "1day"])?;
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
            master_expiry_millis: master_expiry.as_millis() as u64,
            max_finished_applications,
            queues,
        })
    }

    pub(crate) fn certificate_lifetime(&self) -> anyhow::Result<Duration> {
        duration_within("certificate_lifetime", &self.certificate_lifetime, "7days", ["3s", "3650days"])
    }

    pub(crate) fn log_retention(&self) -> anyhow::Result<Duration> {
        duration("log_retention", self.log_retention.as_deref().unwrap_or("30days"))
            .map_err(anyhow::Error::msg)
    }

    pub(crate) fn collection(&self) -> anyhow::Result<Option<Collection>> {
        let retention = self.log_retention()?;
        let Some(url) = &self.collect_logs_to else { return Ok(None) };
        // The least buffers: logs are in no hurry.
        let storage = Storage::from_environment([("", ""); 0]).within_memory(0);
        Ok(Some(Collection::new(storage.locate(url).context("`collect_logs_to`")?, retention)))
    }

    /// Ends with a slash, so that one cluster's is never the start of another's.
    pub(crate) fn etcd_prefix(&self) -> String {
        format!("{}/", self.etcd_prefix.as_deref().unwrap_or("/ryarn").trim_end_matches('/'))
    }

    /// The addresses that masters are given, if they are more than this ResourceManager's own.
    pub(crate) fn all_addresses(&self) -> anyhow::Result<Option<&str>> {
        let list = self.resourcemanagers.as_deref();
        ensure!(
            list.is_some() == self.etcd.is_some(),
            "`etcd` and `resourcemanagers` go together: one lists etcd's URLs, and the other every ResourceManager, \
         as in \"rm-1:8130,rm-2:8130\""
        );
        list.into_iter().try_for_each(|list| check_addresses("resourcemanagers", list))?;
        Ok(list)
    }

    /// Where Hadoop's clients are to look for the leader. Empty if their protocols are not answered.
    pub(crate) fn hadoop_addresses(&self) -> anyhow::Result<String> {
        if let Some(list) = &self.hadoop_addresses {
            ensure!(
                self.hadoop_listen.is_some() && self.etcd.is_some(),
                "`hadoop_addresses` is for a cluster with standbys; set `etcd` and `hadoop_listen` too, or remove it"
            );
            return check_addresses("hadoop_addresses", list).map(|()| list.clone());
        }
        let Some(listen) = self.hadoop_listen else { return Ok(String::new()) };
        if self.etcd.is_some() {
            tracing::warn!(
                "without `hadoop_addresses`, Spark and Java applications do not follow a failover"
            );
        }
        Ok(match listen.ip().is_unspecified() {
            true => channel::host_port(&self.host, listen.port().into()),
            false => listen.to_string(),
        })
    }

    pub(crate) fn upload_quota(&self) -> anyhow::Result<u64> {
        ryarn_proto::parse_size(self.upload_quota.as_deref().unwrap_or("10g"))
            .map_err(|cause| anyhow!("`upload_quota`: {cause}"))
    }
}

/// Reads a key that holds a duration from `least` to `most`.
fn duration_within(
    key: &str,
    written: &Option<String>,
    default: &str,
    [least, most]: [&str; 2],
) -> anyhow::Result<Duration> {
    let written = written.as_deref().unwrap_or(default);
    let range = humantime::parse_duration(least)?..=humantime::parse_duration(most)?;
    let duration = humantime::parse_duration(written).ok().filter(|duration| range.contains(duration));
    duration.with_context(|| format!("`{key}` is {written:?}; give a duration from {least} to {most}"))
}

/// Reads the file that a key names.
pub(crate) fn read_file(key: &str, path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read `{key}`, {}", path.display()))
}

/// Checks a key that lists daemons.
fn check_addresses(key: &str, list: &str) -> anyhow::Result<()> {
    let has_port = |it: &str| {
        it.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    let bad = channel::addresses(list).find(|it| !has_port(it));
    bad.map_or(Ok(()), |bad| Err(anyhow!("`{key}` has {bad:?}; write HOST:PORT, with commas between")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use ryarn_proto::config::ClientConfig;

    use super::*;
    use crate::reference::{check, keys_in_refusal};

    #[test]
    fn the_reference_has_the_real_keys_types_and_defaults() {
        check("resourcemanager.toml", |it: Config| {
            let core = it.settings(Queues::default()).unwrap();
            let times = (
                core.node_expiry_millis,
                core.master_expiry_millis,
                it.certificate_lifetime().unwrap(),
                it.log_retention().unwrap(),
            );
            format!(
                "{:?}",
                (times, core.max_finished_applications, it.upload_quota().unwrap(), it.etcd_prefix())
            )
        });
        check("client.toml", |it: ClientConfig| it.to_toml());
    }

    #[test]
    fn hadoops_clients_are_given_a_list_only_if_it_is_sound_and_there_are_standbys() {
        let given = |list: &str, etcd| {
            let (hadoop_listen, hadoop_addresses) = ("127.0.0.1:1".parse().ok(), Some(list.into()));
            Config { hadoop_listen, hadoop_addresses, etcd, ..Config::default() }.hadoop_addresses().ok()
        };
        let answers = [given("a:1,b:2", Some(vec![])), given("a:1,b", Some(vec![])), given("a:1,b:2", None)];
        assert_eq!(answers, [Some("a:1,b:2".into()), None, None]);
    }

    #[test]
    fn the_page_on_queues_has_the_real_keys() {
        let rows = include_str!("../../docs/queues.md").lines().filter_map(|line| line.strip_prefix("| `"));
        let names = rows.filter_map(|row| row.split('`').next()).filter(|name| !name.starts_with("ryarn "));
        let refusals = ["zzzz = 1", "[[queue]]\nzzzz = 1"].map(|text| Queues::parse(text).unwrap_err());
        let real = BTreeSet::from_iter(refusals.iter().flat_map(|refusal| keys_in_refusal(refusal)));
        assert_eq!(BTreeSet::from_iter(names.chain(["name", "queue"])), real);
    }
}
