//! The one way into a running ResourceManager. Every method takes the caller, and decides what it may do:
//! a user has full access to the user's own applications, a queue's admins to those in it, the owner to
//! all, and the rest are only listed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ryarn_proto::{
    Application, ApplicationId, ApplicationState, Chunk, DownloadRequest, FromMaster, FromNode, KeyHolder,
    ListApplicationsRequest, ListApplicationsResponse, NewApplicationResponse, Node, NodeAccess, Outcome,
    Submission, SubmissionKey, SubmitResponse, ToMaster, ToNode,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::access::QueueFile;
use crate::cluster::{Event, check_name};
use crate::collected_logs::Collection;
use crate::credentials::{Caller, Credentials};
use crate::driver::{Call, Driver};
use crate::links::Opened;
use crate::role::Role;
use crate::sessions::Sessions;
use crate::timelines::Timelines;
use crate::uploads::Uploads;

/// With the longest diagnostics, a page still fits in one gRPC message.
pub(crate) const PAGE: usize = 128;
/// A peer whose message took the core this long rests for a multiple of that time. The core may merely have
/// been paused, so the rest stays far below any expiry.
const COSTLY: Duration = Duration::from_millis(1);
const REST_FACTOR: u32 = 9;
const MAX_REST: Duration = Duration::from_millis(100);

/// Messages towards a peer. An error is the last.
type Outgoing<Message> = mpsc::Receiver<Result<Message, Status>>;

/// A cheap, cloneable connection to a ResourceManager in this process.
#[derive(Clone)]
pub struct Handle {
    pub(crate) inbox: mpsc::Sender<Call>,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) uploads: Arc<Uploads>,
    pub(crate) owner: Arc<str>,
    pub(crate) queue_file: Arc<QueueFile>,
    pub(crate) collection: Option<Arc<Collection>>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) timelines: Arc<Timelines>,
    pub(crate) role: Arc<Role>,
    pub(crate) hadoop_addresses: Arc<str>,
}

pub(crate) fn unknown(id: ApplicationId) -> Status {
    Status::not_found(format!(
        "this cluster has no {id}, or has forgotten it; `ryarn app list` shows what it has"
    ))
}

pub(crate) fn stopped<Cause>(_: Cause) -> Status {
    Status::unavailable("the ResourceManager is stopping, or is a standby")
}

impl Handle {
    /// False on a standby, which refuses every call as unavailable.
    pub fn leads(&self) -> bool {
        self.role.leads()
    }

    /// Tells whose token this is.
    pub fn authenticate(&self, token: &str) -> Result<Caller, Status> {
        // A standby has not heard of the latest revocations.
        self.role.require_lead()?;
        self.credentials.authenticate(token)
    }

