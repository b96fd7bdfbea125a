//! Starting and stopping the ResourceManager.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use ryarn_proto::certificates::Authority;
use ryarn_proto::channel;
use ryarn_proto::time::now_millis;
use ryarn_proto::token::Key;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::cluster::Snapshot;
use crate::config::read_file;
use crate::credentials::Credentials;
use crate::driver::{self, Driver};
use crate::election::Candidate;
use crate::etcd::Etcd;
use crate::file_area::{create_closed, make_private};
use crate::leadership::Leadership;
use crate::queue_file::QueueFile;
use crate::store::{self, Local, Store, Whereabouts, transfer};
use crate::timelines::Timelines;
use crate::uploads::Uploads;
use crate::{Config, Handle, certification, grpc};

const PRUNE_UPLOADS_EVERY: Duration = Duration::from_secs(600);
/// If etcd does not answer in this time, the lease is left to expire.
const RESIGN_WITHIN: Duration = Duration::from_secs(1);
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
/// What a connection's waiting calls may hold unread. It is above one call's window, so none blocks the rest.
const CONNECTION_WINDOW: u32 = 2 << 20;

/// Whether the cluster is to outlive this process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifespan {
    /// What is acknowledged survives a crash or a loss of power.
    Durable,
    /// Nobody will start it again, so no record is stored and no file is synced.
    Disposable,
}

/// A running ResourceManager. Dropping it stops it; containers go on, for its successor to find.
pub struct ResourceManager {
    handle: Handle,
    address: String,
    etcd: Option<Arc<Etcd>>,
    tasks: JoinSet<anyhow::Result<()>>,
}

/// Opens sled, and durably begins a new epoch.
fn open_local(config: &Config) -> anyhow::Result<(Arc<Mutex<Local>>, Snapshot)> {
    Whereabouts::of(config).allow_sled()?;
    let mut local = Local::open(&config.store_folder())?;
    let (snapshot, start) = store::begin_epoch(local.records()?, now_millis())?;
    local.write(start)?;
    Ok((Arc::new(local.into()), snapshot))
}

