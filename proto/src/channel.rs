//! TLS channels and servers, set up alike everywhere, and the metadata that every call carries.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tonic::codegen::http::{HeaderMap, StatusCode};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};
use tonic::{Code, Request, Status};

use crate::leader::Connector;
use crate::{NodeAccess, NodeAddress};

/// The name on the ResourceManager's certificate. Peers are checked by role, not by host name, so that one
/// node cannot pose as another, or as the ResourceManager, on a host that they share.
pub const RESOURCEMANAGER_NAME: &str = "resourcemanager.ryarn";

const PROTOCOL_KEY: &str = "ryarn-protocol";
const PROTOCOL_VERSION: &str = "1";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that has been silent this long is pinged, so that calls to one that is frozen or cut off fail.
pub const PING_AFTER: Duration = Duration::from_secs(10);
/// How long the answer may take. A ping waits behind the data that its sender has under way.
pub const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Small, so that an upload to a slow server does not hold up the client's pings until they time out.
const UPLOAD_WINDOW: u32 = 1 << 20;
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
const FRAME_SIZE: u32 = 256 << 10;

/// A connection whose calls all carry one token. Clones share it, and it reconnects by itself.
pub type Channel = InterceptedService<tonic::transport::Channel, Credentials>;

/// The name on a node's certificate.
pub fn node_name(node: &str) -> String {
    format!("{node}.node.ryarn")
}

/// Whether a host's name or bare address means this machine alone.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
}

/// Joins a host and a port, bracketing an IPv6 address.
pub fn host_port(host: &str, port: u32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Adds the token and the protocol version to each call.
#[derive(Clone)]
pub struct Credentials(AsciiMetadataValue);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        request.metadata_mut().insert(PROTOCOL_KEY, AsciiMetadataValue::from_static(PROTOCOL_VERSION));
        Ok(request)
    }
}

/// Chooses the cryptography of every TLS connection in this process, those to S3 too. rustls would prefer P-384
/// for the key exchange, where it takes several times as long as all the rest of a handshake.
pub fn install_cryptography() {
    use rustls::crypto::ring::{self, kx_group};
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        #[allow(deprecated, reason = "the other provider needs more than a C compiler")]
        let mut provider = ring::default_provider();
        provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        let _ = provider.install_default();
    });
}

/// Opens a channel to the server at `address` (`host:port`) whose certificate `ca_certificate` issued to
/// `name`. It connects at the first call, which fails with UNAVAILABLE if it cannot. Needs a tokio runtime.
///
/// Given several ResourceManagers' addresses, joined by commas, it leads to whichever is the leader. Its calls
/// break as soon as another takes over.
pub fn open(address: &str, name: &str, ca_certificate: &str, token: &str) -> Result<Channel, Status> {
    connect(address, name, ca_certificate)?.with_token(token)
}

/// What channels with different tokens can share, to save a handshake.
pub struct Connection(tonic::transport::Channel);

impl Connection {
    /// A channel on this connection.
    pub fn with_token(&self, token: &str) -> Result<Channel, Status> {
        let mut bearer: AsciiMetadataValue = format!("Bearer {token}")
            .parse()
            .map_err(|_| Status::invalid_argument("the token is malformed"))?;
        bearer.set_sensitive(true);
        Ok(InterceptedService::new(self.0.clone(), Credentials(bearer)))
    }
}

/// Like [`open`], but leaves the token for later.
pub fn connect(address: &str, name: &str, ca_certificate: &str) -> Result<Connection, Status> {
    let endpoint = |address| endpoint(address, name, ca_certificate);
    let direct =
        |address| Ok::<_, Status>(endpoint(address)?.connect_timeout(CONNECT_TIMEOUT).connect_lazy());
    if !names_several(address) {
        return direct(address).map(Connection);
    }
    let candidates = addresses(address).map(|address| Ok((address.to_owned(), direct(address)?)));
    let connector = Connector::watching(candidates.collect::<Result<_, Status>>()?);
    Ok(Connection(endpoint(name)?.connect_with_connector_lazy(connector)))
}

