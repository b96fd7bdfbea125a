//! Bounds what one user or master can take of the daemon, by flooding it or by never reading its answers.
//!
//! A call waits for its caller's turn before its body is read. An answer counts against its caller until the
//! connection has taken it.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyStream, StreamBody};
use ryarn_proto::callers::{WhileHeld, hold_until_sent};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::StreamExt;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{Body as _, BoxFuture, Service};
use tonic::server::NamedService;

use crate::Caller;

/// More than one `Watch` for each application that a user can have.
const OPEN_CALLS: usize = 16_384;
/// Each may hold a window of unread request. Ordinary clients make one call at a time.
const WAITING_CALLS: usize = 2048;
/// With this many waiting, each turn starts with a pause: 50 listings a second, and 200 other calls.
const BACKLOG_OF_A_FLOOD: usize = 128;
const FLOOD_PAUSE: Duration = Duration::from_millis(20);
const UNREAD_BYTES: usize = 32 << 20;

/// One caller's share.
pub struct Allowance {
    open: Arc<Semaphore>,
    waiting: Semaphore,
    unread_bytes: Arc<Semaphore>,
    /// Lanes, so that slow uploads or writes never keep their own user from looking or killing.
    uploads: Semaphore,
    writes: Semaphore,
    listings: Semaphore,
    other_calls: Semaphore,
}

impl Allowance {
    fn new() -> Self {
        Self {
            open: Arc::new(Semaphore::new(OPEN_CALLS)),
            waiting: Semaphore::new(WAITING_CALLS),
            unread_bytes: Arc::new(Semaphore::new(UNREAD_BYTES)),
            uploads: Semaphore::new(8),
            // They wait for the disk, and those that wait together share one sync.
            writes: Semaphore::new(32),
            listings: Semaphore::new(1),
            other_calls: Semaphore::new(4),
        }
    }

    fn lane(&self, path: &str) -> &Semaphore {
        match path.rsplit('/').next() {
            Some("Upload") => &self.uploads,
            Some("Submit" | "Kill") => &self.writes,
            Some(method) if method.starts_with("List") => &self.listings,
            _ => &self.other_calls,
        }
    }
}

/// The allowances of those who have calls open.
pub type Allowances = WhileHeld<Caller, Allowance>;

struct OpenCall {
    allowance: Arc<Allowance>,
    _open: OwnedSemaphorePermit,
}

/// Counts each piece of an answer against its caller, for as long as it is in memory.
fn charged(answer: Body, call: OpenCall) -> Body {
    // A refusal is all in its headers, which must end the stream.
    if answer.is_end_stream() {
        return answer;
    }
    let call = Arc::new(call);
    Body::new(StreamBody::new(BodyStream::new(answer).map(move |frame| {
        let frame = frame?;
        let Some(data) = frame.data_ref() else { return Ok(frame) };
        let bytes = u32::try_from(data.len()).unwrap_or(u32::MAX);
        let unread = (call.allowance.unread_bytes.clone().try_acquire_many_owned(bytes))
            .map_err(|_| Status::resource_exhausted("the caller leaves too many answers unread"))?;
        Ok::<_, Status>(frame.map_data(|data| hold_until_sent(data, (unread, call.clone()))))
    })))
}

/// A service whose callers, already authenticated, each keep to their allowance.
#[derive(Clone)]
pub struct Throttled<S> {
    pub service: S,
    pub allowances: Arc<Allowances>,
}

impl<S: NamedService> NamedService for Throttled<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Throttled<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let allowance =
            request.extensions().get().map(|caller| self.allowances.get_or_make(caller, Allowance::new));
        let mut service = self.service.clone();
        Box::pin(async move {
            let Some(allowance) = allowance else { return service.call(request).await };
            let (Ok(_open), Ok(waiting)) =
                (allowance.open.clone().try_acquire_owned(), allowance.waiting.try_acquire())
            else {
                return Ok(Status::resource_exhausted(format!(
                    "one user may have {OPEN_CALLS} calls open and {WAITING_CALLS} waiting; make fewer at once"
                ))
                .into_http());
            };
            let _turn = allowance.lane(request.uri().path()).acquire().await;
            drop(waiting);
            if allowance.waiting.available_permits() < WAITING_CALLS - BACKLOG_OF_A_FLOOD {
                tokio::time::sleep(FLOOD_PAUSE).await;
            }
            let answer = service.call(request).await?;
            Ok(answer.map(|body| charged(body, OpenCall { allowance: allowance.clone(), _open })))
        })
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};
    use tonic::Code;
    use tonic::codegen::Bytes;

    use super::*;

    /// Answers with a MiB, or for `/Upload` never.
    #[derive(Clone)]
    struct Talker;

    impl Service<Request<Body>> for Talker {
        type Response = Response<Body>;
        type Error = Infallible;
        type Future = BoxFuture<Self::Response, Infallible>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, request: Request<Body>) -> Self::Future {
            if request.uri() == "/Upload" {
                return Box::pin(std::future::pending());
            }
            Box::pin(async { Ok(Response::new(Body::new(Full::new(Bytes::from(vec![0; 1 << 20]))))) })
        }
    }

    fn call(
        service: &mut Throttled<Talker>,
        user: &str,
        path: &str,
    ) -> BoxFuture<Response<Body>, Infallible> {
        service.call(Request::post(path).extension(Caller::User(user.into())).body(Body::empty()).unwrap())
    }

    async fn answer(service: &mut Throttled<Talker>, user: &str) -> Result<Bytes, Status> {
        let frame = call(service, user, "/Watch").await.unwrap().frame().await.unwrap()?;
        Ok(frame.into_data().unwrap())
    }

    #[tokio::test]
    async fn unread_answers_use_up_their_own_callers_allowance_until_they_are_read() {
        let service = &mut Throttled { service: Talker, allowances: Arc::default() };
        let mut unread = Vec::new();
        for _ in 0..UNREAD_BYTES >> 20 {
            unread.push(answer(service, "ann").await.unwrap());
        }
        assert_eq!(answer(service, "ann").await.unwrap_err().code(), Code::ResourceExhausted);
        answer(service, "bob").await.unwrap();
        unread.pop();
        answer(service, "ann").await.unwrap();
    }

    #[tokio::test]
    async fn a_flood_is_refused_and_others_are_served() {
        let service = &mut Throttled { service: Talker, allowances: Arc::default() };
        let mut flood = tokio::task::JoinSet::new();
        for _ in 0..2 * WAITING_CALLS {
            flood.spawn(call(service, "ann", "/Upload"));
        }
        let refusal = flood.join_next().await.unwrap().unwrap().unwrap();
        assert_eq!(Status::from_header_map(refusal.headers()).unwrap().code(), Code::ResourceExhausted);
        answer(service, "bob").await.unwrap();
    }
}