impl ResourceManager {
    /// Recovers what was stored, and starts to serve; with etcd, it starts as a standby. Needs a tokio runtime.
    pub fn start(config: &Config, lifespan: Lifespan) -> anyhow::Result<Self> {
        let (queue_file, queues) = QueueFile::open(config.queue_file.clone()).map_err(anyhow::Error::msg)?;
        let (settings, quota) = (config.settings(queues)?, config.upload_quota()?);
        let root_key = Key::from_text(&read_file("root_key", &config.root_key)?).with_context(|| {
            format!("`root_key`, {}, is not a key that `ryarn init` wrote", config.root_key.display())
        })?;
        let ca_certificate = read_file("ca_certificate", &config.ca_certificate)?;
        let authority = Authority::from_pem(&read_file("ca_key", &config.ca_key)?)
            .with_context(|| format!("`ca_key`, {}, is not a key in PEM", config.ca_key.display()))?;
        let (certificate_lifetime, collection) = (config.certificate_lifetime()?, config.collection()?);

        let (all_addresses, file_area, etcd) =
            (config.all_addresses()?, config.file_area()?, Etcd::open(config)?);
        let hadoop_addresses = config.hadoop_addresses()?.into();
        let state = &config.state_dir;
        let unusable = || format!("cannot use `state_dir`, {}", state.display());
        create_closed(state).with_context(unusable)?;
        let mut tasks = JoinSet::new();
        let (store, snapshot) = if lifespan == Lifespan::Durable && etcd.is_none() {
            let (local, snapshot) = open_local(config).with_context(unusable)?;
            tasks.spawn(transfer::serve(state, local.clone()).with_context(unusable)?);
            (Some(Store::Local(local)), snapshot)
        } else {
            (None, Snapshot { epoch: 1, cluster_timestamp: now_millis(), ..Snapshot::default() })
        };
        let uploads = Uploads::open(&file_area, state, quota, lifespan).context("cannot keep uploads")?;
        if etcd.is_none() {
            uploads.take_stock().context("cannot keep uploads")?;
        }
        let timelines = (lifespan == Lifespan::Durable).then(|| file_area.join("timelines"));
        timelines.iter().try_for_each(make_private).context("cannot keep timelines")?;

        let (incoming, bound) = channel::listen(&config.listen).map_err(|cause| {
            anyhow!("cannot listen at {}: {cause}; free that port, or change `listen`", config.listen)
        })?;
        tracing::info!("the ResourceManager listens at {bound}");
        let address = channel::host_port(&config.host, bound.port().into());
        let credentials = Arc::new(Credentials {
            root_key,
            authority,
            certificate_lifetime,
            host: config.host.clone(),
            address: all_addresses.unwrap_or(&address).into(),
            ca_certificate,
            standings: snapshot.standings.clone().into(),
            node_keys: Mutex::default(),
        });
        let (inbox, mut calls) = mpsc::channel(driver::INBOX);
        let handle = Handle {
            inbox,
            credentials,
            uploads: Arc::new(uploads),
            owner: config.owner.as_str().into(),
            queue_file: Arc::new(queue_file),
            collection: collection.map(Arc::new),
            sessions: Arc::default(),
            timelines: Arc::new(Timelines::new(timelines)),
            leadership: Arc::new(Leadership::new(etcd.is_some())),
            hadoop_addresses,
        };
        let (acceptor, renewals) = certification::own_acceptor(handle.credentials.clone())?;

        // Masters send no heartbeats. Pings find one that is frozen, or whose machine has vanished, within the first
        // half of its expiry.
        let master_expiry = Duration::from_millis(settings.master_expiry_millis);
        let serving = channel::server_behind_acceptor()
            .http2_keepalive_interval(Some(master_expiry / 6))
            .http2_keepalive_timeout(Some(master_expiry / 3))
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .add_routes(grpc::routes(&handle)?)
            // Only a server with a shutdown signal closes its connections when it is dropped.
            .serve_with_incoming_shutdown(acceptor.secure(incoming), std::future::pending());
        let leadership = handle.leadership.clone();
        tasks.spawn(async move {
            leadership.health.announce_lead(leadership.leads()).await;
            serving.await.context("the ResourceManager can no longer accept connections")
        });
        if let Some(etcd) = etcd.clone() {
            let (handle, address, whereabouts) = (handle.clone(), address.clone(), Whereabouts::of(config));
            tasks.spawn(Candidate { etcd, handle, settings, address, whereabouts }.run(calls));
        } else {
            tracing::info!("serving, in epoch {}", snapshot.epoch);
            let driver = Driver::new(settings, snapshot, store, &handle);
            tasks.spawn(async move { driver.run(&mut calls).await });
        }
        tasks.spawn(prune_uploads(handle.clone()));
        tasks.spawn(renewals);
        if let Some(collection) = &handle.collection {
            tasks.spawn(collection.clone().prune_for_ever());
        }
        Ok(Self { handle, address, etcd, tasks })
    }

    /// Stops it, and lets a standby take over at once.
    pub async fn hand_over(mut self) {
        self.tasks.shutdown().await;
        if let Some(etcd) = &self.etcd {
            self.handle.leadership.set(None).await;
            let _ = tokio::time::timeout(RESIGN_WITHIN, etcd.resign()).await;
        }
    }

    /// The way in, for callers in this process.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The `host:port` at which others reach it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Makes a local file that never changes one of the owner's uploads, so that no client need send it.
    pub fn link_upload(&self, hash: &str, file: &Path) -> std::io::Result<()> {
        self.handle.uploads.link(&self.handle.owner, hash, file)
    }

    /// From now on, reads the queue file again at each SIGHUP.
    pub fn reload_on_hangup(&mut self) -> io::Result<()> {
        let (handle, mut hangups) = (self.handle.clone(), signal(SignalKind::hangup())?);
        self.tasks.spawn(async move {
            while hangups.recv().await.is_some() {
                if let Err(refusal) = handle.reload_queue_file().await {
                    tracing::error!("{}", refusal.message());
                }
            }
            Ok(())
        });
        Ok(())
    }

    /// Waits until it cannot go on, and says why.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(cause))) => cause,
            Some(Err(cause)) => cause.into(),
            Some(Ok(Ok(()))) | None => anyhow!("the ResourceManager has stopped"),
        }
    }
}

async fn prune_uploads(handle: Handle) -> anyhow::Result<()> {
    loop {
        let _ = tokio::time::timeout(PRUNE_UPLOADS_EVERY, handle.uploads.crowded.notified()).await;
        // A standby knows nothing of what is in use.
        let Ok(in_use) = handle.call(|driver| Ok(driver.cluster.uploads_in_use())).await else { continue };
        let Handle { uploads, leadership, .. } = handle.clone();
        tokio::task::spawn_blocking(move || uploads.prune(&in_use, Instant::now(), || leadership.leads()))
            .await?;
    }
}
