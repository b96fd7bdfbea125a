//! Riding out a daemon's restart.

use std::time::Duration;

use ryarn_proto::channel::is_connection_loss;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

/// A frozen daemon still accepts connections, so only silence gives it away.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Between tries to read on in the logs of a node that is away.
pub(crate) const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// Says why nothing happens for a while.
pub(crate) fn note_loss(patience: Duration) {
    if !patience.is_zero() {
        crate::note(&format!("Lost the ResourceManager; waiting up to {} s for it.", patience.as_secs()));
    }
}

/// Makes a call that is safe to repeat, until it is answered or has gone unanswered for `patience`.
pub(crate) async fn until_answered<T, Call>(
    patience: Duration,
    mut call: impl FnMut() -> Call,
) -> Result<T, Status>
where
    Call: Future<Output = Result<T, Status>>,
{
    let started = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        let silence = |_| Err(Status::unavailable(format!("no answer in {} s", ANSWER_TIMEOUT.as_secs())));
        match timeout(ANSWER_TIMEOUT, call()).await.unwrap_or_else(silence) {
            Err(status) if is_connection_loss(&status) && started.elapsed() < patience => sleep(pause).await,
            answer => return answer,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
