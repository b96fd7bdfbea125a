//! `ryarn node add`: the keys and the configuration file of one more node.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ryarn_client::{Client, Cluster, Error, note};
use ryarn_proto::AddNodeRequest;
use ryarn_proto::channel::host_port;

use crate::layout::{self, Readers};
use crate::{init, keys, refused};

#[derive(clap::Args)]
pub struct Options {
    /// The node's name, such as node-7
    name: String,
    /// The folder to write to: a new one to copy to the node's machine, or the cluster's own
    dir: PathBuf,
    /// The name or address by which other machines reach the node [default: this machine only]
    #[arg(long, value_name = "NAME", value_parser = init::parse_host)]
    host: Option<String>,
}

pub fn run(options: &Options, cluster: &Cluster) -> Result<ExitCode, Error> {
    let Options { name, dir, host } = options;
    let reached_at = host.as_deref().unwrap_or(layout::LOOPBACK);
    let (credential, client) = ryarn_client::commands::block_on(async {
        let client = Client::open(&cluster.config_path)?;
        let request = AddNodeRequest { name: name.clone(), host: reached_at.into() };
        Ok((client.add_node(request).await?, client.config().clone()))
    })?;
    let file = dir.join(format!("{name}.toml"));
    let write = || {
        anyhow::ensure!(
            !file.exists(),
            "{} exists, and is not overwritten; choose another name",
            file.display()
        );
        let listen = match host {
            None => host_port(layout::LOOPBACK, init::free_ports(1)?[0].into()),
            Some(host) => host_port(init::any_address(host), u32::from(init::FIRST_PORT) + 1),
        };
        let mut node = layout::node(Path::new(""), name, listen, reached_at);
        node.resourcemanager = client.resourcemanager;
        keys::create_folder(dir)?;
        if !dir.join(&node.ca_certificate).exists() {
            layout::create(&dir.join(&node.ca_certificate), &client.ca_certificate, Readers::Anyone)?;
        }
        keys::write_node(dir, &node, credential)?;
        layout::create(&file, &toml::to_string(&node)?, Readers::Anyone)
    };
    write().map_err(refused)?;
    note(&format!(
        "Wrote node {name} to {}. On its machine, run: ryarn nodemanager --config {}",
        dir.display(),
        file.display()
    ));
    Ok(ExitCode::SUCCESS)
}
