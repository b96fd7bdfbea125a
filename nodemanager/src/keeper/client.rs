//! The daemon's side of the keeper: finding or starting it, and exchanging messages.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use prost::Message;
use ryarn_proto::{ApplicationId, LiveContainer};
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, Ready};
use tokio::process::{Child, Command};

use super::exits;
use super::protocol::{Greeting, Inbox, News, Order, SOCKET, Tenant, VERSION};
use crate::cgroup::Cgroups;
use crate::layout::Layout;
use crate::lifecycle::Inventory;
use crate::machine;

/// A connection to the keeper.
pub struct Keeper {
    /// Watched for input only: watching for room would wake the daemon whenever the keeper reads.
    socket: AsyncFd<UnixStream>,
    inbox: Inbox,
    /// Orders not yet written: at most a start and a stop for each container.
    outbox: Vec<u8>,
    /// Absent if an earlier daemon started it.
    process: Option<Child>,
}

impl Keeper {
    /// Connects to the keeper that an earlier daemon left, or else starts one. Also returns what it runs.
    pub async fn connect(
        layout: &Layout,
        grace: Duration,
        cgroups: Option<&Cgroups>,
    ) -> anyhow::Result<(Self, Vec<Tenant>)> {
        let (mut keeper, greeting) = match Self::adopt(layout).await {
            Ok(adopted) => adopted,
            Err(_) => Self::start(layout, cgroups).await.context("cannot start the keeper process")?,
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
            open_files: machine::raise_open_files_limit(),
            ..Order::default()
        });
        Ok((keeper, greeting.tenants))
    }

    async fn adopt(layout: &Layout) -> io::Result<(Self, Greeting)> {
        // Going through a descriptor keeps the socket's path short.
        let folder = File::open(layout.private())?;
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
        Self::greeted(socket, None).await
    }

    async fn start(layout: &Layout, cgroups: Option<&Cgroups>) -> io::Result<(Self, Greeting)> {
        let (ours, theirs) = UnixStream::pair()?;
        // This name works even after an upgrade has replaced the file.
        let process = Command::new("/proc/self/exe")
            .arg0("ryarn")
            .arg("keeper")
            .arg(&layout.root)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let pid = process.id();
        let greeted = Self::greeted(ours, Some(process)).await?;
        if let (Some(cgroups), Some(pid), None) = (cgroups, pid, &greeted.1.failure) {
            cgroups.take_in_keeper(pid)?;
        }
        Ok(greeted)
    }

    async fn greeted(socket: UnixStream, process: Option<Child>) -> io::Result<(Self, Greeting)> {
        socket.set_nonblocking(true)?;
        let socket = watch(socket, Interest::READABLE)?;
        let mut keeper = Self { socket, inbox: Inbox::default(), outbox: Vec::new(), process };
        let greeting = keeper.exchange().await?;
        Ok((keeper, greeting))
    }

    /// Sends an order. What does not fit now is written while [`Keeper::news`] is awaited.
    pub fn send(&mut self, order: &Order) {
        self.outbox.extend(order.encode_length_delimited_to_vec());
        let _ = self.flush();
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.socket.get_ref().write(&self.outbox) {
            Ok(written) => drop(self.outbox.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Waits for news. It can be cancelled without loss. An error means that the keeper is gone.
    pub async fn news(&mut self) -> io::Result<News> {
        self.exchange().await
    }

    async fn exchange<M: Message + Default>(&mut self) -> io::Result<M> {
        loop {
            if let Some(message) = self.inbox.take()? {
                return Ok(message);
            }
            tokio::select! {
                biased;
                room = room_in(self.socket.get_ref()), if !self.outbox.is_empty() => room.and_then(|()| self.flush())?,
                ready = self.socket.readable() => {
                    let (mut ready, room) = (ready?, self.inbox.room());
                    let Ok(count) = ready.try_io(|socket| socket.get_ref().read(room)) else { continue };
                    let count = count?;
                    // A short read has emptied the socket, which saves the call that would say so.
                    if count < room.len() {
                        ready.clear_ready_matching(Ready::READABLE);
                    }
                    self.inbox.filled(count)?;
                }
            }
        }
    }

    /// Hangs up, and waits for the keeper to exit if it is this process's child.
    pub async fn close(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        if let Some(process) = &mut self.process {
            let _ = process.wait().await;
        }
    }
}

fn watch(socket: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: the stream owns its descriptor, and nothing takes it out again.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

async fn room_in(socket: &UnixStream) -> io::Result<()> {
    watch(socket.try_clone()?, Interest::WRITABLE)?.writable().await.map(drop)
}

/// What runs, and how the other containers of `applications` ended.
pub fn inventory(layout: &Layout, tenants: &[Tenant], applications: Vec<ApplicationId>) -> Inventory {
    let live = |tenant: &Tenant| LiveContainer {
        id: Some(tenant.container),
        size: Some(tenant.size.clone()),
        origin: tenant.origin,
    };
    let exits = applications.iter().flat_map(|&application| exits::read(layout, application)).collect();
    Inventory { running: tenants.iter().map(live).collect(), exits, applications }
}
