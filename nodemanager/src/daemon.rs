//! Putting a NodeManager together, and taking it down.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use ryarn_proto::acceptor::Acceptor;
use ryarn_proto::node_service_client::NodeServiceClient;
use ryarn_proto::token::{Key, Purpose, RESOURCEMANAGER};
use ryarn_proto::{ApplicationId, ArchiveFormat, NodeAddress, Registration, channel};
use ryarn_storage::failed_to;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::account::{Accounts, Policy};
use crate::admission::{self, Admission};
use crate::cgroup::Cgroups;
use crate::chores::Chores;
use crate::clock::Clock;
use crate::config::Config;
use crate::driver::{Driver, Input, Tools};
use crate::gpus::Gpus;
use crate::handle::Handle;
use crate::layout::Layout;
use crate::lifecycle::Event;
use crate::link::Link;
use crate::localize::{Cache, Localizer, Sources, Wanted};
use crate::log_courier::Courier;
use crate::ports::Ports;
use crate::scratch::Scratch;
use crate::shuffle::Shuffle;
use crate::{certificate, log_retention, machine};

const QUEUE_LENGTH: usize = 1024;
const DELIVERY_PATIENCE: Duration = Duration::from_secs(10);
const ANNOUNCEMENT_PATIENCE: Duration = Duration::from_secs(5);
/// The node's token lives only in its memory, beside the key that signs it, so expiry would guard nothing.
const NODE_TOKEN_LIFETIME: Duration = Duration::MAX;

/// A running NodeManager. Dropping it is like killing its process: the containers go on for the grace.
pub struct NodeManager {
    handle: Arc<Handle>,
    localizer: Arc<Localizer>,
    courier: Courier,
    /// The server, the link, and the care of the certificate and of logs.
    background: JoinSet<()>,
    driver: JoinHandle<()>,
    stop_containers: oneshot::Sender<bool>,
    restart_grace: Duration,
    lock: File,
}

impl NodeManager {
    /// Starts to listen, adopts what a predecessor left running, and registers in the background.
    ///
    /// The current executable must pass the arguments of its `keeper` subcommand to [`crate::keeper_main`].
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let (capacity, cache_bytes) = (config.capacity()?, config.cache_bytes()?);
        let (log_retention, restart_grace) = (config.log_retention()?, config.restart_grace()?);
        let (labels, gpus) = (config.labels()?, Gpus::new(config.gpus()?));
        let key = Key::from_text(&read(&config.node_key)?).with_context(|| {
            format!(
                "{} holds no node key; use the file that `ryarn init` or `ryarn join` wrote",
                config.node_key.display()
            )
        })?;
        let resourcemanager = open_channel(&config, &key)?;
        let layout = Layout::create(&config.state_dir)?;
        let lock = lock_state(&layout)?;
        let (disks, cgroups) = (config.disks(&layout)?, Cgroups::open(&config)?);
        let (incoming, bound) = channel::listen(&config.listen).map_err(|cause| {
            anyhow!("cannot listen at {}: {cause}; free the port, or change `listen`", config.listen)
        })?;

        let policy = Policy::new(config.serves_other_users());
        if policy == Policy::OwnAccounts {
            check_private(&config.node_key)?;
        }
        let mut workplaces = vec![("state_dir", layout.applications())];
        workplaces.extend(disks.iter().map(|disk| ("scratch_dirs", disk.applications())));
        let (name, host) = (config.name.clone(), config.host.clone());
        let hadoop_port = config.hadoop_listen.map_or(0, |listen| listen.port().into());
        let description = Registration {
            address: Some(NodeAddress {
                name: name.clone(),
                host: host.clone(),
                port: bound.port().into(),
                hadoop_port,
            }),
            rack: config.rack().into(),
            capacity: Some(capacity),
            platform: Some(machine::platform()),
            only_owner: policy == Policy::OwnerOnly,
            labels,
            ..Registration::default()
        };
        let (inputs, driver_inputs) = mpsc::channel(QUEUE_LENGTH);
        let link = Link {
            resourcemanager: resourcemanager.clone(),
            address: config.resourcemanager,
            description,
            clock: Clock::new(),
            layout: layout.clone(),
            chores: Chores::default(),
            driver: inputs.clone(),
            owner: watch::Sender::default(),
            trust: watch::Sender::default(),
            registration: watch::Sender::default(),
        };
        let log_activity = broadcast::Sender::new(QUEUE_LENGTH);
        let handle = Arc::new(Handle {
            name: name.clone(),
            key,
            clock: link.clock.clone(),
            layout: layout.clone(),
            accounts: Arc::new(Accounts::new(policy, link.owner.subscribe(), workplaces)),
            disks: disks.clone(),
            driver: inputs,
            owner: link.owner.subscribe(),
            trust: link.trust.subscribe(),
            capacity: link.description.capacity.clone().unwrap_or_default(),
            fetched_bytes: Default::default(),
            registration: link.registration.subscribe(),
            log_activity: log_activity.downgrade(),
            shuffle: Shuffle::default(),
            ports: Ports::default(),
        });
        let chores = link.chores.clone();
        let localizer = Arc::new(Localizer {
            node: name,
            host,
            hadoop_port,
            accounts: handle.accounts.clone(),
            gpus,
            sources: Sources::new(resourcemanager.clone()),
            cache: Cache::open(&layout.caches(), cache_bytes, chores.clone())?,
        });
        let (ended, ends) = mpsc::channel(QUEUE_LENGTH);
        let tools = Tools {
            layout: layout.clone(),
            scratch: Scratch::new(layout.clone(), disks, chores.clone()),
            cgroups,
            localizer: localizer.clone(),
            chores: chores.clone(),
            log_activity,
            ended,
            restart_grace,
        };
        let (stop_containers, shutdown) = oneshot::channel();
        let driver = tokio::spawn(Driver::start(tools).await?.run(driver_inputs, shutdown));

