//! The pages' certificate: the admin's files, or else one from the cluster's authority.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ryarn_proto::acceptor::server_config;
use ryarn_proto::certificates::ServerKey;
use ryarn_proto::channel::RESOURCEMANAGER_NAME;
use tokio_rustls::TlsAcceptor;

use crate::Config;
use crate::credentials::Credentials;

const READ_FILES_AFTER: Duration = Duration::from_secs(60);

enum Source {
    Files { certificate: PathBuf, private_key: PathBuf },
    Authority(Arc<Credentials>),
}

impl Source {
    /// Also says until when it will do.
    fn acceptor(&self) -> anyhow::Result<(TlsAcceptor, Instant)> {
        match self {
            Self::Files { certificate, private_key } => {
                let read = || acceptor(&std::fs::read(certificate)?, &std::fs::read(private_key)?);
                let files = format!("{} and {}", certificate.display(), private_key.display());
                let acceptor =
                    read().with_context(|| format!("`web_certificate` and its key, {files}, are no use"))?;
                Ok((acceptor, Instant::now() + READ_FILES_AFTER))
            }
            Self::Authority(credentials) => {
                let Credentials { authority, host, certificate_lifetime: lifetime, .. } = &**credentials;
                let key = ServerKey::generate()?;
                let certificate =
                    authority.certify(&key.public(), RESOURCEMANAGER_NAME, Some(host), *lifetime)?;
                Ok((
                    acceptor(certificate.as_bytes(), key.to_pem().as_bytes())?,
                    Instant::now() + *lifetime / 2,
                ))
            }
        }
    }
}

fn acceptor(chain: &[u8], key: &[u8]) -> anyhow::Result<TlsAcceptor> {
    Ok(Arc::new(server_config(chain, key)?).into())
}

pub struct Tls {
    source: Source,
    current: TlsAcceptor,
    stale_at: Instant,
}

impl Tls {
    /// What a server at `address` uses, if any.
    pub fn choose(
        config: &Config,
        credentials: &Arc<Credentials>,
        address: IpAddr,
    ) -> anyhow::Result<Option<Self>> {
        let source = match (config.web_certificate.clone(), config.web_private_key.clone()) {
            (Some(certificate), Some(private_key)) => Source::Files { certificate, private_key },
            (None, None) if address.is_loopback() => return Ok(None),
            (None, None) => Source::Authority(credentials.clone()),
            _ => bail!("`web_certificate` and `web_private_key` go together; set both, or neither"),
        };
        let (current, stale_at) = source.acceptor()?;
        Ok(Some(Self { source, current, stale_at }))
    }

    /// For the next connection. Files that are being replaced may not match, and then the old ones serve on.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        if Instant::now() >= self.stale_at {
            match self.source.acceptor() {
                Ok(renewed) => (self.current, self.stale_at) = renewed,
                Err(cause) => {
                    tracing::warn!(cause = format!("{cause:#}"), "cannot renew the pages' certificate");
                    self.stale_at = Instant::now() + READ_FILES_AFTER;
                }
            }
        }
        self.current.clone()
    }
}
