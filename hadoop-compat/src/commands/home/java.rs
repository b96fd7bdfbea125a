//! What a home needs so that Java clients find the cluster, and are let in.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ryarn_client::{Client, Cluster, commands};
use ryarn_hadoop_wire::Site;
use ryarn_hadoop_wire::credentials::Credentials;
use ryarn_proto::channel;
use ryarn_storage::{Storage, failed_to, read_configuration};

use super::{CONFIGURATION, make_parent};
use crate::container::SPARK_ADDRESS;
use crate::rpc::tokens;

/// Outside the configuration's folder, all of which Spark sends to its containers.
pub const TOKEN_FILE: &str = "etc/ryarn/hadoop.token";
/// Written for a cluster on loopback, and read by `env.sh`.
pub const LOOPBACK_FILE: &str = "etc/ryarn/loopback.sh";
pub const CLASSPATH_KEY: &str = "yarn.application.classpath";
/// Java's DIGEST-MD5 sends at most 4,096 bytes, with the identifier in base64 among them.
const MAX_IDENTIFIER_BYTES: usize = 2700;

pub const LOGGING: &str = "\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
";

pub fn loopback_script() -> String {
    format!(
        r#"# The cluster is on loopback, so Spark's own servers stay there too.
export {SPARK_ADDRESS}="${{{SPARK_ADDRESS}:-127.0.0.1}}"
# Its executors run on this machine, and need the same Python as their driver.
if [ -z "${{PYSPARK_PYTHON-}}" ] && command -v python3 >/dev/null; then
    export PYSPARK_PYTHON="$(python3 -I -c 'import sys; print(sys.executable)')"
fi
"#
    )
}

pub type Properties = Vec<(String, String)>;

/// A cluster that answers Hadoop's protocols.
pub struct Access {
    /// Of each ResourceManager. There is at least one.
    addresses: Vec<String>,
    token: String,
}

impl Access {
    /// The error says why Java clients cannot use the home.
    pub fn ask(cluster: Option<&Cluster>) -> Result<Self, String> {
        let cluster = cluster.ok_or("they need a cluster that runs, and none is configured")?;
        let asked = commands::block_on(async {
            let client = Client::open(&cluster.config_path)?;
            Ok(client.hadoop_address().await?.map(|list| Self {
                addresses: channel::addresses(&list).map(String::from).collect(),
                token: client.config().token.clone(),
            }))
        });
        asked
            .map_err(|cause| cause.to_string())?
            .ok_or("the ResourceManager's .toml file has no `hadoop_listen`".into())
    }