    pub(crate) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(Box::new(|driver| drop(reply.send(work(driver))))).await.map_err(stopped)?;
        answer.await.map_err(stopped)?
    }

    /// Feeds an event about an application, and answers once its record is durable.
    async fn commit(&self, id: ApplicationId, event: Event) -> Result<(), Status> {
        let saved = self.call(move |driver| driver.handle(event).map(|()| driver.when_saved(id))).await?;
        saved.await.map_err(stopped)
    }

    /// Issues an id, and says which of the user's `uploads` are not there yet.
    pub async fn new_application(
        &self,
        caller: &Caller,
        uploads: Vec<String>,
    ) -> Result<NewApplicationResponse, Status> {
        let (user, named) = (caller.user()?, uploads.clone());
        let name = user.clone();
        let id = self.call(move |driver| driver.cluster.issue_id(&name, uploads)).await?;
        let missing_uploads = self.uploads.missing(&user, named).await?;
        Ok(NewApplicationResponse { id: Some(id), missing_uploads })
    }

    /// Stores one of the user's files, and returns its hash.
    pub async fn upload(
        &self,
        caller: &Caller,
        chunks: impl Stream<Item = Result<Chunk, Status>> + Unpin,
    ) -> Result<String, Status> {
        self.role.require_lead()?;
        self.uploads.clone().receive(caller.user()?, chunks).await
    }

    /// Returns once the application is stored durably.
    pub async fn submit(
        &self,
        caller: &Caller,
        mut submission: Submission,
    ) -> Result<SubmitResponse, Status> {
        let id = submission.id.unwrap_or_default();
        let is_unmanaged = submission.unmanaged;
        let who = self.identify(caller).await?;
        let accept = move |driver: &mut Driver| {
            // A repeat is answered as the first was, whatever has become of its queue since.
            if driver.cluster.record(id).is_none() {
                check_name(&submission.queue, "queue")?;
                submission.queue = driver.cluster.queues().route(&who, &submission.queue)?.into();
            }
            driver.handle(Event::Submit(who.user, Box::new(submission))).map(|()| driver.when_saved(id))
        };
        self.call(accept).await?.await.map_err(stopped)?;
        let master_token = is_unmanaged.then(|| self.credentials.master_token(id.attempt(1)));
        Ok(SubmitResponse { master_token: master_token.unwrap_or_default() })
    }

    /// The caller's application that holds the key, once that is stored durably.
    pub async fn find_key(&self, caller: &Caller, key: SubmissionKey) -> Result<KeyHolder, Status> {
        let user = caller.user()?;
        let find = move |driver: &mut Driver| {
            let holder = driver.cluster.key_holder(&user, &key).unwrap_or_default();
            Ok((driver.when_saved(holder.id.unwrap_or_default()), holder))
        };
        let (saved, holder) = self.call(find).await?;
        saved.await.map(|()| holder).map_err(stopped)
    }

    /// Follows an application. The channel closes after its final state.
    pub async fn watch(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<watch::Receiver<Application>, Status> {
        let viewer = self.identify(caller).await?;
        self.call(move |driver| {
            viewer.record(&driver.cluster, id)?;
            let current = driver.cluster.application(id).ok_or_else(|| unknown(id))?;
            Ok(driver.watch(id, current))
        })
        .await
    }

    /// Starts to end an application, and returns once that is durable.
    pub async fn kill(&self, caller: &Caller, id: ApplicationId) -> Result<(), Status> {
        let viewer = self.identify(caller).await?;
        let name = self.call(move |driver| viewer.record(&driver.cluster, id).map(|_| viewer.user)).await?;
        self.commit(id, Event::Kill(id, name)).await
    }

    /// One page of applications. Other users' come without reports or diagnostics, which may quote their data.
    pub async fn list_applications(
        &self,
        caller: &Caller,
        request: ListApplicationsRequest,
    ) -> Result<ListApplicationsResponse, Status> {
        let viewer = self.identify(caller).await?;
        let mut states: Vec<ApplicationState> = (request.states.iter())
            .map(|&state| state.try_into())
            .collect::<Result<_, _>>()
            .map_err(|_| Status::invalid_argument("the field `states` holds an unknown state"))?;
        states.sort();
        self.call(move |Driver { cluster, .. }| {
            let is_wanted = |state| states.is_empty() || states.binary_search(&state).is_ok();
            let mut ids =
                cluster.application_ids(request.after).filter(|&id| cluster.state(id).is_some_and(is_wanted));
            let applications: Vec<_> =
                ids.by_ref().take(PAGE).filter_map(|id| viewer.listed(cluster, id)).collect();
            let next = ids.next().and_then(|_| applications.last()?.id);
            Ok(ListApplicationsResponse { applications, next })
        })
        .await
    }

    /// Every node that has registered.
    pub async fn list_nodes(&self, caller: &Caller) -> Result<Vec<Node>, Status> {
        caller.user()?;
        self.call(|driver| Ok(driver.cluster.nodes())).await
    }

    /// Leave to read an application's logs, on each node that has some.
    pub async fn locate_logs(&self, caller: &Caller, id: ApplicationId) -> Result<Vec<NodeAccess>, Status> {
        let viewer = self.identify(caller).await?;
        let reader = viewer.user.clone();
        let find = move |Driver { cluster, .. }: &mut Driver| {
            viewer.record(cluster, id).map(|_| cluster.log_nodes(id))
        };
        let nodes = self.call(find).await?;
        Ok(nodes.into_iter().map(|node| self.credentials.log_access(node, id, &reader)).collect())
    }

    /// Registers a node with the first of its messages, and serves it until either side ends the stream.
    pub async fn attach_node(
        &self,
        caller: &Caller,
        mut incoming: impl Stream<Item = Result<FromNode, Status>> + Send + Unpin + 'static,
    ) -> Result<Outgoing<ToNode>, Status> {
        let name = caller.node()?;
        let first = incoming.try_next().await?.unwrap_or_default();
        let peer = name.clone();
        let attach = move |driver: &mut Driver| {
            driver.handle(Event::NodeAttached(peer.clone(), first)).map(|()| driver.nodes.open(peer))
        };
        let Opened { id, outgoing, closed } = self.call(attach).await?;
        let mut gap_millis = 0;
        self.relay(incoming, closed, move |driver, message| match message {
            _ if !driver.nodes.is_current(&name, id) => {}
            Ok(message) => driver.hear_node(name.clone(), message, &mut gap_millis),
            Err(end) => {
                driver.nodes.close(&name, end);
                driver.note(Event::NodeDetached(name.clone()));
            }
        });
        Ok(outgoing)
    }

    /// Reads an upload for a node, if its user has a live application.
    pub async fn download(
        &self,
        caller: &Caller,
        request: DownloadRequest,
    ) -> Result<Outgoing<Chunk>, Status> {
        caller.node()?;
        let user = request.user.clone();
        if !self.call(move |driver| Ok(driver.cluster.has_live_application(&user))).await? {
            return Err(Status::permission_denied(format!("{:?} has no live application", request.user)));
        }
        self.uploads.send(&request.user, &request.hash).await
    }

    /// Registers a master, and serves it until either side ends the stream.
    pub async fn attach_master(
        &self,
        caller: &Caller,
        incoming: impl Stream<Item = Result<FromMaster, Status>> + Send + Unpin + 'static,
    ) -> Result<Outgoing<ToMaster>, Status> {
        let attempt = caller.master()?;
        let attach = move |driver: &mut Driver| {
            driver.handle(Event::MasterAttached(attempt)).map(|()| driver.masters.open(attempt))
        };
        let Opened { id, outgoing, closed } = self.call(attach).await?;
        self.relay(incoming, closed, move |driver, message| {
            if driver.masters.is_current(&attempt, id)
                && let Err(end) =
                    message.and_then(|message| driver.handle(Event::MasterSaid(attempt, message)))
            {
                driver.masters.close(&attempt, end);
                driver.note(Event::MasterDetached(attempt));
            }
        });
        Ok(outgoing)
    }

    /// Durably records that the calling master is about to publish its result.
    pub async fn record_decision(&self, caller: &Caller) -> Result<(), Status> {
        let attempt = caller.master()?;
        self.commit(attempt.application_id(), Event::RecordDecision(attempt)).await
    }

    /// Durably records the outcome of the calling master's application.
    pub async fn unregister(&self, caller: &Caller, mut outcome: Outcome) -> Result<(), Status> {
        let (attempt, spans) = (caller.master()?, outcome.spans.take());
        let conclude = move |driver: &mut Driver| {
            let is_first = driver.cluster.is_current(attempt);
            driver.handle(Event::Unregister(attempt, outcome))?;
            Ok((is_first, driver.when_saved(attempt.application_id())))
        };
        let (is_first, saved) = self.call(conclude).await?;
        if let Some(spans) = spans.filter(|_| is_first) {
            self.add_last_spans(attempt, spans);
        }
        saved.await.map_err(stopped)
    }

    /// Has the driver `deliver` each of a peer's messages, and then an error for the end of its stream. A
    /// peer has one message in the inbox at a time, and waits after a costly one, so one that floods cannot
    /// crowd out the others.
    fn relay<Message: Send + 'static>(
        &self,
        mut incoming: impl Stream<Item = Result<Message, Status>> + Send + Unpin + 'static,
        mut closed: oneshot::Receiver<()>,
        mut deliver: impl FnMut(&mut Driver, Result<Message, Status>) + Send + 'static,
    ) {
        let handle = self.clone();
        tokio::spawn(async move {
            loop {
                let message = tokio::select! {
                    biased;
                    _ = &mut closed => return,
                    next = incoming.next() => next.unwrap_or_else(|| Err(Status::cancelled("the caller ended the stream"))),
                };
                let delivered = handle.call(move |driver| {
                    let started = Instant::now();
                    deliver(driver, message);
                    Ok((deliver, started.elapsed()))
                });
                let Ok((returned, cost)) = delivered.await else { return };
                deliver = returned;
                if cost >= COSTLY {
                    tokio::time::sleep((cost * REST_FACTOR).min(MAX_REST)).await;
                }
            }
        });
    }
}
