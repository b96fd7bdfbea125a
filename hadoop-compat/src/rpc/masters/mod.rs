//! `ApplicationMasterProtocol`. Hadoop's masters poll, so a task holds each one's native stream on its behalf.

mod books;
mod demand;
mod session;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prost::Message;
use ryarn_hadoop_wire::{
    AllocateAnswer, AllocateRequest, Done, FinishRequest, MethodHeader, RegisterAnswer, RegisterRequest, Site,
};
use ryarn_proto::{ApplicationState, AttemptId, FinalStatus, Outcome};
use ryarn_resourcemanager::{Caller, Handle};
use tokio::sync::{mpsc, oneshot};
use tonic::{Code, Status};

use self::session::{Poll, Session};
use super::fault::{Fault, NO_ATTEMPT, NOT_REGISTERED, decode};
use super::survey::Room;

/// A survey looks at every node, so the masters share one for this long.
const SURVEY_LIFETIME: Duration = Duration::from_millis(250);
/// Hadoop's final status for work that ended, neither well nor badly.
const ENDED: i32 = 4;

pub struct Masters {
    handle: Handle,
    sessions: Mutex<HashMap<AttemptId, mpsc::Sender<Poll>>>,
    room: tokio::sync::Mutex<Option<(Instant, Arc<Room>)>>,
}

/// A master that is told that its attempt is over shuts down.
fn dismissal(status: Status) -> Fault {
    match status.code() {
        Code::FailedPrecondition | Code::NotFound => Fault::new(NO_ATTEMPT, status.message()),
        _ => status.into(),
    }
}

impl Masters {
    pub fn new(handle: Handle) -> Self {
        Self { handle, sessions: Mutex::default(), room: Default::default() }
    }

    pub async fn call(
        self: &Arc<Self>,
        caller: Caller,
        site: &Site,
        header: &MethodHeader,
        request: &[u8],
    ) -> Result<Vec<u8>, Fault> {
        let Caller::Master(attempt) = caller else {
            return Err(
                Status::permission_denied("this call needs the token of an application's master").into()
            );
        };
        Ok(match &*header.method {
            "registerApplicationMaster" => {
                self.register(attempt, site, decode(request)?).await?.encode_to_vec()
            }
            "allocate" => self.allocate(attempt, decode(request)?).await?.encode_to_vec(),
            "finishApplicationMaster" => self.finish(attempt, decode(request)?).await?.encode_to_vec(),
            _ => return Err(Fault::no_such_method(header)),
        })
    }

    /// As with a native stream, a second registration replaces the first.
    async fn register(
        self: &Arc<Self>,
        attempt: AttemptId,
        site: &Site,
        request: RegisterRequest,
    ) -> Result<RegisterAnswer, Fault> {
        if !request.placement_constraints.is_empty() {
            return Err(Fault::unsupported("placement constraints"));
        }
        let room = self.room(attempt).await?;
        let (session, answer) =
            Session::open(&self.handle, attempt, site.clone(), request, room).await.map_err(dismissal)?;
        let (sender, polls) = mpsc::channel(1);
        self.sessions().insert(attempt, sender);
        let masters = self.clone();
        tokio::spawn(async move {
            session.run(polls).await;
            let mut sessions = masters.sessions();
            if sessions.get(&attempt).is_some_and(mpsc::Sender::is_closed) {
                sessions.remove(&attempt);
            }
        });
        Ok(answer)
    }

    async fn allocate(&self, attempt: AttemptId, request: AllocateRequest) -> Result<AllocateAnswer, Fault> {
        let (session, response_id) = (self.sessions().get(&attempt).cloned(), request.response_id);
        let (reply, answer) = oneshot::channel();
        if let Some(session) = session
            && session.send(Poll { request, room: self.room(attempt).await?, reply }).await.is_ok()
            && let Ok(answer) = answer.await
        {
            return answer;
        }
        let particulars = self
            .handle
            .particulars(&Caller::Master(attempt), attempt.application_id())
            .await
            .map_err(dismissal)?;
        match (particulars.application.attempt == attempt.number, particulars.outcome) {
            (true, ApplicationState::Unspecified) => {
                Err(Fault::new(NOT_REGISTERED, format!("{attempt} must register")))
            }
            // It has unregistered, and another of its threads still polls.
            (true, ApplicationState::Finished) => {
                Ok(AllocateAnswer { response_id: books::after(response_id), ..AllocateAnswer::default() })
            }
            _ => Err(Fault::new(NO_ATTEMPT, format!("{attempt} is over"))),
        }
    }

    async fn finish(&self, attempt: AttemptId, request: FinishRequest) -> Result<Done, Fault> {
        let caller = Caller::Master(attempt);
        let FinishRequest { mut diagnostics, tracking_url, status } = request;
        let status = match FinalStatus::try_from(status) {
            _ if status == ENDED => FinalStatus::Succeeded,
            Ok(FinalStatus::Undefined) | Err(_) => {
                diagnostics.insert_str(0, "its master gave no final status. ");
                FinalStatus::Failed
            }
            Ok(status) => status,
        };
        let particulars =
            self.handle.particulars(&caller, attempt.application_id()).await.map_err(dismissal)?;
        let mut report = particulars.application.report.unwrap_or_default();
        report.tracking_url = books::with_scheme(tracking_url);
        if status == FinalStatus::Succeeded {
            report.phases.iter_mut().for_each(|phase| phase.progress = 1.0);
        }
        let outcome =
            Outcome { status: status.into(), diagnostics, report: Some(report), ..Outcome::default() };
        self.handle.unregister(&caller, outcome).await.map_err(dismissal)?;
        Ok(Done { done: true })
    }

    async fn room(&self, attempt: AttemptId) -> Result<Arc<Room>, Status> {
        let mut latest = self.room.lock().await;
        if let Some((_, room)) = latest.as_ref().filter(|(taken, _)| taken.elapsed() < SURVEY_LIFETIME) {
            return Ok(room.clone());
        }
        let room = Arc::new(Room::new(self.handle.survey(&Caller::Master(attempt)).await?));
        Ok(latest.insert((Instant::now(), room)).1.clone())
    }

    fn sessions(&self) -> MutexGuard<'_, HashMap<AttemptId, mpsc::Sender<Poll>>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
