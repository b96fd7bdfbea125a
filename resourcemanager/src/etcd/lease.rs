//! A lease in etcd, and the time until which its holder can be sure of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use super::messages::{Grant, Leased, Renew, Revoke};
use super::{Etcd, Trouble};

/// etcd looks for expired leases twice a second, so a standby hears of a death within 3.5 s. It grants more
/// than this if its own elections take longer.
const SECONDS: i64 = 3;
const RENEW_EVERY: Duration = Duration::from_millis(400);
/// The rest allows for clocks that run at different rates.
const TRUSTED_PART: f64 = 0.95;

/// When a lease lapses unless it is renewed, on this process's monotonic clock. That is before etcd expires it,
/// because it counts from when the renewal was sent.
#[derive(Clone)]
pub struct Deadline(watch::Receiver<Instant>);

impl Deadline {
    pub fn has_passed(&self) -> bool {
        *self.0.borrow() <= Instant::now()
    }

    pub async fn passed(&self) {
        while !self.has_passed() {
            let deadline = *self.0.borrow();
            sleep_until(deadline).await;
        }
    }
}

/// It is renewed until this is dropped.
pub struct Lease {
    pub id: i64,
    pub deadline: Deadline,
    _renewing: JoinSet<()>,
}

fn sure_until(asked: Instant, answer: &Leased) -> Instant {
    asked + Duration::from_secs(answer.seconds.clamp(0, 86_400) as u64).mul_f64(TRUSTED_PART)
}

impl Etcd {
    pub(super) async fn grant_lease(self: &Arc<Self>) -> Result<Lease, Trouble> {
        let mut asked = Instant::now();
        let granted = self.call(Grant { seconds: SECONDS }).await?;
        let (id, etcd) = (granted.id, self.clone());
        *self.lease.lock() = id;
        let (extension, deadline) = watch::channel(sure_until(asked, &granted));
        // A task of its own, so that no work of the leader's delays it.
        let mut renewing = JoinSet::new();
        renewing.spawn(async move {
            loop {
                sleep_until(asked + RENEW_EVERY).await;
                asked = Instant::now();
                if let Ok(renewed) = etcd.call(Renew { id }).await {
                    extension.send_replace(sure_until(asked, &renewed));
                }
            }
        });
        Ok(Lease { id, deadline: Deadline(deadline), _renewing: renewing })
    }

    /// Gives up this process's lease, if it may have one, so that nobody need wait for it to expire.
    pub async fn resign(&self) -> Result<(), Trouble> {
        let id = *self.lease.lock();
        if id != 0
            && let Err(trouble) = self.call(Revoke { id }).await
            && trouble.status.code() != Code::NotFound
        {
            return Err(trouble);
        }
        *self.lease.lock() = 0;
        Ok(())
    }
}
