//! The daemons' short-lived certificates. Each is for a key that only its daemon's memory holds.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ryarn_proto::acceptor::Acceptor;
use ryarn_proto::certificates::{PublicKey, ServerKey};
use ryarn_proto::channel::{RESOURCEMANAGER_NAME, node_name};
use ryarn_proto::{CertifyRequest, NodeCertificate};
use tonic::Status;

use crate::credentials::Credentials;
use crate::{Caller, Handle};

/// Renewing costs one signature. Doing it often leaves nearly the whole lifetime for an outage, and soon
/// replaces a certificate that was dated by a wrong clock.
const LONGEST_RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);

impl Credentials {
    fn renewal_interval(&self) -> Duration {
        LONGEST_RENEWAL_INTERVAL.min(self.certificate_lifetime / 3)
    }

    fn renew(&self, acceptor: &Acceptor) -> anyhow::Result<()> {
        let (key, host) = (ServerKey::generate()?, &self.host);
        let certificate = (self.authority.certify(
            &key.public(),
            RESOURCEMANAGER_NAME,
            Some(host),
            self.certificate_lifetime,
        ))
        .with_context(|| format!("`host` is {host:?}, which no certificate can name"))?;
        Ok(acceptor.show(&certificate, &key)?)
    }
}

/// Makes the ResourceManager's first certificate. Also returns the work of renewing it for ever.
pub fn own_acceptor(
    credentials: Arc<Credentials>,
) -> anyhow::Result<(Acceptor, impl Future<Output = anyhow::Result<()>>)> {
    let acceptor = Acceptor::default();
    credentials.renew(&acceptor)?;
    Ok((acceptor.clone(), async move {
        loop {
            tokio::time::sleep(credentials.renewal_interval()).await;
            credentials.renew(&acceptor)?;
            tracing::debug!("renewed the ResourceManager's certificate");
        }
    }))
}

impl Handle {
    /// Certifies that a key is the calling node's.
    pub fn certify(&self, caller: &Caller, request: CertifyRequest) -> Result<NodeCertificate, Status> {
        let (role, credentials) = (node_name(&caller.node()?), &self.credentials);
        let key = PublicKey::from_bytes(request.public_key)
            .ok_or_else(|| Status::invalid_argument("`public_key` must be an uncompressed point of P-256"))?;
        let certificate =
            (credentials.authority.certify(&key, &role, None, credentials.certificate_lifetime))
                .map_err(|cause| Status::invalid_argument(format!("cannot certify {role}: {cause}")))?;
        Ok(NodeCertificate {
            certificate,
            renew_after_millis: credentials.renewal_interval().as_millis() as u32,
        })
    }
}
