//! `mapreduce_shuffle`: Hadoop's reduces fetch map output over HTTP, and it is read through the node's own
//! service for published files.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::hmac;
use ryarn_hadoop_wire::credentials::read_token;
use ryarn_hadoop_wire::{Malformed, writable};
use ryarn_nodemanager::{Caller, Handle};
use ryarn_proto::{ApplicationId, FileRange};
use tokio::net::TcpStream;
use tonic::Status;

use crate::rpc::connection::{HANDSHAKE_PATIENCE, Stranger};

/// For each reduce, a map's index has its part's offset, its length unpacked, and its length.
const INDEX_ENTRY_BYTES: u64 = 24;
/// A reduce names 20 maps at a time.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Hadoop's has 8.
const MAX_KEY_BYTES: usize = 1024;
const ELSEWHERE: &str =
    "This port serves only Hadoop's containers. For an application's logs, run `ryarn logs APPLICATION`.\n";

type Body = UnsyncBoxBody<Bytes, Status>;

/// The key with which a job signs its requests, from its launches' data for the service. The node keeps it as
/// the application's note.
pub fn key(mut service_data: &[u8]) -> Result<Vec<u8>, Malformed> {
    let key = read_token(&mut service_data).map(|token| token.password);
    key.filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len())).ok_or(Malformed("the shuffle's token"))
}

pub struct Shuffle {
    handle: Arc<Handle>,
    port: u16,
}

/// What a reduce has proved its right to.
struct Fetch<'a> {
    caller: Caller,
    reduce: u32,
    maps: &'a str,
    /// Proves to the reduce that the node has the key too.
    reply_hash: String,
}

impl Shuffle {
    pub fn new(handle: Arc<Handle>, port: u16) -> Self {
        Self { handle, port }
    }

    /// Answers one request.
    pub async fn serve(&self, stream: TcpStream, stranger: Stranger) {
        let stranger = &Mutex::new(Some(stranger));
        let answer = |request: Request<Incoming>| async move {
            let fetch = self.authorize(request.uri(), request.headers()).await;
            stranger.lock().unwrap_or_else(PoisonError::into_inner).take();
            let response = match fetch {
                Ok(fetch) => self
                    .send(fetch)
                    .await
                    .unwrap_or_else(|cause| refusal(StatusCode::INTERNAL_SERVER_ERROR, cause.message())),
                Err((status, why)) => refusal(status, why),
            };
            Ok::<_, Infallible>(response)
        };
        let mut http = http1::Builder::new();
        http.keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(HANDSHAKE_PATIENCE);
        let _ = http.serve_connection(TokioIo::new(stream), service_fn(answer)).await;
    }

    async fn authorize<'a>(
        &self,
        uri: &'a Uri,
        headers: &HeaderMap,
    ) -> Result<Fetch<'a>, (StatusCode, &'static str)> {
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        if path != "/mapOutput" {
            return Err((StatusCode::NOT_FOUND, ELSEWHERE));
        }
        let parameter =
            |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let parse =
            || Some((parameter("job")?.parse().ok()?, parameter("reduce")?.parse().ok()?, parameter("map")?));
        let (job, reduce, maps): (ApplicationId, _, _) =
            parse().ok_or((StatusCode::BAD_REQUEST, "give job, reduce and map"))?;
        let note = self.handle.note(job).await;
        let check = || {
            let ((caller, key), hash) = (note?, headers.get("UrlHash")?);
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &key);
            hmac::verify(&key, format!("{}{path}?{query}", self.port).as_bytes(), &BASE64.decode(hash).ok()?)
                .ok()?;
            Some(Fetch { caller, reduce, maps, reply_hash: BASE64.encode(hmac::sign(&key, hash.as_bytes())) })
        };
        check()
            .ok_or((StatusCode::UNAUTHORIZED, "the request is not signed with the key of a job on this node"))
    }

    /// For each map, a header and then its part for the reduce.
    async fn send(
        &self,
        Fetch { caller, reduce, maps, reply_hash }: Fetch<'_>,
    ) -> Result<Response<Body>, Status> {
        let offset = u64::from(reduce) * INDEX_ENTRY_BYTES;
        let entry = |map| FileRange {
            name: format!("output/{map}/file.out.index"),
            offset,
            length: INDEX_ENTRY_BYTES,
        };
        let entries = self.handle.fetch(&caller, maps.split(',').map(entry).collect()).await?;
        let entries: Vec<u8> = entries.map_ok(|chunk| Vec::from(chunk.data)).try_concat().await?;
        let numbers = Vec::from_iter(entries.as_chunks().0.iter().copied().map(u64::from_be_bytes));

        let mut parts = Vec::new();
        for (map, &[offset, unpacked, length]) in maps.split(',').zip(numbers.as_chunks().0) {
            let mut header = Vec::new();
            writable::write_bytes(map.as_bytes(), &mut header);
            [length, unpacked, reduce.into()]
                .into_iter()
                .for_each(|number| writable::write_number(number, &mut header));
            parts.push((
                Bytes::from(header),
                FileRange { name: format!("output/{map}/file.out"), offset, length },
            ));
        }
        let handle = self.handle.clone();
        let open = move |(header, range): (Bytes, FileRange)| {
            let (handle, caller) = (handle.clone(), caller.clone());
            async move {
                let chunks = handle.fetch(&caller, vec![range]).await?;
                Ok::<_, Status>(stream::iter([Ok(header)]).chain(chunks.map_ok(|chunk| chunk.data)))
            }
        };
        let body = StreamBody::new(stream::iter(parts).then(open).try_flatten().map_ok(Frame::data));
        let response = Response::builder()
            .header("name", "mapreduce")
            .header("version", "1.0.0")
            .header("ReplyHash", reply_hash);
        response.body(body.boxed_unsync()).map_err(|cause| Status::internal(cause.to_string()))
    }
}

fn refusal(status: StatusCode, why: &str) -> Response<Body> {
    let mut response =
        Response::new(Full::from(why.to_owned()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(hyper::header::CONTENT_TYPE, hyper::header::HeaderValue::from_static("text/plain"));
    response
}
