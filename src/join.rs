//! `ryarn join`: making this machine a node, with the token that `ryarn node add` printed.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use ryarn_client::{Error, commands, note};
use ryarn_proto::channel::{self, RESOURCEMANAGER_NAME, host_port};
use ryarn_proto::join_token::JoinToken;
use ryarn_proto::node_service_client::NodeServiceClient;
use ryarn_proto::{Empty, NodeCredential};

use crate::layout::{self, LOOPBACK, NODE_FILE, Readers, SYSTEM_FOLDER, SYSTEM_STATE};
use crate::{addresses, daemons, failed, keys, logging, refused};

const SERVICE: &str = "ryarn-nodemanager";

#[derive(clap::Args)]
pub struct Options {
    /// The ResourceManager's HOST:PORT, or those of several, joined by commas
    address: String,
    /// The token that `ryarn node add` printed
    token: String,
    /// Keep all the node's files in DIR and run it in the foreground [default: /etc/ryarn, /var/lib/ryarn and
    /// the systemd service]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The name or address by which other machines reach this one [default: the address that the
    /// ResourceManager sees]
    #[arg(long, value_name = "NAME", value_parser = addresses::parse_host)]
    host: Option<String>,
}

pub fn run(options: &Options) -> Result<ExitCode, Error> {
    // Parsed here, because clap would repeat a bad token.
    let token: JoinToken = options.token.parse().map_err(|cause: &str| Error::Refused(cause.into()))?;
    let dir = options.dir.as_deref().unwrap_or(SYSTEM_FOLDER.as_ref());
    let file = dir.join(NODE_FILE);
    // The token is good once, so whatever can fail here is tried before it is spent.
    prepare(dir, &file).map_err(refused)?;
    let credential = commands::block_on(redeem(&options.address, &token))?;
    write(options, dir, &token.node, credential).map_err(failed)?;
    note(&format!("Joined as {}, and wrote {}.", token.node, file.display()));
    match options.dir {
        Some(_) => daemons::nodemanager(&file, None, logging::Options::default()),
        None => start_service(&file).map_err(failed),
    }
}

fn prepare(dir: &Path, file: &Path) -> anyhow::Result<()> {
    ensure!(
        !file.exists(),
        "{0} exists, and is not overwritten; start that node with `ryarn nodemanager --config {0}`, or to \
         join anew, stop it and remove the file",
        file.display()
    );
    let writable = keys::create_folder(dir).and_then(|()| Ok(tempfile::tempfile_in(dir)?));
    writable
        .map(drop)
        .with_context(|| format!("cannot write to {}; join as root, or add --dir", dir.display()))
}

async fn redeem(address: &str, token: &JoinToken) -> Result<NodeCredential, Error> {
    let authority = token.authority.as_authority().map_err(failed)?;
    let mut service =
        NodeServiceClient::new(channel::open(address, RESOURCEMANAGER_NAME, &authority, &token.bearer)?);
    service.join(Empty {}).await.map(|answer| answer.into_inner()).map_err(|status| match status.into() {
        Error::Unreachable(cause) => Error::Unreachable(format!(
            "found no ResourceManager of the token's cluster at {address}: {cause}"
        )),
        refusal => refusal,
    })
}

fn write(options: &Options, dir: &Path, name: &str, credential: NodeCredential) -> anyhow::Result<()> {
    let host = options.host.as_ref().unwrap_or(&credential.host);
    let listen = match &**host {
        LOOPBACK => host_port(host, addresses::free_ports(1)?[0].into()),
        _ => host_port(addresses::listen_address(host), u32::from(addresses::FIRST_PORT) + 1),
    };
    let mut node = layout::node(Path::new(""), name, listen, host);
    node.resourcemanager = options.address.clone();
    if host == LOOPBACK {
        node.hadoop_listen = Some(addresses::on_loopback(addresses::free_ports(1)?[0]));
    }
    // Names of their own, since the folder may be a ResourceManager's too.
    node.ca_certificate.set_file_name("node-ca.crt");
    node.node_key.set_file_name("node.secret");
    if options.dir.is_none() {
        node.state_dir = Path::new(SYSTEM_STATE).join("node");
    }
    for (key, text, readers) in [
        (&node.ca_certificate, &credential.ca_certificate, Readers::Anyone),
        (&node.node_key, &credential.node_key, Readers::Owner),
    ] {
        // An earlier join may have left one.
        let _ = std::fs::remove_file(dir.join(key));
        layout::create(&dir.join(key), text, readers)?;
    }
    layout::create(&dir.join(NODE_FILE), &toml::to_string(&node)?, Readers::Anyone)
}

fn start_service(file: &Path) -> anyhow::Result<ExitCode> {
    let remedy = || {
        format!(
            "cannot start the service {SERVICE}; install ryarn's package, or run `ryarn nodemanager --config {}`",
            file.display()
        )
    };
    let status =
        Command::new("systemctl").args(["enable", "--now", SERVICE]).status().with_context(remedy)?;
    ensure!(status.success(), remedy());
    note(&format!("Started the service {SERVICE}."));
    Ok(ExitCode::SUCCESS)
}
