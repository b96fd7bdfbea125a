//! The node's one door for callers. Every operation takes the caller's identity, and is authorized here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ryarn_proto::token::{Key, Purpose, Verified};
use ryarn_proto::{
    ApplicationClaim, ApplicationId, Chunk, ContainerClaim, FileRange, Launch, LogChunk, ReadLogsRequest,
    Resources, Trust, required,
};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::account::Accounts;
use crate::clock::Clock;
use crate::driver::Input;
use crate::layout::{Disk, Layout};
use crate::lifecycle::{Presence, Refusal, Start};
use crate::logs::{self, Activity};
use crate::ports::Ports;
use crate::shuffle::Shuffle;

/// How long a call waits for a node that is just registering.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(5);

/// Far more than a reduce asks for at once. Each takes memory until it is sent.
const MAX_RANGES: usize = 10_000;

/// An answer that comes in pieces, and ends at the first error.
pub type Pieces<T> = ReceiverStream<Result<T, Status>>;

/// Someone who has shown an application's token. Only [`Handle::authenticate`] makes one.
#[derive(Clone)]
pub struct Caller {
    pub(crate) application: ApplicationId,
    pub(crate) user: String,
    pub(crate) generation: u64,
}

/// What masters, tasks and clients may ask of a node.
pub struct Handle {
    pub(crate) name: String,
    pub(crate) key: Key,
    pub(crate) clock: Clock,
    pub(crate) layout: Layout,
    pub(crate) disks: Vec<Disk>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) driver: mpsc::Sender<Input>,
    pub(crate) owner: watch::Receiver<Option<String>>,
    pub(crate) trust: watch::Receiver<Trust>,
    pub(crate) capacity: Resources,
    pub(crate) fetched_bytes: AtomicU64,
    pub(crate) registration: watch::Receiver<Option<(u64, u64)>>,
    pub(crate) log_activity: broadcast::WeakSender<Activity>,
    pub(crate) shuffle: Shuffle,
    pub(crate) ports: Ports,
}

impl Handle {
    /// Checks the token of a `NodeAccess`.
    pub fn authenticate(&self, token: &str) -> Result<Caller, Status> {
        let Verified { purpose, generation } = self.verify(token)?;
        let Purpose::Application(ApplicationClaim { id, user }) = purpose else {
            return Err(Status::permission_denied(
                "this is no application's token; use the one in `NodeAccess`",
            ));
        };
        self.refuse_if_revoked(&user, generation)?;
        Ok(Caller { application: required(id, "application")?, user, generation })
    }

    /// Starts a container that was granted to the caller's application.
    pub async fn start(&self, caller: &Caller, container_token: &str, launch: Launch) -> Result<(), Status> {
        let Purpose::Container(ContainerClaim { id, user, size, registration_number, origin }) =
            self.verify(container_token)?.purpose
        else {
            return Err(Status::permission_denied(
                "`container_token` is no container's; use the one in `Grant`",
            ));
        };
        let container = required(id, "container")?;
        if container.application_id() != caller.application || user != caller.user {
            let application = caller.application;
            return Err(Status::permission_denied(format!("{container} was not granted to {application}")));
        }
        // A grant can reach its master before the welcome that preceded it reaches the node.
        wait_briefly(&self.registration, |now| *now >= Some((container.epoch(), registration_number))).await;
        let start = Start { container, user, size: required(size, "size")?, origin, launch };
        self.ask(|answer| Input::Start(start, registration_number, answer)).await?.map_err(|refusal| match refusal {
            Refusal::Unregistered => self.unregistered(),
            Refusal::Lapsed => Status::failed_precondition(format!(
                "the grant of {container} has lapsed, because the node {} has registered again since; release \
                 it and ask for another",
                self.name
            )),
            Refusal::Finished => Status::failed_precondition(format!("{} has ended", caller.application)),
        })
    }

    /// Sends ranges of the files that the caller's application published, read with its user's rights.
    pub async fn fetch(&self, caller: &Caller, ranges: Vec<FileRange>) -> Result<Pieces<Chunk>, Status> {
        if ranges.len() > MAX_RANGES {
            return Err(Status::invalid_argument(format!("`ranges` has over {MAX_RANGES}; split the call")));
        }
        self.confirm(caller).await?;
        let account = self.accounts.find(&caller.user).await;
        let account = account.map_err(|error| Status::permission_denied(format!("{error:#}")))?;
        let bytes = ranges.iter().map(|range| range.length).fold(0, u64::saturating_add);
        self.fetched_bytes.fetch_add(bytes, Ordering::Relaxed);
        let folders = self.disks.iter().map(|disk| disk.shared(caller.application)).collect();
        Ok(self.shuffle.serve(folders, account, ranges))
    }

    /// Sends the logs of the caller's application, and with `follow` whatever is added until it finishes.
    pub async fn read_logs(
        self: &Arc<Self>,
        caller: &Caller,
        request: ReadLogsRequest,
    ) -> Result<Pieces<LogChunk>, Status> {
        self.confirm(caller).await?;
        Ok(logs::read(self.clone(), caller.application, request))
    }

    /// A TCP port that is free on this node, and was not handed out lately.
    pub fn free_port(&self, _: &Caller) -> Result<u16, Status> {
        self.ports.take().map_err(|cause| {
            Status::resource_exhausted(format!("the node {} finds no free port: {cause}", self.name))
        })
    }

    pub(crate) async fn presence(&self, application: ApplicationId) -> Result<Presence, Status> {
        self.ask(|answer| Input::Presence(application, answer)).await
    }

    pub(crate) fn shutting_down(&self) -> Status {
        Status::unavailable(format!("the node {} is shutting down", self.name))
    }

    /// Until its first welcome, the node cannot know who has been revoked.
    async fn confirm(&self, caller: &Caller) -> Result<(), Status> {
        if !wait_briefly(&self.owner, Option::is_some).await {
            return Err(self.unregistered());
        }
        self.refuse_if_revoked(&caller.user, caller.generation)
    }

    fn verify(&self, token: &str) -> Result<Verified, Status> {
        Ok(self.key.verify_at(token, &self.name, self.clock.now())?)
    }

    pub(crate) async fn ask<T>(
        &self,
        question: impl FnOnce(oneshot::Sender<T>) -> Input,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        self.driver.send(question(answer)).await.map_err(|_| self.shutting_down())?;
        answered.await.map_err(|_| self.shutting_down())
    }

    pub(crate) fn unregistered(&self) -> Status {
        Status::unavailable(format!("the node {} cannot reach its ResourceManager; try again", self.name))
    }
}

async fn wait_briefly<T>(value: &watch::Receiver<T>, condition: impl FnMut(&T) -> bool) -> bool {
    let mut value = value.clone();
    tokio::time::timeout(REGISTRATION_PATIENCE, value.wait_for(condition)).await.is_ok_and(|met| met.is_ok())
}
