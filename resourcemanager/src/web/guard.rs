//! What stands before every route that has data: it tells who calls, and bounds what one user can take.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{HeaderValue, WWW_AUTHENTICATE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use http_body_util::BodyExt;
use ryarn_proto::channel::http_token;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::{Caller, Handle};

/// More wait. A request counts until the connection has taken all of its answer.
const REQUESTS_PER_USER: usize = 16;
/// Above the largest submission.
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone)]
struct Guard {
    handle: Handle,
    authenticate: fn(&Handle, &str) -> Result<Caller, Status>,
    explain: fn(Status) -> Response,
    turns: Arc<Mutex<HashMap<Caller, Weak<Semaphore>>>>,
}

/// Opens `routes` to the tokens in users' `client.toml` alone. Each finds its [`Caller`] among the request's
/// extensions. `explain` words a refusal.
pub fn for_users(routes: Router, handle: &Handle, explain: fn(Status) -> Response) -> Router {
    let authenticate = |handle: &Handle, token: &str| handle.authenticate(token)?.user().map(Caller::User);
    guard(routes, Guard { handle: handle.clone(), authenticate, explain, turns: Arc::default() })
}

/// The same for browsers' sessions.
pub fn for_sessions(routes: Router, handle: &Handle, explain: fn(Status) -> Response) -> Router {
    let authenticate = Handle::authenticate_session;
    guard(routes, Guard { handle: handle.clone(), authenticate, explain, turns: Arc::default() })
}

fn guard(routes: Router, guard: Guard) -> Router {
    routes.route_layer(from_fn_with_state(guard, admit))
}

impl Guard {
    fn turns_of(&self, caller: &Caller) -> Arc<Semaphore> {
        let mut all = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(caller).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(REQUESTS_PER_USER));
            all.retain(|_, turns| turns.strong_count() > 0);
            all.insert(caller.clone(), Arc::downgrade(&turns));
            turns
        })
    }
}

struct Unsent {
    data: Bytes,
    _turn: Arc<Option<OwnedSemaphorePermit>>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

async fn admit(State(guard): State<Guard>, mut request: Request, next: Next) -> Response {
    let caller =
        match http_token(request.headers()).and_then(|token| (guard.authenticate)(&guard.handle, token)) {
            Ok(caller) => caller,
            Err(refusal) => {
                let mut response = (guard.explain)(refusal);
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                return response;
            }
        };
    let turn = Arc::new(guard.turns_of(&caller).acquire_owned().await.ok());
    request.extensions_mut().insert(caller);
    match to_bytes(std::mem::take(request.body_mut()), MAX_BODY_BYTES).await {
        Ok(body) => *request.body_mut() = body.into(),
        Err(cause) => {
            return (guard.explain)(Status::invalid_argument(format!(
                "cannot read the request's body: {cause}; it may have {} MiB, so put bulky data in a file",
                MAX_BODY_BYTES >> 20
            )));
        }
    }
    let hold = move |data| Bytes::from_owner(Unsent { data, _turn: turn.clone() });
    next.run(request).await.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}
