//! The one way into a running ResourceManager. Every method takes the caller, and decides what it may do:
//! a user has full access to the user's own applications, a queue's admins to those in it, the owner to
//! all, and the rest are only listed.

use std::sync::Arc;

use ryarn_proto::{
    Application, ApplicationId, ApplicationState, Chunk, DownloadRequest, KeyHolder, ListApplicationsRequest,
    ListApplicationsResponse, NewApplicationResponse, Node, NodeAccess, Outcome, Submission, SubmissionKey,
    SubmitResponse,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::Stream;
use tonic::Status;

use crate::cluster::{Event, check_name};
use crate::collected_logs::Collection;
use crate::credentials::{Caller, Credentials};
use crate::driver::{Call, Driver};
use crate::leadership::Leadership;
use crate::queue_file::QueueFile;
use crate::sessions::Sessions;
use crate::timelines::Timelines;
use crate::uploads::Uploads;

/// With the longest diagnostics, a page still fits in one gRPC message.
pub(crate) const PAGE: usize = 128;

/// Messages towards a peer. An error is the last.
pub(crate) type Outgoing<Message> = mpsc::Receiver<Result<Message, Status>>;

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
    pub(crate) leadership: Arc<Leadership>,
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
        self.leadership.leads()
    }

    /// Tells whose token this is.
    pub fn authenticate(&self, token: &str) -> Result<Caller, Status> {
        // A standby has not heard of the latest revocations.
        self.leadership.require_lead()?;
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
        Ok(NewApplicationResponse { id: Some(id), missing_uploads, upload_quota: self.uploads.quota })
    }

    /// Stores one of the user's files, and returns its hash.
    pub async fn upload(
        &self,
        caller: &Caller,
        chunks: impl Stream<Item = Result<Chunk, Status>> + Unpin,
    ) -> Result<String, Status> {
        self.leadership.require_lead()?;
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
            Ok(driver.watchers.watch(id, current))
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
            // The history may be long, and has only final states.
            let all: &mut dyn Iterator<Item = ApplicationId> =
                match states.is_empty() || states.iter().any(|state| state.is_final()) {
                    true => &mut cluster.application_ids(request.after),
                    false => &mut cluster.live_ids(request.after),
                };
            let mut ids = all.filter(|&id| cluster.state(id).is_some_and(is_wanted));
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
}
