//! Writing an application's master. Sequence numbers, reconnection and resync are taken care of.
//!
//! ```no_run
//! use ryarn_client::master::{Event, Master};
//! use ryarn_proto::{Ask, FinalStatus, Launch, Outcome, Resources};
//!
//! # async fn run_one_command() -> Result<(), ryarn_client::Error> {
//! let mut master = Master::register().await?;
//! master.ask(Ask { size: Some(Resources::new(256, 1000)), count: 1, ..Ask::default() });
//! let end = loop {
//!     match master.next_event().await? {
//!         Event::Granted(grant) => master.start(grant, Launch { argv: vec!["date".into()], ..Launch::default() }),
//!         Event::Completed(end) => break end,
//!         Event::NodeLost(_) | Event::Surplus(_) | Event::Preemption(_) => {}
//!     }
//! };
//! let status = if end.exit_status == 0 { FinalStatus::Succeeded } else { FinalStatus::Failed };
//! master.unregister(Outcome { status: status.into(), diagnostics: end.diagnostics, report: None }).await
//! # }
//! ```

#[doc(hidden)]
pub mod ledger;
mod link;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use ryarn_proto::channel::{Channel, describe};
use ryarn_proto::container_env::{MASTER_SECRET, SECRETS_DIR};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{
    Ask, AttemptId, Completion, ContainerId, Empty, Grant, Launch, NodeAccess, Outcome, Preemption, Report,
    StartRequest, required,
};
use tokio::task::JoinSet;
use tonic::{Code, Status};

use self::ledger::Ledger;
use self::link::{Link, Service};
use crate::Error;
use crate::client::open_resourcemanager;
use crate::retry::until_answered;

/// How long a master waits for the ResourceManager to come back.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Longer than a dead node takes to be declared lost, so that its loss is not taken for a bad launch.
const START_PATIENCE: Duration = Duration::from_secs(30);

/// What happens to a master's application.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Room on a node, which has been deducted from its ask. Start it or release it soon.
    Granted(Grant),
    /// A granted container has ended, was released, or could not start. Each does so once.
    Completed(Completion),
    /// The named node is gone, with the files that the application published there.
    NodeLost(String),
    /// Others are owed the room: give back this many containers as their work ends.
    Surplus(u32),
    /// A warning, which replaces the last: release containers that make up what is `owed`, or the `victims`
    /// will be stopped. One without victims withdraws the warning.
    Preemption(Preemption),
}

/// One attempt's registration with the ResourceManager.
///
/// Asks, releases and reports are gathered, and go out together while [`Master::next_event`] waits.
pub struct Master {
    service: Service,
    link: Link,
    ledger: Ledger,
    attempt: AttemptId,
    decided: bool,
    ca_certificate: String,
    nodes: HashMap<String, (NodeAccess, Channel)>,
    /// Calls that start containers. One that fails gives its container, an exit status and the cause.
    starts: JoinSet<Result<(), (ContainerId, i32, String)>>,
}

impl Master {
    /// Registers the master that runs in this container. An earlier attempt's containers are not kept.
    pub async fn register() -> Result<Self, Error> {
        let secrets = std::env::var_os(SECRETS_DIR).ok_or_else(|| {
            Error::Refused(format!("${SECRETS_DIR} is not set; a master runs only in a cluster's container"))
        })?;
        let (config, channel) = open_resourcemanager(&Path::new(&secrets).join(MASTER_SECRET))?;
        let service = Service::new(channel);
        let (stream, first) = link::attach(service.clone()).await?;
        let registered = required(first.registered.as_ref(), "registered")?;
        let (attempt, decided) = (required(registered.attempt, "attempt")?, registered.decided);
        let mut ledger = Ledger::default();
        Ok(Self {
            service,
            link: Link::open(stream, first, &mut ledger),
            ledger,
            attempt,
            decided,
            ca_certificate: config.ca_certificate,
            nodes: HashMap::new(),
            starts: JoinSet::new(),
        })
    }

    /// The attempt that this master is.
    pub fn attempt(&self) -> AttemptId {
        self.attempt
    }

    /// Whether an earlier attempt recorded its decision, which this one must then only finish.
    pub fn inherits_decision(&self) -> bool {
        self.decided
    }

    /// The cluster's certificate authority, in PEM, by which containers can check nodes.
    pub fn ca_certificate(&self) -> &str {
        &self.ca_certificate
    }

    /// States how many containers are wanted beyond the grants seen so far. It replaces the ask with the
    /// same priority and request id.
    pub fn ask(&mut self, ask: Ask) {
        self.ledger.ask(ask);
    }

    /// Starts a granted container. A failure to start comes back as its completion.
    pub fn start(&mut self, grant: Grant, launch: Launch) {
        let Some(container) = grant.container else { return };
        let access = grant.access.unwrap_or_default();
        let node = access.node.as_ref().map(|node| node.name.clone()).unwrap_or_default();
        let channel = self.channel_to(&node, access);
        let request = StartRequest { container_token: grant.container_token, launch: Some(launch) };
        self.starts.spawn(async move {
            let start = async {
                let service = ContainerServiceClient::new(channel?);
                until_answered(START_PATIENCE, || {
                    let (mut service, request) = (service.clone(), request.clone());
                    async move { service.start(request).await.map(drop) }
                })
                .await
            };
            start.await.map_err(|status| {
                let has_lapsed = status.code() == Code::FailedPrecondition;
                let exit_status = if has_lapsed { KILLED_BY_RESOURCEMANAGER } else { ABORTED };
                (container, exit_status, format!("node {node} did not start it: {}", describe(&status)))
            })
        });
    }

    fn channel_to(&mut self, node: &str, access: NodeAccess) -> Result<Channel, Status> {
        if let Some((known, channel)) = self.nodes.get(node)
            && *known == access
        {
            return Ok(channel.clone());
        }
        let channel = access.open(&self.ca_certificate)?;
        self.nodes.insert(node.into(), (access, channel.clone()));
        Ok(channel)
    }

    /// Gives a container back, and stops it if it runs.
    pub fn release(&mut self, container: ContainerId) {
        self.ledger.release(container);
    }

    /// Replaces what users see of the application.
    pub fn report(&mut self, report: Report) {
        self.ledger.report(report);
    }

    /// Waits for the next event. It may be cancelled, as in `select!`, without losing any.
    ///
    /// After an error the attempt is over, or the ResourceManager has long been gone: the master should exit.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.ledger.next_event() {
                return Ok(event);
            }
            tokio::select! {
                step = self.link.step(&self.service, &mut self.ledger) => step?,
                Some(start) = self.starts.join_next() => {
                    if let Ok(Err((container, exit_status, cause))) = start {
                        self.ledger.abandon(container, exit_status, cause);
                    }
                }
            }
        }
    }

    /// Durably records that the result is about to be published. From then on the application cannot be
    /// killed. If this fails, after a kill or because the attempt was replaced, publish nothing.
    pub async fn record_decision(&mut self) -> Result<(), Error> {
        let service = &self.service;
        let call = || {
            let mut service = service.clone();
            async move { service.record_decision(Empty {}).await.map(drop) }
        };
        Ok(until_answered(PATIENCE, call).await?)
    }

    /// Ends the application. Its containers, this one too, are stopped soon after.
    pub async fn unregister(self, outcome: Outcome) -> Result<(), Error> {
        let service = &self.service;
        let call = || {
            let (mut service, outcome) = (service.clone(), outcome.clone());
            async move { service.unregister(outcome).await.map(drop) }
        };
        Ok(until_answered(PATIENCE, call).await?)
    }
}
