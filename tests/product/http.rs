//! Bare HTTP and gRPC, for what no ordinary client would send.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use http_body_util::{BodyExt, Full};
use ryarn_proto::channel::{self, RESOURCEMANAGER_NAME};
use ryarn_proto::config::{self, ClientConfig};
use serde_json::Value;
use tonic::body::Body;
use tonic::codegen::{Bytes, Service, http};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use crate::harness::Sandbox;

pub fn setting(sandbox: &Sandbox, file: &str, key: &str) -> String {
    let settings: toml::Table = sandbox.read(&format!("../cluster/{file}.toml")).parse().unwrap();
    settings[key].as_str().unwrap().into()
}

/// Adds a user, writes `NAME.toml`, and returns the token in it.
pub fn add_user(sandbox: &Sandbox, name: &str) -> String {
    let file = format!("{name}.toml");
    sandbox.write(&file, sandbox.run(&["user", "add", name]).succeeds().stdout);
    config::load::<ClientConfig>(&sandbox.path(file)).unwrap().token
}

pub struct Answer {
    pub status: u16,
    /// The header lines, in lower case.
    pub head: String,
    pub body: BufReader<TcpStream>,
}

impl Answer {
    pub fn text(self) -> String {
        std::io::read_to_string(self.body).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let (status, text) = (self.status, self.text());
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}

/// The address of the pages.
pub struct Web(pub String);

impl Web {
    pub fn of(sandbox: &Sandbox) -> Self {
        Self(setting(sandbox, "resourcemanager", "web_listen"))
    }

    /// Speaks HTTP/1.0, in which an answer is all that comes before the end of the connection.
    pub fn send(&self, method: &str, path: &str, headers: &str, body: &str) -> Answer {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        let request =
            format!("{method} {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        let mut body = BufReader::new(stream);
        let lines = (&mut body).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(lines).join("\n").to_lowercase();
        Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head, body }
    }

    pub fn call(&self, method: &str, path: &str, token: Option<&str>, body: &str) -> Answer {
        let credential = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        self.send(method, path, &format!("Host: {}\r\n{credential}", self.0), body)
    }

    pub fn get(&self, path: &str, token: &str) -> Answer {
        self.call("GET", path, Some(token), "")
    }

    /// The ticket in a new sign-in link.
    pub fn ticket(&self, sandbox: &Sandbox, config: &str) -> String {
        let link = sandbox.run(&["--config", config, "ui"]).succeeds().stdout;
        link.trim().strip_prefix(&format!("http://{}/cluster#", self.0)).unwrap().into()
    }

    /// Signs in as a browser does, and returns the session's token.
    pub fn sign_in(&self, sandbox: &Sandbox, config: &str) -> String {
        let session = self.call("POST", "/api/session", Some(&self.ticket(sandbox, config)), "").json();
        session["token"].as_str().unwrap().into()
    }
}

/// A daemon's own port.
pub struct Port {
    runtime: tokio::runtime::Runtime,
    channel: tonic::transport::Channel,
}

impl Port {
    /// `daemon` is `resourcemanager`, or a node's name.
    pub fn of(sandbox: &Sandbox, daemon: &str) -> Self {
        channel::install_cryptography();
        let name = if daemon == "resourcemanager" {
            RESOURCEMANAGER_NAME.into()
        } else {
            channel::node_name(daemon)
        };
        let authority = Certificate::from_pem(sandbox.read("../cluster/keys/ca.crt"));
        let endpoint =
            Endpoint::from_shared(format!("https://{}", setting(sandbox, daemon, "listen"))).unwrap();
        let endpoint =
            endpoint.tls_config(ClientTlsConfig::new().ca_certificate(authority).domain_name(name)).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        Self { channel: runtime.block_on(endpoint.connect()).unwrap(), runtime }
    }

    async fn send(
        &self,
        mut request: http::request::Builder,
        token: Option<&str>,
        body: Vec<u8>,
    ) -> http::Response<Body> {
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let mut channel = self.channel.clone();
        std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        channel.call(request.body(Body::new(Full::new(Bytes::from(body)))).unwrap()).await.unwrap()
    }

    pub fn get(&self, path: &str, token: Option<&str>) -> (u16, String) {
        self.runtime.block_on(async {
            let (head, body) = self.send(http::Request::get(path), token, Vec::new()).await.into_parts();
            (head.status.as_u16(), String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into())
        })
    }

    /// Sends one encoded message to any method. The answer is its first message, or nothing if it has none.
    pub fn grpc(&self, path: &str, token: Option<&str>, message: &[u8]) -> Result<Bytes, Code> {
        let request = http::Request::post(path)
            .header("content-type", "application/grpc")
            .header("ryarn-protocol", "1");
        let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
        self.runtime.block_on(async {
            let (head, mut body) = self.send(request, token, framed).await.into_parts();
            let end = match body.frame().await.map(|frame| frame.unwrap().into_data()) {
                Some(Ok(data)) if !data.is_empty() => return Ok(data.slice(5..)),
                Some(Err(trailers)) => trailers.into_trailers().unwrap(),
                _ => head.headers,
            };
            match Status::from_header_map(&end).unwrap().code() {
                Code::Ok => Ok(Bytes::new()),
                refusal => Err(refusal),
            }
        })
    }
}
