//! The server's side of TLS for a daemon, whose certificate is replaced while it runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::ready;
use futures::{Stream, StreamExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::certificates::ServerKey;
use crate::channel::install_cryptography;

/// Shorter than a client's patience, so that it is turned away rather than left to time out.
const CERTIFICATE_PATIENCE: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon that has no descriptor left fails to accept at once, and again, until some connection closes.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The TLS settings of a server with this chain of certificates and this key, both in PEM.
pub fn server_config(chain: &[u8], key: &[u8]) -> io::Result<ServerConfig> {
    install_cryptography();
    let provider = rustls::crypto::CryptoProvider::get_default().ok_or(io::ErrorKind::Unsupported)?;
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().map_err(io::Error::other)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(io::Error::other)?;
    ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(io::Error::other)
}

/// Greets each new connection with the latest certificate. Open connections are not disturbed by a change.
#[derive(Clone, Default)]
pub struct Acceptor(watch::Sender<Option<TlsAcceptor>>);

impl Acceptor {
    /// From now on shows this certificate, in PEM, which is for `key`.
    pub fn show(&self, certificate: &str, key: &ServerKey) -> io::Result<()> {
        let mut config = server_config(certificate.as_bytes(), key.to_pem().as_bytes())?;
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
        let accepted = incoming.filter_map(|socket| async {
            if socket.is_err() {
                sleep(PAUSE_AFTER_ERROR).await;
            }
            socket.ok()
        });
        let handshakes = accepted.map(move |socket| tokio::spawn(shake_hands(latest.clone(), socket)));
        handshakes.buffer_unordered(usize::MAX).filter_map(|ended| ready(ended.ok().flatten().map(Ok)))
    }
}

async fn shake_hands<Socket: AsyncRead + AsyncWrite + Unpin>(
    mut latest: watch::Receiver<Option<TlsAcceptor>>,
    socket: Socket,
) -> Option<TlsStream<Socket>> {
    let acceptor =
        timeout(CERTIFICATE_PATIENCE, latest.wait_for(Option::is_some)).await.ok()?.ok()?.clone()?;
    timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await.ok()?.ok()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::{FutureExt, stream};
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_failure_to_accept_is_not_tried_again_at_once() {
        let mut failures = (0..100).map(|_| Err::<TcpStream, _>(io::Error::other("too many open files")));
        let secured = Acceptor::default().secure(stream::iter(&mut failures));
        assert!(pin!(secured).next().now_or_never().is_none());
        assert_eq!(failures.len(), 99);
    }
}
