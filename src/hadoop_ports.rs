//! Mounting Hadoop's protocols on the daemons whose files have `hadoop_listen`.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use ryarn_hadoop_compat::rpc;
use ryarn_nodemanager::NodeManager;
use ryarn_resourcemanager::Handle;
use tokio::task::JoinSet;

/// Serves the ResourceManager's port for as long as the runtime lasts.
pub fn mount_on_resourcemanager(listen: Option<SocketAddr>, handle: &Handle) -> anyhow::Result<()> {
    mount(listen, |address| rpc::serve_resourcemanager(handle.clone(), address))
}

/// Starts a node, and serves its port for as long as the runtime lasts.
pub async fn start_node(mut config: ryarn_nodemanager::Config) -> anyhow::Result<NodeManager> {
    let listen = config.hadoop_listen;
    if listen.is_some() {
        config.labels.get_or_insert_default().push(rpc::NODE_LABEL.into());
    }
    let node = NodeManager::start(config).await?;
    mount(listen, |address| rpc::serve_node(node.handle(), address))?;
    Ok(node)
}

fn mount(
    listen: Option<SocketAddr>,
    serve: impl FnOnce(SocketAddr) -> io::Result<JoinSet<()>>,
) -> anyhow::Result<()> {
    let Some(address) = listen else { return Ok(()) };
    ensure!(address.port() != 0, "`hadoop_listen` has port 0; give one that stays the same across restarts");
    let server = serve(address)
        .with_context(|| format!("cannot listen at {address}; free the port, or change `hadoop_listen`"));
    server?.detach_all();
    if !address.ip().is_loopback() {
        tracing::warn!("Hadoop's protocols, which have no TLS, are answered at {address}");
    }
    Ok(())
}
