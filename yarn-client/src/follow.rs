//! Following an application to its end.

use std::future::pending;

use ryarn_proto::channel::is_connection_loss;
use ryarn_proto::{Application, ApplicationId, ApplicationState, FinalStatus};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Streaming;

use crate::progress::Progress;
use crate::retry::{FIRST_PAUSE, note_loss};
use crate::{Client, Error, Interrupts, note};

impl Client {
    /// Shows an application's progress on stderr until it ends, and returns it if it succeeded.
    ///
    /// The first of `interrupts` kills the application, and a second Ctrl-C stops waiting for its end.
    pub async fn follow(
        &self,
        id: ApplicationId,
        interrupts: Option<&mut Interrupts>,
    ) -> Result<Application, Error> {
        succeeded(self.show_until_final(id, interrupts).await?)
    }

    /// Like [`Client::follow`], but hands each state, the final one too, to `changed` instead of showing it.
    pub async fn follow_with(
        &self,
        id: ApplicationId,
        interrupts: Option<&mut Interrupts>,
        mut changed: impl FnMut(&Application),
    ) -> Result<Application, Error> {
        let application = tokio::select! {
            end = self.until_final(id, |application| changed(&application)) => end?,
            error = self.kill_when_interrupted(id, interrupts) => return Err(error),
        };
        changed(&application);
        succeeded(application)
    }

    /// Like [`Client::follow`], but returns the application however it ended.
    pub(crate) async fn show_until_final(
        &self,
        id: ApplicationId,
        interrupts: Option<&mut Interrupts>,
    ) -> Result<Application, Error> {
        let (latest, mut changes) = watch::channel(Application::default());
        let mut progress = Progress::new(Instant::now());
        let watched = self.until_final(id, |application| drop(latest.send_replace(application)));
        let interrupted = self.kill_when_interrupted(id, interrupts);
        tokio::pin!(watched, interrupted);
        let mut due = None;
        let end = loop {
            tokio::select! {
                end = &mut watched => break end,
                error = &mut interrupted => break Err(error),
                _ = changes.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
            due = progress.show(Instant::now(), &changes.borrow_and_update());
        };
        progress.finish(end.as_ref().ok());
        end
    }

    /// Hands over each state of an application but the final one, which it returns.
    pub async fn until_final(
        &self,
        id: ApplicationId,
        mut changed: impl FnMut(Application),
    ) -> Result<Application, Error> {
        loop {
            let (mut application, mut changes) = self.watch(id).await?;
            loop {
                if application.state().is_final() {
                    return Ok(application);
                }
                changed(application);
                application = match changes.message().await {
                    Ok(Some(next)) => next,
                    Err(status) if !is_connection_loss(&status) => return Err(self.explain(status)),
                    Ok(None) | Err(_) => break,
                };
            }
            note_loss(self.patience());
            sleep(FIRST_PAUSE).await;
        }
    }

    /// The application as it is now, and its changes from then on.
    pub(crate) async fn watch(
        &self,
        id: ApplicationId,
    ) -> Result<(Application, Streaming<Application>), Error> {
        self.call(id, async |service, id| {
            let mut changes = service.watch(id).await?.into_inner();
            let first =
                changes.message().await?.ok_or_else(|| tonic::Status::unavailable("it is stopping"))?;
            Ok(tonic::Response::new((first, changes)))
        })
        .await
    }

    /// Returns only when waiting for the application should stop.
    pub(crate) async fn kill_when_interrupted(
        &self,
        id: ApplicationId,
        interrupts: Option<&mut Interrupts>,
    ) -> Error {
        let Some(interrupts) = interrupts else { return pending().await };
        if let Err(cause) = interrupts.next().await {
            note(&format!("Cannot listen for Ctrl-C ({cause}); use `ryarn app kill {id}`."));
            return pending().await;
        }
        note(&format!("Killing {id}. A second Ctrl-C stops waiting for its clean-up."));
        tokio::select! {
            Err(error) = self.kill(id) => error,
            Ok(()) = interrupts.second_ctrl_c() => {
                Error::Killed(format!("stopped waiting for {id}; check its end with `ryarn app status {id}`"))
            }
        }
    }
}

/// Turns any end but success into the error that describes it.
pub(crate) fn succeeded(application: Application) -> Result<Application, Error> {
    let id = application.id.unwrap_or_default();
    let describe = |end: &str| match application.diagnostics.trim_end() {
        "" => format!("{id} {end}"),
        diagnostics => format!("{id} {end}: {}", crate::printable(diagnostics)),
    };
    match (application.state(), application.final_status()) {
        (ApplicationState::Finished, FinalStatus::Succeeded) => Ok(application),
        (ApplicationState::Killed, _) | (_, FinalStatus::Killed) => {
            Err(Error::Killed(describe("was killed")))
        }
        _ => Err(Error::Failed(describe("failed"))),
    }
}
