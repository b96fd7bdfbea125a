//! Telling the user of a failed attempt, together with the tail of its stderr.
//!
//! A worker that is alive when its attempt fails gives only the cause. The tail comes from its node, once the
//! container has ended, so the notice waits for that, and so does the job's end.

use std::time::Duration;

use ryarn_proto::{Completion, ContainerId};

use super::failures::describe;
use super::{Effect, Job, Time};

/// How long a node may take to report a container that was given back. It usually takes milliseconds.
const STDERR_LIMIT: Duration = Duration::from_secs(5);

/// What comes of a failure.
pub(super) enum Sequel {
    Retry,
    /// The job fails, and its diagnostics put these words before the notice.
    JobFails(String),
}

/// A failure that the user has yet to see.
pub(super) struct Untold {
    container: ContainerId,
    text: String,
    sequel: Sequel,
    due: Time,
}

impl Job {
    /// Logs every failure, and shows the user the first and the one that ends the job.
    pub(super) fn announce_failure(&mut self, container: ContainerId, text: String, sequel: Sequel) {
        self.effects.push(Effect::Log(text.clone()));
        let is_first = !std::mem::replace(&mut self.has_seen_failure, true);
        if !self.is_doomed() && (is_first || matches!(sequel, Sequel::JobFails(_))) {
            self.untold.push(Untold { container, text, sequel, due: self.now() + STDERR_LIMIT });
        }
    }

    /// Whether the job only waits for the stderr of the attempt that has failed it.
    pub(super) fn is_doomed(&self) -> bool {
        self.untold.iter().any(|untold| matches!(untold.sequel, Sequel::JobFails(_)))
    }

    pub(super) fn stderr_deadline(&self) -> Option<Time> {
        self.untold.first().map(|untold| untold.due)
    }

    /// A container that is off the books has ended.
    pub(super) fn add_stderr(&mut self, completion: &Completion) {
        self.tell(&|untold| Some(untold.container) == completion.container, &describe(completion).1);
    }

    /// Shows the failures that `is_ready` picks, with `stderr` below each.
    pub(super) fn tell(&mut self, is_ready: &dyn Fn(&Untold) -> bool, stderr: &str) {
        let ready: Vec<_> = self.untold.extract_if(.., |untold| is_ready(untold)).collect();
        for Untold { text, sequel, .. } in ready {
            // A worker quotes its script's stderr itself, under the same heading and without earlier tasks'.
            let heading = stderr.lines().find(|line| !line.is_empty());
            let stderr = if text.lines().any(|line| Some(line) == heading) { "" } else { stderr };
            match sequel {
                Sequel::Retry => self.reporting.insist(format!("{text}{stderr}\nTrying again.")),
                Sequel::JobFails(preface) => {
                    self.tell(&|_| true, "");
                    self.failure = Some(format!("{preface}{text}{stderr}"));
                    self.reporting.insist(text + stderr);
                }
            }
        }
    }

    pub(super) fn tell_overdue(&mut self) {
        let now = self.now();
        self.tell(&|untold| untold.due <= now, "");
    }
}
