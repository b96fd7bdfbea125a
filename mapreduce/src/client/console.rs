//! What a client has to tell its user, for ryarn's own console or for another command line's.

use std::io::Write;

use ryarn_client::{Client, Error, Interrupts, note};
use ryarn_proto::{Application, ApplicationId};

/// News of a job. Its text may hold control characters from scripts: pass it through [`ryarn_client::printable`].
#[derive(Debug)]
pub enum Event<'a> {
    /// Something worth knowing, such as which cluster is used, or that a node was lost.
    Note(&'a str),
    /// Something on the command line that has no effect.
    Warning(&'a str),
    /// The cluster has accepted the job.
    Submitted {
        /// Its application.
        id: ApplicationId,
        /// Its name.
        name: &'a str,
        /// Its input and its numbers of tasks, in words.
        summary: &'a str,
    },
    /// An earlier command with the same key has submitted the job.
    Attached {
        /// Its application.
        id: ApplicationId,
        /// Its name.
        name: &'a str,
        /// The key.
        key: &'a str,
    },
    /// The job is left running, as was asked.
    Detached(ApplicationId),
    /// Whole percentages, whenever one changes.
    Progress {
        /// Of the maps.
        map: u8,
        /// Of the reduces.
        reduce: u8,
    },
    /// The job's first failed attempt, or the one that ends it.
    AttemptFailed {
        /// Such as `attempt_1700000000000_0001_m_000003_0`.
        attempt: &'a str,
        /// Where and why, with the tail of its stderr. It may have several lines.
        cause: &'a str,
    },
    /// The job has ended, in whatever way. The application has its final status, diagnostics and counters.
    Ended(&'a Application),
    /// The URL of the output, after success or detaching.
    Output(&'a str),
    /// Why the command fails.
    Error(&'a str),
    /// After the error, how to rerun the task that caused it. It holds a command, to be shown unchanged.
    Advice(&'a str),
}

/// Where events go: to the caller's function, or else to stderr.
#[derive(Default)]
pub(crate) struct Console<'a>(Option<&'a mut (dyn FnMut(Event) + 'a)>);

impl<'a> Console<'a> {
    pub fn new(show: Option<&'a mut (dyn FnMut(Event) + 'a)>) -> Self {
        Self(show)
    }

    pub fn tell(&mut self, event: Event) {
        match (&mut self.0, event) {
            (Some(show), event) => show(event),
            (None, Event::Note(text) | Event::Advice(text)) => note(text),
            (None, Event::Warning(text)) => note(&format!("warning: {text}")),
            (None, Event::Error(text)) => note(&format!("error: {text}")),
            (None, Event::Submitted { id, name, summary }) => {
                note(&format!("Submitted {name} as {id}: {summary}."))
            }
            (None, Event::Attached { id, name, key }) => {
                note(&format!("Attached to {name}, submitted with the key {key:?} as {id}."))
            }
            (None, Event::Detached(id)) => drop(writeln!(std::io::stdout(), "{id}")),
            (None, _) => {}
        }
    }

    /// Shows the job until it ends, and returns it if it succeeded.
    pub(super) async fn follow(
        &mut self,
        client: &Client,
        id: ApplicationId,
        interrupts: Option<&mut Interrupts>,
    ) -> Result<Application, Error> {
        let Some(show) = &mut self.0 else { return client.follow(id, interrupts).await };
        let (mut shown_notices, mut shown_progress) = (Vec::new(), None);
        let changed = |application: &Application| {
            let report = application.report.clone().unwrap_or_default();
            for notice in report.notices.iter().filter(|notice| !shown_notices.contains(*notice)) {
                show(match notice.split_once(' ') {
                    Some((attempt, cause))
                        if attempt.starts_with("attempt_") && cause.starts_with("failed") =>
                    {
                        Event::AttemptFailed { attempt, cause }
                    }
                    _ => Event::Note(notice),
                });
            }
            shown_notices = report.notices;
            let percent = |name| {
                let phase = report.phases.iter().find(|phase| phase.name == name);
                phase.map_or(0, |phase| (phase.progress.clamp(0.0, 1.0) * 100.0) as u8)
            };
            let (map, reduce) = (percent("map"), percent("reduce"));
            if shown_progress.replace((map, reduce)) != Some((map, reduce)) {
                show(Event::Progress { map, reduce });
            }
            if application.state().is_final() {
                show(Event::Ended(application));
            }
        };
        client.follow_with(id, interrupts, changed).await
    }
}
