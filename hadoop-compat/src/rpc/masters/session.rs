//! The task that stands between one master's polls and its native stream.

use std::sync::Arc;
use std::time::Duration;

use ryarn_hadoop_wire::{AllocateAnswer, AllocateRequest, RegisterAnswer, RegisterRequest, Site};
use ryarn_proto::{AttemptId, FromMaster, ToMaster};
use ryarn_resourcemanager::{Caller, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::books::{Books, Heard, Identity};
use crate::rpc::fault::{Fault, INVALID_SIZE};
use crate::rpc::survey::Room;

/// Hadoop's default. After it the stream is dropped, and the ResourceManager soon gives the master up.
const MAX_SILENCE: Duration = Duration::from_secs(600);
/// A poll that asks for more waits this long for grants, which would otherwise wait for the next poll.
const GRANT_PATIENCE: Duration = Duration::from_millis(20);

/// One `allocate`. It goes unanswered if the stream has ended.
pub struct Poll {
    pub request: AllocateRequest,
    pub room: Arc<Room>,
    pub reply: oneshot::Sender<Result<AllocateAnswer, Fault>>,
}

pub struct Session {
    books: Books,
    outgoing: mpsc::Sender<Result<FromMaster, Status>>,
    incoming: mpsc::Receiver<Result<ToMaster, Status>>,
}

fn ended() -> Status {
    Status::unavailable("the ResourceManager is stopping")
}

impl Session {
    pub async fn open(
        handle: &Handle,
        attempt: AttemptId,
        site: Site,
        request: RegisterRequest,
        room: Arc<Room>,
    ) -> Result<(Self, RegisterAnswer), Status> {
        let caller = Caller::Master(attempt);
        let particulars = handle.particulars(&caller, attempt.application_id()).await?;
        let (outgoing, messages) = mpsc::channel(1);
        let mut incoming = handle.attach_master(&caller, ReceiverStream::new(messages)).await?;
        let greeting = incoming.recv().await.ok_or_else(ended)??;
        let (user, queue) = (particulars.application.user, particulars.application.queue);
        let identity = Identity { attempt, user, queue, priority: particulars.priority, site };
        let (books, answer) = Books::open(identity, request, greeting, room);
        let mut session = Self { books, outgoing, incoming };
        session.send().await?;
        Ok((session, answer))
    }

    /// Serves polls until the stream ends, or they do.
    pub async fn run(mut self, mut polls: mpsc::Receiver<Poll>) -> Option<()> {
        let mut deadline = Instant::now() + MAX_SILENCE;
        loop {
            tokio::select! {
                biased;
                message = self.incoming.recv() => self.books.receive(message?.ok()?),
                poll = polls.recv() => {
                    let Poll { request, room, reply } = poll?;
                    deadline = Instant::now() + MAX_SILENCE;
                    match self.answer(request, room).await {
                        Ok(answer) => drop(reply.send(answer)),
                        Err(end) if end.code() == Code::InvalidArgument => {
                            return reply.send(Err(Fault::new(INVALID_SIZE, end.message()))).ok();
                        }
                        Err(_) => return None,
                    }
                }
                () = sleep_until(deadline) => return None,
            }
        }
    }

    /// The outer error is the end of the stream.
    async fn answer(
        &mut self,
        request: AllocateRequest,
        room: Arc<Room>,
    ) -> Result<Result<AllocateAnswer, Fault>, Status> {
        let awaits_grants = match self.books.hear(request, room) {
            Ok(Heard::Repeat(answer)) => return Ok(Ok(*answer)),
            Ok(Heard::New { awaits_grants }) => awaits_grants,
            Err(fault) => return Ok(Err(fault)),
        };
        self.send().await?;
        if awaits_grants && let Ok(message) = timeout(GRANT_PATIENCE, self.incoming.recv()).await {
            self.books.receive(message.ok_or_else(ended)??);
        }
        Ok(Ok(self.books.answer()))
    }

    async fn send(&mut self) -> Result<(), Status> {
        let Some(message) = self.books.take_message() else { return Ok(()) };
        self.outgoing.send(Ok(message)).await.map_err(|_| ended())
    }
}
