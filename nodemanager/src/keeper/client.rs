//! The daemon's side of the keeper: finding or starting it, taking stock, and exchanging messages.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use prost::Message;
use ryarn_proto::{ApplicationId, LiveContainer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::exits;
use super::protocol::{Greeting, Inbox, News, Order, SOCKET, Tenant, VERSION};
use crate::chores::Chores;
use crate::layout::{Layout, WORK_PREFIX, names_in};
use crate::lifecycle::Inventory;

/// A connection to the keeper.
pub struct Keeper {
    socket: UnixStream,
    inbox: Inbox,
    /// Orders not yet written: at most a start and a stop for each container.
    outbox: Vec<u8>,
    /// Absent if an earlier daemon started it.
    process: Option<Child>,
}

impl Keeper {
    /// Connects to the keeper that an earlier daemon left, or else starts one. Also returns what it runs.
    pub async fn connect(layout: &Layout, grace: Duration) -> anyhow::Result<(Self, Vec<Tenant>)> {
        let (mut keeper, greeting) = match Self::adopt(layout).await {
            Ok(adopted) => adopted,
            Err(_) => Self::start(layout).await.context("cannot start the keeper process")?,
        };
        if let Some(failure) = greeting.failure {
            bail!("the keeper process cannot work: {failure}");
        }
        ensure!(
            greeting.version == VERSION,
            "the containers in {} are kept by another version of ryarn; let them end, or end its \
             `ryarn keeper` process",
            layout.root.display()
        );
        keeper.send(&Order {
            grace_millis: Some(grace.as_millis().try_into().unwrap_or(u64::MAX)),
            ..Order::default()
        });
        Ok((keeper, greeting.tenants))
    }

    async fn adopt(layout: &Layout) -> io::Result<(Self, Greeting)> {
        // Going through a descriptor keeps the socket's path short.
        let folder = File::open(layout.private())?;
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())).await?;
        Self::greeted(socket, None).await
    }

    async fn start(layout: &Layout) -> io::Result<(Self, Greeting)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // This name works even after an upgrade has replaced the file.
        let process = Command::new("/proc/self/exe")
            .arg0("ryarn")
            .arg("keeper")
            .arg(&layout.root)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        ours.set_nonblocking(true)?;
        Self::greeted(UnixStream::from_std(ours)?, Some(process)).await
    }

    async fn greeted(socket: UnixStream, process: Option<Child>) -> io::Result<(Self, Greeting)> {
        let mut keeper = Self { socket, inbox: Inbox::default(), outbox: Vec::new(), process };
        let greeting = keeper.exchange().await?;
        Ok((keeper, greeting))
    }

    /// Queues an order, to be written while [`Keeper::news`] is awaited.
    pub fn send(&mut self, order: &Order) {
        self.outbox.extend(order.encode_length_delimited_to_vec());
    }

    /// Waits for news. It can be cancelled without loss. An error means that the keeper is gone.
    pub async fn news(&mut self) -> io::Result<News> {
        self.exchange().await
    }

    async fn exchange<M: Message + Default>(&mut self) -> io::Result<M> {
        let (mut reader, mut writer) = self.socket.split();
        loop {
            if let Some(message) = self.inbox.take()? {
                return Ok(message);
            }
            tokio::select! {
                biased;
                written = writer.write(&self.outbox), if !self.outbox.is_empty() => drop(self.outbox.drain(..written?)),
                count = reader.read(self.inbox.room()) => self.inbox.filled(count?)?,
            }
        }
    }

    /// Hangs up, and waits for the keeper to exit if it is this process's child.
    pub async fn close(&mut self) {
        let _ = self.socket.shutdown().await;
        if let Some(process) = &mut self.process {
            let _ = process.wait().await;
        }
    }
}

/// Reads what is on disk, and starts to remove the working folders of all containers but the `tenants`.
pub fn take_stock(layout: &Layout, tenants: &[Tenant], chores: &Chores) -> io::Result<Inventory> {
    let live = |tenant: &Tenant| LiveContainer {
        id: Some(tenant.container),
        size: Some(tenant.size.clone()),
        origin: tenant.origin,
    };
    let mut inventory = Inventory { running: tenants.iter().map(live).collect(), ..Inventory::default() };
    let in_use = Vec::from_iter(tenants.iter().map(|tenant| layout.work(tenant.container)));
    for name in names_in(&layout.applications())? {
        let Ok(application) = name.parse::<ApplicationId>() else { continue };
        inventory.applications.push(application);
        inventory.exits.extend(exits::read(layout, application));
        for name in names_in(&layout.application(application))? {
            let folder = layout.application(application).join(&name);
            if name.starts_with(WORK_PREFIX) && !in_use.contains(&folder) {
                chores.remove(folder);
            }
        }
    }
    Ok(inventory)
}
