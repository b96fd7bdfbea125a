//! Keeping the node's certificate fresh. Its key is made here, and is never written or sent.

use std::time::Duration;

use anyhow::anyhow;
use ryarn_proto::CertifyRequest;
use ryarn_proto::acceptor::Acceptor;
use ryarn_proto::certificates::ServerKey;
use ryarn_proto::channel::{Channel, describe};
use ryarn_proto::node_service_client::NodeServiceClient;
use tokio::sync::watch;
use tokio::time::timeout;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Asks for a certificate at once, and whenever the last one is due. A new `registration` shows that a
/// ResourceManager which did not answer is back.
pub async fn renew_for_ever(
    mut resourcemanager: NodeServiceClient<Channel>,
    acceptor: Acceptor,
    mut registration: watch::Receiver<Option<(u64, u64)>>,
) {
    let mut has_warned = false;
    loop {
        let before = *registration.borrow();
        match renew(&mut resourcemanager, &acceptor).await {
            Ok(due) => {
                tracing::debug!("renewed the node's certificate");
                has_warned = false;
                tokio::time::sleep(due).await;
            }
            Err(cause) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot renew the node's certificate: {cause}; trying again");
                }
                let _ =
                    timeout(RETRY_PAUSE, registration.wait_for(|now| now.is_some() && *now != before)).await;
            }
        }
    }
}

/// Says when to do it again.
async fn renew(
    resourcemanager: &mut NodeServiceClient<Channel>,
    acceptor: &Acceptor,
) -> anyhow::Result<Duration> {
    let key = ServerKey::generate()?;
    let request = CertifyRequest { public_key: key.public().as_bytes().into() };
    let answer =
        resourcemanager.certify(request).await.map_err(|status| anyhow!(describe(&status)))?.into_inner();
    acceptor.show(&answer.certificate, &key)?;
    Ok(Duration::from_millis(answer.renew_after_millis.into()))
}
