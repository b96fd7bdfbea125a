//! What stands before every route that has data: it tells who calls, and bounds what one user can take.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{HeaderValue, WWW_AUTHENTICATE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use http_body_util::BodyExt;
use ryarn_proto::callers::{WhileHeld, hold_until_sent};
use ryarn_proto::channel::http_token;
use tokio::sync::Semaphore;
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
    turns: Arc<WhileHeld<Caller, Semaphore>>,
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
    let turns = guard.turns.get_or_make(&caller, || Semaphore::new(REQUESTS_PER_USER));
    let turn = Arc::new(turns.acquire_owned().await.ok());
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
    let hold = move |data| hold_until_sent(data, turn.clone());
    next.run(request).await.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}