    pub fn is_on_loopback(&self) -> bool {
        self.addresses.iter().all(|it| it.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_loopback()))
    }

    /// The properties by which Java finds the leader.
    fn whereabouts(&self) -> Properties {
        let at = |suffix: &str, address: &str| {
            let host = address.rsplit_once(':').unwrap_or_default().0;
            [("hostname", host), ("address", address), ("scheduler.address", address)]
                .map(|(key, value)| (format!("yarn.resourcemanager.{key}{suffix}"), value.into()))
        };
        let has_standbys = self.addresses.len() > 1;
        let mut properties = Properties::from(at("", &self.addresses[0]));
        // Even if false, since an included site may have it.
        properties.push(("yarn.resourcemanager.ha.enabled".into(), has_standbys.to_string()));
        if has_standbys {
            let ids = Vec::from_iter((1..=self.addresses.len()).map(|number| format!("rm{number}")));
            properties.push(("yarn.resourcemanager.ha.rm-ids".into(), ids.join(",")));
            properties.extend(ids.iter().zip(&self.addresses).flat_map(|(id, it)| at(&format!(".{id}"), it)));
        }
        properties
    }

    pub fn yarn_site(&self) -> Properties {
        let properties = [
            // Masters show their pages only to this host, and send other browsers here, to be told so.
            ("yarn.web-proxy.address", &*self.addresses[0]),
            // An included site may have it.
            ("yarn.timeline-service.enabled", "false"),
            // By default, a restart of a daemon would hold its callers up for 30 s or 10 s.
            ("yarn.resourcemanager.connect.retry-interval.ms", "500"),
            ("yarn.client.nodemanager-connect.retry-interval-ms", "1000"),
        ];
        [self.whereabouts(), properties.map(|(key, value)| (key.into(), value.into())).into()].concat()
    }

    pub fn mapred_site(&self, default_fs: Option<&str>) -> Properties {
        let mut properties = vec![
            ("mapreduce.framework.name", "yarn".into()),
            // Each poll gives the master all that has happened, and costs the ResourceManager little.
            ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "100".into()),
            // A NodeManager that restarts serves the same files again.
            ("mapreduce.reduce.shuffle.fetch.retry.enabled", "true".into()),
        ];
        // Java would stage in this machine's /tmp, which other nodes do not see.
        let folder = default_fs.and_then(|url| url.strip_prefix("file://"));
        properties.extend(
            folder.map(|folder| ("yarn.app.mapreduce.am.staging-dir", format!("{folder}/tmp/staging"))),
        );
        properties.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    /// Writes the token, in place of any other, since the user may have a new one.
    pub fn grant(&self, home: &str) -> Result<()> {
        let configuration = Path::new(home).join(CONFIGURATION);
        let yarn_site = configuration.join("yarn-site.xml");
        let written = read_configuration(&yarn_site)?;
        for (key, value) in self.whereabouts() {
            ensure!(
                written.get(&key).is_some_and(|found| found.trim() == value),
                "{} does not give {value} as {key}; remove it and mapred-site.xml, and run this again",
                yarn_site.display(),
            );
        }
        let java_home = std::env::var("JAVA_HOME").unwrap_or_default();
        let site = Site { home: home.into(), java_home, hdfs: name_services(&configuration)? };
        // Java looks for the address as a number, unless it is told to go by name.
        let mut spellings = self.addresses.clone();
        for address in &self.addresses {
            let numbers = address.to_socket_addrs().with_context(|| format!("cannot look up {address}"))?;
            spellings.extend(numbers.map(|number| number.to_string()));
        }
        let service = spellings.join(",");
        let token = tokens::for_user(&self.token, site, service.clone())
            .context("the cluster's client.toml has no user's token")?;
        ensure!(
            token.identifier.len() <= MAX_IDENTIFIER_BYTES,
            "a token cannot hold so many NameNodes; list fewer in dfs.nameservices"
        );

        let path = Path::new(home).join(TOKEN_FILE);
        make_parent(&path)?;
        let credentials = Credentials { tokens: vec![(service.into(), token)], secrets: Vec::new() };
        let write = || {
            // It is made for its owner alone.
            let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            draft.write_all(&credentials.to_bytes())?;
            Ok(draft.persist(&path).map(drop)?)
        };
        Ok(write().map_err(failed_to("write", &path))?)
    }
}

/// Hadoop's form of a class path that was given in Java's. Its containers start in other folders.
pub fn classpath(written: &str) -> Result<String> {
    let mut entries = vec!["$HADOOP_CONF_DIR".to_owned()];
    for entry in written.split(':').filter(|entry| !entry.is_empty()) {
        let place = Path::new(entry.strip_suffix('*').unwrap_or(entry));
        place.metadata().map_err(failed_to("use, for --classpath,", place))?;
        let entry = super::absolute(entry.as_ref())?;
        ensure!(
            !entry.contains([',', '$', '"', '`', '\\']),
            "{entry:?} would not survive in Hadoop's launch script; move the jars"
        );
        entries.push(entry);
    }
    Ok(entries.join(","))
}

/// The settings by which a node finds the NameNodes of the site's name services.
fn name_services(configuration: &Path) -> Result<BTreeMap<String, String>> {
    let mut keys = read_configuration(&configuration.join("core-site.xml"))?;
    keys.extend(read_configuration(&configuration.join("hdfs-site.xml"))?);
    let prefixes = ["dfs.ha.namenodes.", "dfs.namenode.rpc-address.", "dfs.client.use.datanode.hostname"];
    let (site, mut found) = (Storage::from_environment(keys.clone()), BTreeMap::new());
    for key in keys.into_keys().filter(|key| prefixes.iter().any(|prefix| key.starts_with(prefix))) {
        found.extend(site.setting(&key)?.map(|value| (key, value)));
    }
    Ok(found)
}
