//! Writing an application's master. Sequence numbers, reconnection and resync are taken care of.
//! `docs/frameworks.md` is the guide.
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
//! master.unregister(Outcome { status: status.into(), diagnostics: end.diagnostics, ..Outcome::default() }).await
//! # }
//! ```

#[doc(hidden)]
pub mod ledger;
mod link;
mod nodes;
mod spans;

use std::path::Path;
use std::time::Duration;

use ryarn_proto::channel::Channel;
use ryarn_proto::container_env::{MASTER_SECRET, SECRETS_DIR};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::{
    Ask, AttemptId, Completion, ContainerId, Empty, Grant, Launch, Outcome, Preemption, Report, Span,
    required,
};
use tokio::task::JoinSet;
use tonic::{Code, Status};

use self::ledger::Ledger;
use self::link::{Link, Service};
use self::nodes::Nodes;
use self::spans::Spans;
use crate::Error;
use crate::client::open_resourcemanager;
use crate::retry::until_answered;

/// How long a master waits for the ResourceManager to come back.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

/// What happens to a master's application.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Room on a node, which has been deducted from its ask. Start it or release it soon. The grants
    /// of a gang come one right after another.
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
    kept: Vec<Grant>,
    checkpoint: Vec<u8>,
    patience: Duration,
    nodes: Nodes,
    spans: Spans,
    /// Calls that start containers. One that fails gives the completion that the container is to have.
    starts: JoinSet<Result<(), Completion>>,
}

impl Master {
    /// Registers the master that runs in this container. One that runs elsewhere comes from
    /// [`Client::submit_unmanaged`](crate::Client::submit_unmanaged).
    pub async fn register() -> Result<Self, Error> {
        let secrets = std::env::var_os(SECRETS_DIR).ok_or_else(|| {
            Error::Refused(format!("${SECRETS_DIR} is not set; a master runs only in a cluster's container"))
        })?;
        let (config, _, channel) = open_resourcemanager(&Path::new(&secrets).join(MASTER_SECRET))?;
        Self::attach(channel, config.ca_certificate, true).await
    }

    /// Only a cluster that `lasts` is waited for when it is lost.
    pub(crate) async fn attach(channel: Channel, ca_certificate: String, lasts: bool) -> Result<Self, Error> {
        let patience = if lasts { PATIENCE } else { Duration::ZERO };
        let service = Service::new(channel);
        let (stream, mut first) = link::attach(service.clone(), patience).await?;
        let registered = required(first.registered.as_mut(), "registered")?;
        let (attempt, decided) = (required(registered.attempt, "attempt")?, registered.decided);
        let kept = std::mem::take(&mut registered.kept);
        let checkpoint = std::mem::take(&mut registered.checkpoint);
        let mut ledger = Ledger::default();
        kept.iter().filter_map(|grant| grant.container).for_each(|container| ledger.adopt(container));
        Ok(Self {
            service,
            link: Link::open(stream, first, &mut ledger),
            ledger,
            attempt,
            decided,
            kept,
            checkpoint,
            patience,
            nodes: Nodes::new(ca_certificate),
            spans: Spans::new(),
            starts: JoinSet::new(),
        })
    }

    /// The containers of earlier attempts that ran when this one registered, if the submission has
    /// `keep_containers`. They are now this master's: it hears of their ends, and may release them.
    pub fn kept(&self) -> &[Grant] {
        &self.kept
    }

    /// What an earlier attempt left in its last [`Report`], if anything.
    pub fn checkpoint(&self) -> &[u8] {
        &self.checkpoint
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
        &self.nodes.ca_certificate
    }

    /// States how many containers are wanted beyond the grants seen so far. It replaces the ask with the
    /// same priority and request id.
    pub fn ask(&mut self, ask: Ask) {
        self.ledger.ask(ask);
    }

    /// Starts a granted container. A failure to start comes back as its completion.
    pub fn start(&mut self, grant: Grant, launch: Launch) {
        let service = self.nodes.service(&grant);
        self.starts.spawn(nodes::start(service, grant, launch));
    }

    /// The node of a grant, for reading the application's logs and published files, or finding a free port.
    pub fn node(&mut self, grant: &Grant) -> Result<ContainerServiceClient<Channel>, Error> {
        Ok(self.nodes.service(grant)?)
    }

    /// Gives a container back, and stops it if it runs.
    pub fn release(&mut self, container: ContainerId) {
        self.ledger.release(container);
    }

    /// Replaces what users see of the application.
    pub fn report(&mut self, report: Report) {
        self.ledger.report(report);
    }

    /// Marks the timeline. A span that is `RUNNING` begins now in its container. One in another state ends
    /// that container's span, and needs only its `note` and `waited_millis` besides. Ids and times are filled in.
    pub fn mark(&mut self, span: Span) {
        self.spans.mark(span);
    }

    /// Waits for the next event. It may be cancelled, as in `select!`, without losing any.
    ///
    /// After an error the master should exit. [`Error::Killed`] means that its attempt is over, and
    /// [`Error::Unreachable`] that the ResourceManager has long been gone.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.ledger.next_event() {
                return Ok(event);
            }
            tokio::select! {
                step = self.link.step(&self.service, self.patience, &mut self.ledger) => step.map_err(dismissal)?,
                () = self.spans.step(&self.service, self.patience) => {}
                Some(start) = self.starts.join_next() => {
                    if let Ok(Err(Completion { container: Some(container), exit_status, diagnostics, .. })) = start {
                        self.ledger.abandon(container, exit_status, diagnostics);
                    }
                }
            }
        }
    }

    /// Durably records that the result is about to be published. From then on a kill is put off for 10
    /// minutes. If this fails, after a kill or because the attempt was replaced, publish nothing.
    pub async fn record_decision(&mut self) -> Result<(), Error> {
        let service = &self.service;
        let call = || async { service.clone().record_decision(Empty {}).await.map(drop) };
        until_answered(self.patience, call).await.map_err(dismissal)
    }

    /// Ends the application. Its containers, this one too, are stopped soon after.
    pub async fn unregister(self, outcome: Outcome) -> Result<(), Error> {
        let outcome = Outcome { spans: self.spans.into_last_batch(), ..outcome };
        let service = &self.service;
        let call = || async { service.clone().unregister(outcome.clone()).await.map(drop) };
        until_answered(self.patience, call).await.map_err(dismissal)
    }
}

fn dismissal(status: Status) -> Error {
    match status.code() {
        Code::FailedPrecondition => Error::Killed(status.message().into()),
        _ => status.into(),
    }
}
