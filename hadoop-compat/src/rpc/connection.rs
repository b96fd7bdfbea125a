//! Accepting connections, authenticating each, and answering its calls in turn.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use ryarn_hadoop_wire::frame::{self, Code, Preamble, Request};
use ryarn_hadoop_wire::sasl::{self, Proof};
use ryarn_hadoop_wire::{Malformed, MethodHeader, RequestHeader, Sasl};
use ryarn_proto::Claims;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::fault::{ACCESS_CONTROL, BAD_FRAME, Fault, INVALID_TOKEN};
use super::tokens::{self, Holder};

const MAX_CONNECTIONS: usize = 8192;
/// Those that have yet to authenticate. More wait in the kernel's queue.
const MAX_STRANGERS: usize = 128;
const MAX_STRANGERS_FRAME: u32 = 16 << 10;
/// As for the native protocol.
const MAX_FRAME: u32 = 4 << 20;
pub const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Java's client hangs up after 10 s without a call, and connects again by itself.
pub const IDLE_PATIENCE: Duration = Duration::from_secs(600);
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

const NO_TOKEN: &str = "ryarn trusts no claimed user name, and this client has no token for it. Run \
    `ryarn hadoop-home DIR` and `. DIR/env.sh`, which sets HADOOP_TOKEN_FILE_LOCATION and HADOOP_CONF_DIR. \
    A container is never given its user's token.";
const FOREIGN_TOKEN: &str = "the token was not issued by this cluster; run `ryarn hadoop-home DIR` again";
/// For a browser that a master has sent to the proxy which it takes this port for.
const NO_PAGES: &str = "HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n\
    This is the ResourceManager's port for Hadoop's RPC. It has no pages, and ryarn never serves an application's.\n\n\
    Spark and MapReduce show theirs only to a browser whose requests come from this machine, and send others here.\n\
    To see them, run `ssh -D 1080 THIS_MACHINE`, give your browser the SOCKS proxy localhost:1080, and follow the \
    link again.\n";

/// The protocols of one daemon.
pub trait Service: Send + Sync + 'static {
    /// The native token that has these claims.
    fn expected_token(&self, claims: Claims) -> String;

    /// Checks that the holder's token is still good, and gives the encoded answer.
    fn call(
        &self,
        holder: &Holder,
        method: &MethodHeader,
        request: &[u8],
    ) -> impl Future<Output = Result<Vec<u8>, Fault>> + Send;
}

/// A place among the connections that have yet to authenticate.
pub type Stranger = OwnedSemaphorePermit;

/// Listens, and has `serve` deal with each connection. Dropping the result ends them all.
pub fn listen<Serving: Future + Send + 'static>(
    address: SocketAddr,
    serve: impl Fn(TcpStream, Stranger) -> Serving + Send + 'static,
) -> io::Result<JoinSet<()>> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let [places, strangers] = [MAX_CONNECTIONS, MAX_STRANGERS].map(|most| Arc::new(Semaphore::new(most)));
    let mut server = JoinSet::new();
    server.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok(place) = places.clone().acquire_owned().await
            && let Ok(stranger) = strangers.clone().acquire_owned().await
        {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    let serving = serve(stream, stranger);
                    connections.spawn(async move {
                        let _place = place;
                        serving.await;
                    });
                }
                // Most likely no file descriptor is free.
                Err(_) => sleep(ACCEPT_RETRY_PAUSE).await,
            }
            while connections.try_join_next().is_some() {}
        }
    });
    Ok(server)
}