        let admission = Admission::new(handle.clone())?;
        let acceptor = Acceptor::default();
        let incoming = acceptor.secure(admission.watch(incoming));
        let courier = Courier { node: handle.clone(), resourcemanager: resourcemanager.clone() };
        let mut background = JoinSet::new();
        background.spawn(certificate::renew_for_ever(resourcemanager, acceptor, handle.registration.clone()));
        background.spawn(link.run());
        background.spawn(courier.clone().run(ends));
        background.spawn(log_retention::prune_for_ever(layout, log_retention, handle.clock.clone(), chores));
        background.spawn(async move {
            // Only a server with a shutdown signal closes its connections when it is dropped.
            let serving = admission::bound(channel::server_behind_acceptor()).serve_with_incoming_shutdown(
                admission,
                incoming,
                std::future::pending(),
            );
            if let Err(error) = serving.await {
                tracing::error!("the node's server has failed: {error}");
            }
        });
        Ok(Self { handle, localizer, courier, background, driver, stop_containers, restart_grace, lock })
    }

    /// Waits until the ResourceManager has welcomed the node.
    pub async fn registered(&self) {
        let _ = self.handle.registration.clone().wait_for(Option::is_some).await;
    }

    /// Caches one of a user's uploads as a link to a local file, which nobody must be able to change.
    pub async fn link_upload(&self, user: &str, hash: &str, file: &Path) -> anyhow::Result<()> {
        let account = &self.localizer.accounts.find(user).await?;
        self.localizer.cache.link(Wanted { user, account, hash, format: ArchiveFormat::None }, file)
    }

    /// The door through which any protocol reaches the node.
    pub fn handle(&self) -> Arc<Handle> {
        self.handle.clone()
    }

    /// The folder with an application's logs: `<container>.stdout` and `.stderr`, where they are not empty.
    pub fn log_dir(&self, application: ApplicationId) -> PathBuf {
        self.handle.layout.logs(application)
    }

    /// Stops the daemon. With `stop_containers`, every process that it started is gone and waited for when
    /// this returns. Without, the containers go on for `restart_grace`, for the next daemon to adopt, and
    /// the ResourceManager is told to wait as long.
    pub async fn shutdown(mut self, stop_containers: bool) {
        if !stop_containers && self.handle.registration.borrow().is_some() {
            let _ = tokio::time::timeout(DELIVERY_PATIENCE, self.courier.deliver_everything()).await;
        }
        if !stop_containers && !self.restart_grace.is_zero() {
            let _ = tokio::time::timeout(ANNOUNCEMENT_PATIENCE, self.announce_restart()).await;
        }
        self.background.shutdown().await;
        let _ = self.stop_containers.send(stop_containers);
        let _ = self.driver.await;
        // Closing would not do: a child that another thread is starting holds a copy until it execs.
        let _ = self.lock.unlock();
    }

    /// Tells the ResourceManager, if it can be reached, which answers by ending the stream.
    async fn announce_restart(&self) {
        let mut registration = self.handle.registration.clone();
        let _ = self.handle.driver.send(Input::Event(Event::Restarting(self.restart_grace))).await;
        let _ = registration.wait_for(Option::is_none).await;
    }
}

fn read(path: &Path) -> std::io::Result<String> {
    fs::read_to_string(path).map_err(failed_to("read", path))
}

/// Containers run under accounts that must not learn the node's keys.
fn check_private(key: &Path) -> anyhow::Result<()> {
    let is_private = key.metadata()?.mode() & 0o006 == 0;
    ensure!(is_private, "every account may use the key {0}; run `chmod 600 {0}`", key.display());
    Ok(())
}

fn open_channel(config: &Config, key: &Key) -> anyhow::Result<NodeServiceClient<channel::Channel>> {
    let token = key.sign(Purpose::Node(config.name.clone()), RESOURCEMANAGER, NODE_TOKEN_LIFETIME);
    let ca_certificate = read(&config.ca_certificate)?;
    let channel =
        channel::open(&config.resourcemanager, channel::RESOURCEMANAGER_NAME, &ca_certificate, &token);
    Ok(NodeServiceClient::new(channel.map_err(|status| anyhow!("`resourcemanager`: {}", status.message()))?))
}

fn lock_state(layout: &Layout) -> anyhow::Result<File> {
    let path = layout.private().join("daemon.lock");
    let lock = File::create(&path).map_err(failed_to("create", &path))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(cause)) => Err(failed_to("lock", &path)(cause).into()),
        Err(TryLockError::WouldBlock) => {
            bail!("another NodeManager uses {}; stop it, or change `state_dir`", layout.root.display())
        }
    }
}
