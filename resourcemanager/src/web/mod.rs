//! The web pages, and the HTTP server that they share with tools' routes.
//!
//! The pages are fixed files that hold no data. Their script fetches it from `api`, with a session's token
//! that it keeps in the browser's storage. There are no cookies: browsers send those to every port of a host,
//! and so to any user's program there, and with requests that other sites cause.

mod api;
mod guard;
mod logs;
mod server;
mod timeline;
mod tls;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
pub use guard::for_users;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use self::server::Server;
use crate::{Config, Handle, metrics};

const SCRIPT: &str = concat!(
    include_str!("assets/dom.js"),
    include_str!("assets/format.js"),
    include_str!("assets/cluster.js"),
    include_str!("assets/applications.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/logs.js"),
    include_str!("assets/application.js"),
    include_str!("assets/main.js"),
);

/// Serves the pages, the metrics and the routes `for_tools`, for as long as the runtime lasts.
pub fn serve(config: &Config, handle: &Handle, for_tools: Router) -> anyhow::Result<()> {
    let server = Server::bind(config, &handle.credentials)?;
    tracing::info!(url = server.url, "serving the pages; `ryarn ui` prints a sign-in link");
    let _ = handle.sessions.url.set(server.url.clone());
    let routes = files(handle).merge(api::routes(handle)).merge(metrics::routes(handle)).merge(for_tools);
    tokio::spawn(server.run(routes));
    Ok(())
}

/// All that needs no credential. The addresses are Hadoop's, so that tools' links work.
fn files(handle: &Handle) -> Router {
    let file =
        |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/", get(|| async { Redirect::temporary("/cluster") }))
        .route("/cluster", get(frame))
        .route("/cluster/", get(frame))
        .route("/cluster/{*page}", get(frame))
        .route("/assets/pages.js", file("text/javascript; charset=utf-8", SCRIPT))
        .route("/assets/pages.css", file("text/css; charset=utf-8", include_str!("assets/pages.css")))
        .route("/assets/icon.svg", file("image/svg+xml", include_str!("assets/icon.svg")))
        .with_state(handle.clone())
}

/// Load balancers and Hadoop's clients tell a standby by its status.
async fn frame(State(handle): State<Handle>) -> (StatusCode, Html<&'static str>) {
    let status = if handle.leads() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Html(include_str!("assets/frame.html")))
}

/// An answer in JSON.
pub fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(text) => ([(CONTENT_TYPE, "application/json")], text).into_response(),
        Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()).into_response(),
    }
}

/// Reads the parameters after a request's `?`.
pub fn parameters<T: DeserializeOwned>(query: Option<String>) -> Result<T, Status> {
    serde_urlencoded::from_str(&query.unwrap_or_default())
        .map_err(|cause| Status::invalid_argument(format!("a parameter after the `?` is wrong: {cause}")))
}

/// Reads an id from a request.
pub fn id<T: std::str::FromStr<Err = ryarn_proto::InvalidId>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(|cause: T::Err| Status::invalid_argument(cause.to_string()))
}