/// Why a connection ends.
enum End {
    Gone,
    /// With the last words.
    Refused(Vec<u8>),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

impl From<Malformed> for End {
    fn from(part: Malformed) -> Self {
        refusal(Code::BadFrame, BAD_FRAME, part.to_string())
    }
}

fn refusal(code: Code, class: &str, message: impl AsRef<str>) -> End {
    End::Refused(frame::failure(None, code, class, message.as_ref()))
}

struct Connection(BufReader<TcpStream>);

/// Serves a connection to its end.
pub async fn converse(service: Arc<impl Service>, stream: TcpStream, stranger: Stranger) {
    let (mut connection, mut stranger) = (Connection(BufReader::new(stream)), Some(stranger));
    let Err(end) = connection.serve(&*service, &mut stranger).await;
    if let End::Refused(words) = end {
        let _ = timeout(REFUSAL_PATIENCE, connection.refuse(&words)).await;
    }
}

impl Connection {
    async fn serve(
        &mut self,
        service: &impl Service,
        stranger: &mut Option<Stranger>,
    ) -> Result<std::convert::Infallible, End> {
        let holder = timeout(HANDSHAKE_PATIENCE, self.authenticate(service)).await.or(Err(End::Gone))??;
        *stranger = None;
        loop {
            let frame = timeout(IDLE_PATIENCE, self.frame(MAX_FRAME)).await.or(Err(End::Gone))??;
            let answer = match frame::parse(&frame)? {
                (_, Request::Aside) => continue,
                (_, Request::Sasl(_)) => return Err(Malformed("a second authentication").into()),
                (header, Request::Call(method, request)) => {
                    match service.call(&holder, &method, request).await {
                        Ok(body) => frame::answer(&header, &body),
                        Err(Fault { code, class, message }) => {
                            frame::failure(Some(&header), code, class, &message)
                        }
                    }
                }
            };
            timeout(IDLE_PATIENCE, self.0.write_all(&answer)).await.or(Err(End::Gone))??;
        }
    }

    async fn authenticate(&mut self, service: &impl Service) -> Result<Holder, End> {
        let no_token = || refusal(Code::Unauthorized, ACCESS_CONTROL, NO_TOKEN);
        let foreign = || refusal(Code::Unauthorized, INVALID_TOKEN, FOREIGN_TOKEN);
        let mut preamble = Preamble::default();
        self.0.read_exact(&mut preamble).await?;
        if preamble.starts_with(b"GET ") {
            return Err(End::Refused(NO_PAGES.into()));
        }
        if !frame::wants_sasl(&preamble)? {
            return Err(no_token());
        }
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        let (header, _) = self.sasl_step().await?;
        self.0.write_all(&frame::answer(&header, &sasl::challenge(&nonce).encode_to_vec())).await?;

        let (header, response) = self.sasl_step().await?;
        let proof = Proof::parse(&response)?.ok_or_else(no_token)?;
        let (claims, site) = tokens::claimed(&proof.identifier).ok_or_else(foreign)?;
        let token = service.expected_token(claims);
        let success = proof.check(&nonce, &tokens::password(&token)).ok_or_else(foreign)?;
        self.0.write_all(&frame::answer(&header, &success.encode_to_vec())).await?;
        Ok(Holder { token, site })
    }

    async fn sasl_step(&mut self) -> Result<(RequestHeader, Sasl), End> {
        match frame::parse(&self.frame(MAX_STRANGERS_FRAME).await?)? {
            (header, Request::Sasl(message)) => Ok((header, message)),
            _ => Err(refusal(Code::Unauthorized, ACCESS_CONTROL, NO_TOKEN)),
        }
    }

    async fn frame(&mut self, limit: u32) -> Result<Vec<u8>, End> {
        let length = self.0.read_u32().await?;
        if length > limit {
            let why = format!("the frame has {length} bytes, and may have {limit}; split the call");
            return Err(refusal(Code::BadFrame, BAD_FRAME, why));
        }
        // It grows with what arrives, not with what was announced.
        let mut frame = Vec::new();
        (&mut self.0).take(length.into()).read_to_end(&mut frame).await?;
        if frame.len() == length as usize { Ok(frame) } else { Err(End::Gone) }
    }

    /// Closing with bytes unread would reset the connection, and the caller might never see why.
    async fn refuse(&mut self, words: &[u8]) -> io::Result<u64> {
        self.0.write_all(words).await?;
        self.0.shutdown().await?;
        tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await
    }
}