/// Each `host:port` of a list that is joined by commas.
pub fn addresses(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// Whether the cluster has standbys.
pub fn names_several(list: &str) -> bool {
    addresses(list).count() > 1
}

fn endpoint(address: &str, name: &str, ca_certificate: &str) -> Result<Endpoint, Status> {
    install_cryptography();
    let invalid = |what: &str| Status::invalid_argument(format!("the {what} for {address:?} is malformed"));
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca_certificate)).domain_name(name);
    // The kernel accepts connections for a frozen peer, so the handshake needs its own limit.
    let tls = tls.timeout(CONNECT_TIMEOUT);
    Ok(Endpoint::from_shared(format!("https://{address}"))
        .map_err(|_| invalid("address"))?
        .tls_config(tls)
        .map_err(|_| invalid("certificate"))?
        .http2_keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE))
}

impl NodeAccess {
    /// Opens a channel to the node's `ContainerService`.
    pub fn open(&self, ca_certificate: &str) -> Result<Channel, Status> {
        let NodeAddress { name, host, port, .. } = crate::required(self.node.as_ref(), "node")?;
        open(&host_port(host, *port), &node_name(name), ca_certificate, &self.token)
    }
}

/// A server that speaks only TLS, with a certificate and its key in PEM.
pub fn server(certificate: &str, private_key: &str) -> Result<Server, tonic::transport::Error> {
    install_cryptography();
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, private_key));
    server_behind_acceptor().tls_config(tls.timeout(CONNECT_TIMEOUT))
}

/// A server for the connections that an [`Acceptor`](crate::acceptor::Acceptor) has secured.
pub fn server_behind_acceptor() -> Server {
    Server::builder()
        .initial_stream_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
}

/// Listens at `address` (`host:port`), for `serve_with_incoming`. Also returns the address that was bound.
pub fn listen(address: &str) -> std::io::Result<(TcpIncoming, SocketAddr)> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    // `serve_with_incoming` ignores the server's own TCP settings.
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?);
    Ok((incoming.with_nodelay(Some(true)).with_keepalive(Some(PING_AFTER)), bound))
}

/// The token of any HTTP request, not yet verified.
pub fn http_token(headers: &HeaderMap) -> Result<&str, Status> {
    let parts = headers.get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map(|(_, token)| token.trim());
    token
        .ok_or_else(|| Status::unauthenticated("the call has no token; send `authorization: Bearer <token>`"))
}

/// What a refusal is in plain HTTP.
pub fn http_status(status: &Status) -> StatusCode {
    match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::InvalidArgument | Code::FailedPrecondition | Code::AlreadyExists => StatusCode::BAD_REQUEST,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Checks a call's protocol version, and returns its token, not yet verified.
pub fn bearer_token(metadata: &MetadataMap) -> Result<&str, Status> {
    let token = http_token(metadata.as_ref())?;
    match metadata.get(PROTOCOL_KEY).and_then(|value| value.to_str().ok()) {
        Some(PROTOCOL_VERSION) => Ok(token),
        // Not UNIMPLEMENTED, which tools report as a missing service.
        other => Err(Status::invalid_argument(format!(
            "this server speaks `{PROTOCOL_KEY}: {PROTOCOL_VERSION}` and the caller {}; upgrade the older one",
            other.unwrap_or("states none")
        ))),
    }
}

/// Whether the peer gave no answer, so that the same call may succeed later.
pub fn is_connection_loss(status: &Status) -> bool {
    // A connection that breaks during a call can have any code, but only local errors have a source.
    matches!(status.code(), Code::Unavailable | Code::Cancelled)
        || std::error::Error::source(status).is_some()
}

/// A status in words, with the deepest cause of a transport error.
pub fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
