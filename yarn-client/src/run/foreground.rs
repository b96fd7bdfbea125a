//! A run whose master is the client.

use std::convert::Infallible;

use ryarn_proto::{ApplicationId, FinalStatus, Outcome};
use tokio::sync::watch;
use tokio::time::sleep;

use super::output::Output;
use super::{Request, shell};
use crate::follow::succeeded;
use crate::master::Master;
use crate::progress::{REASON_INTERVAL, SHORT_WAIT};
use crate::{Client, Error, Interrupts, note};

pub(super) async fn run(
    client: &Client,
    Request { plan, submission, .. }: Request,
    interrupts: &mut Interrupts,
) -> Result<(), Error> {
    let (mut output, mut printing) = Output::new(&plan);
    let waiting = output.waiting();
    let mut master = client.submit_unmanaged(submission).await?;
    let id = master.attempt().application_id();
    note(&format!("Running as {id}."));
    let run = async {
        let outcome = tokio::select! {
            outcome = shell::conduct(&mut master, plan, Some(&mut output)) => outcome,
            never = explain_waits(client, id, waiting) => match never {},
            // It ends this early only if it cannot write.
            printed = &mut printing => {
                client.kill(id).await?;
                client.until_final(id, drop).await?;
                return printed.unwrap_or(Ok(()));
            }
        };
        let end = end(client, id, master, outcome).await;
        if matches!(end, Err(Error::Unreachable(_))) {
            return end;
        }
        if end.is_ok() {
            output.succeeded();
        }
        let (printed, read) = tokio::select! {
            printed = &mut printing => (printed, Ok(())),
            read = output.finish() => (printing.await, read),
        };
        // A node that cannot be read matters only if something is missing, and is then the better explanation.
        end.and(printed.unwrap_or(Ok(())).map_err(|gap| read.err().unwrap_or(gap)))
    };
    tokio::select! {
        end = run => end,
        error = client.kill_when_interrupted(id, Some(interrupts)) => Err(error),
    }
}

/// Ends the application. After anything but success, this waits until its containers are gone.
async fn end(
    client: &Client,
    id: ApplicationId,
    master: Master,
    outcome: Result<Outcome, Error>,
) -> Result<(), Error> {
    let has_succeeded = outcome.as_ref().is_ok_and(|outcome| outcome.status() == FinalStatus::Succeeded);
    match async { master.unregister(outcome?).await }.await {
        Ok(()) if has_succeeded => return Ok(()),
        Ok(()) => {}
        Err(Error::Unreachable(cause)) => {
            return Err(Error::Unreachable(format!("lost the cluster: {cause}")));
        }
        // The attempt is over, and the application knows why.
        Err(Error::Killed(_)) => {}
        Err(error) => return client.kill(id).await.and(Err(error)),
    }
    succeeded(client.until_final(id, drop).await?).map(drop)
}

/// Asks only while the run is stuck. Watching the application would cost a message for each container.
async fn explain_waits(client: &Client, id: ApplicationId, mut waiting: watch::Receiver<bool>) -> Infallible {
    let mut explained = String::new();
    loop {
        waiting.mark_unchanged();
        sleep(SHORT_WAIT).await;
        if waiting.has_changed().unwrap_or(true) || !*waiting.borrow() {
            continue;
        }
        let reason = client.application(id).await.unwrap_or_default().diagnostics;
        if !reason.is_empty() && reason != explained {
            note(&reason);
            explained = reason;
            sleep(REASON_INTERVAL).await;
        }
    }
}
