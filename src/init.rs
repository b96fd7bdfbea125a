//! `ryarn init`: the keys and configuration files of a new cluster.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use ryarn_client::note;
use ryarn_proto::channel::host_port;

use crate::addresses::{FIRST_PORT, WEB_PORT, free_ports, listen_address, on_loopback, parse_host};
use crate::keys::Keys;
use crate::layout::{
    self, CLIENT_FILE, KEYS_FOLDER, LOOPBACK, NODE_PREFIX, RESOURCEMANAGER_FILE, Readers, SYSTEM_FOLDER,
    SYSTEM_STATE,
};

const LEAST_NODE_MEMORY_MIB: u64 = 2048;

#[derive(clap::Args)]
pub struct Options {
    /// The folder for them and for all state [default: /etc/ryarn and /var/lib/ryarn, for the systemd services]
    #[arg(required_unless_present = "host")]
    dir: Option<PathBuf>,
    /// How many nodes to write files for [default: 1, or with --host none, since machines join]
    #[arg(long, value_name = "N", requires = "dir", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    nodes: Option<u16>,
    /// The name or address by which other machines reach the ResourceManager [default: this machine only]
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    host: Option<String>,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let (dir, host) = (options.dir.as_deref().unwrap_or(SYSTEM_FOLDER.as_ref()), &options.host);
    let nodes = options.nodes.unwrap_or(host.is_none().into());
    refuse_to_overwrite(dir)?;
    let (listen_host, ports) = match host {
        None => (LOOPBACK, free_ports(2 * usize::from(nodes) + 3)?),
        Some(host) => (listen_address(host), (FIRST_PORT..=FIRST_PORT + nodes).collect()),
    };
    let share = host.is_none().then(|| share_of_this_machine(nodes)).transpose()?;
    let reached_at = host.as_deref().unwrap_or(LOOPBACK);
    let listen = |number: u16| host_port(listen_host, ports[usize::from(number)].into());
    // With `--host` there are no ports to spare: Hadoop's protocols have no TLS, so the admin must ask for them.
    let hadoop_listen = |number: u16| ports.get(usize::from(nodes + 1 + number)).copied().map(on_loopback);
    let address = host_port(reached_at, ports[0].into());

    // Paths are relative to each file, so that the folder can be moved or copied.
    let here = Path::new("");
    let mut resourcemanager = layout::resourcemanager(here, listen(0), reached_at);
    if options.dir.is_none() {
        resourcemanager.state_dir = Path::new(SYSTEM_STATE).join("resourcemanager");
    }
    let web_port = ports.last().filter(|_| host.is_none()).unwrap_or(&WEB_PORT);
    resourcemanager.web_listen = Some(format!("{LOOPBACK}:{web_port}"));
    resourcemanager.hadoop_listen = hadoop_listen(0);
    let keys = Keys::create(dir, &resourcemanager)?;
    layout::create(&dir.join(RESOURCEMANAGER_FILE), &toml::to_string(&resourcemanager)?, Readers::Anyone)?;
    for number in 1..=nodes {
        let mut node = layout::node(here, &format!("{NODE_PREFIX}{number}"), listen(number), reached_at);
        node.resourcemanager = address.clone();
        node.hadoop_listen = hadoop_listen(number);
        (node.memory, node.vcores) = share.clone().unzip();
        keys.add_node(&node)?;
        layout::create(&dir.join(format!("{}.toml", node.name)), &toml::to_string(&node)?, Readers::Anyone)?;
    }
    keys.add_client(&resourcemanager.owner, &address)?;

    let (shown, client) = (dir.display(), std::path::absolute(dir.join(CLIENT_FILE))?);
    note(&format!("Wrote a cluster of {nodes} node(s), owned by {}, to {shown}.", resourcemanager.owner));
    let start = match (&options.dir, host) {
        (None, _) => "systemctl enable --now ryarn-resourcemanager".into(),
        (Some(_), None) => format!("ryarn up {shown}"),
        (Some(_), Some(_)) => {
            format!("ryarn resourcemanager --config {}", dir.join(RESOURCEMANAGER_FILE).display())
        }
    };
    note(&format!("Start it:  {start}"));
    if options.dir.is_some() {
        note(&format!("Use it:    export RYARN_CONFIG={}", client.display()));
    }
    if host.is_some() {
        note("Add nodes: ryarn node add NAME");
    }
    Ok(ExitCode::SUCCESS)
}

fn refuse_to_overwrite(dir: &Path) -> anyhow::Result<()> {
    let entries = match fs::read_dir(dir) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        listed => listed.with_context(|| format!("cannot use {} as a folder", dir.display()))?,
    };
    for entry in entries {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if [CLIENT_FILE, RESOURCEMANAGER_FILE, KEYS_FOLDER, "state"].contains(&&*name)
            || layout::is_node_file(&name)
        {
            bail!(
                "{} already holds `{name}`, and init overwrites nothing; choose another folder",
                dir.display()
            );
        }
    }
    Ok(())
}

/// One node's `memory` and `vcores`, when `nodes` of them run here.
fn share_of_this_machine(nodes: u16) -> anyhow::Result<(String, f64)> {
    let memory = ryarn_nodemanager::default_memory_bytes().context("cannot tell this machine's memory")?;
    let memory_mib = (memory >> 20) / u64::from(nodes);
    let cores = std::thread::available_parallelism()?.get() / usize::from(nodes);
    Ok((format!("{}m", memory_mib.max(LEAST_NODE_MEMORY_MIB.min(memory >> 20))), cores.max(1) as f64))
}
