//! The server's side of TLS for a daemon, whose certificate is replaced while it runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::ready;
use futures::{Stream, StreamExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::certificates::ServerKey;
use crate::channel::install_cryptography;

/// Shorter than a client's patience, so that it is turned away rather than left to time out.
const CERTIFICATE_PATIENCE: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Greets each new connection with the latest certificate. Open connections are not disturbed by a change.
#[derive(Clone, Default)]
pub struct Acceptor(watch::Sender<Option<TlsAcceptor>>);

impl Acceptor {
    /// From now on shows this certificate, in PEM, which is for `key`.
    pub fn show(&self, certificate: &str, key: &ServerKey) -> io::Result<()> {
        install_cryptography();
        let provider = rustls::crypto::CryptoProvider::get_default().ok_or(io::ErrorKind::Unsupported)?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(io::Error::other)?];
        let key = PrivatePkcs8KeyDer::from(key.0.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(io::Error::other)?;
        config.alpn_protocols.push(b"h2".into());
        self.0.send_replace(Some(Arc::new(config).into()));
        Ok(())
    }

    /// The connections whose handshake succeeds, for [`crate::channel::server_behind_acceptor`]. One that comes
    /// before the first certificate waits a little for it.
    pub fn secure<Socket, Incoming>(
        &self,
        incoming: Incoming,
    ) -> impl Stream<Item = io::Result<TlsStream<Socket>>> + Send + use<Socket, Incoming>
    where
        Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        Incoming: Stream<Item = io::Result<Socket>> + Send,
    {
        let latest = self.0.subscribe();
        let handshakes = incoming.map(move |socket| tokio::spawn(shake_hands(latest.clone(), socket)));
        handshakes.buffer_unordered(usize::MAX).filter_map(|ended| ready(ended.ok().flatten().map(Ok)))
    }
}

async fn shake_hands<Socket: AsyncRead + AsyncWrite + Unpin>(
    mut latest: watch::Receiver<Option<TlsAcceptor>>,
    socket: io::Result<Socket>,
) -> Option<TlsStream<Socket>> {
    let socket = socket.ok()?;
    let acceptor =
        timeout(CERTIFICATE_PATIENCE, latest.wait_for(Option::is_some)).await.ok()?.ok()?.clone()?;
    timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await.ok()?.ok()
}
