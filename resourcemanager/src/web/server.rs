//! Listening: plain HTTP on loopback, and TLS anywhere else, because every request carries a token.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ryarn_proto::channel;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tonic::transport::server::TcpIncoming;

use super::tls::Tls;
use crate::Config;
use crate::credentials::Credentials;

/// More wait to be accepted, and so leave the daemon's files to nodes and masters.
const MAX_CONNECTIONS: usize = 1024;
/// For a handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_HEAD_BYTES: usize = 32 << 10;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Only the pages' own files may run or be fetched, and no text can be made into markup.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Server {
    /// Where people reach it, with no path.
    pub url: String,
    incoming: TcpIncoming,
    tls: Option<Tls>,
}

impl Server {
    pub fn bind(config: &Config, credentials: &Arc<Credentials>) -> anyhow::Result<Self> {
        let address = config.web_listen.as_deref().unwrap_or("127.0.0.1:0");
        let (incoming, bound) = channel::listen(address).map_err(|cause| {
            anyhow!("cannot listen at {address}: {cause}; free that port, or change `web_listen`")
        })?;
        let tls = Tls::choose(config, credentials, bound.ip())?;
        let url = match (&config.web_url, &tls) {
            (Some(written), _) => check_url(written)?,
            (None, Some(_)) => format!("https://{}", channel::host_port(&config.host, bound.port().into())),
            (None, None) => format!("http://{bound}"),
        };
        Ok(Self { url, incoming, tls })
    }

    pub async fn run(mut self, routes: Router) {
        // With TLS, the certificate keeps other names out.
        let own_host = self.tls.is_none().then(|| host_of(&self.url).into());
        let routes = routes.layer(from_fn_with_state(own_host, protect));
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Some(Ok(stream)) = self.incoming.next().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let (routes, tls) = (routes.clone(), self.tls.as_mut().map(Tls::acceptor));
            tokio::spawn(async move {
                match tls {
                    None => converse(stream, routes).await,
                    Some(acceptor) => {
                        if let Ok(Ok(stream)) = timeout(PATIENCE, acceptor.accept(stream)).await {
                            converse(stream, routes).await;
                        }
                    }
                }
                drop(place);
            });
        }
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    // An error is the peer's.
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}

fn check_url(written: &str) -> anyhow::Result<String> {
    let url = written.trim_end_matches('/');
    let authority = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    ensure!(
        authority.is_some_and(|it| it.parse::<Authority>().is_ok() && !it.contains('@')),
        "`web_url` is {written:?}; give an address with no path, such as https://ryarn.example.com"
    );
    ensure!(
        url.starts_with("https://") || is_loopback(&host_of(url)),
        "`web_url` is {written:?}, where tokens would cross the network in the clear; use https://"
    );
    Ok(url.into())
}

fn host_of(address: &str) -> String {
    address.parse::<Uri>().ok().and_then(|uri| uri.host().map(str::to_ascii_lowercase)).unwrap_or_default()
}

fn is_loopback(host: &str) -> bool {
    // Brackets stand only around an IPv6 address.
    ryarn_proto::channel::is_loopback(if host.contains(':') { host.trim_matches(['[', ']']) } else { host })
}

/// Refuses a site that points its own name at loopback. Any port will do, as a tunnel may change it.
async fn protect(State(own_host): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    let host =
        host_of(request.headers().get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default());
    let mut response = if own_host.is_none_or(|own| *own == host || is_loopback(&host)) {
        next.run(request).await
    } else {
        let remedy = "This server answers to loopback's names. To use another, set `web_url`.\n";
        (StatusCode::MISDIRECTED_REQUEST, remedy).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_address_that_keeps_tokens_private_is_a_web_url() {
        for good in ["https://ryarn.example.com/", "http://localhost:9000", "http://[::1]:9000"] {
            assert_eq!(check_url(good).unwrap(), good.trim_end_matches('/'));
        }
        for bad in ["ryarn.example.com", "https://a/b", "https://", "https://u@h", "http://ryarn.example.com"]
        {
            assert!(check_url(bad).is_err(), "{bad}");
        }
    }
}
