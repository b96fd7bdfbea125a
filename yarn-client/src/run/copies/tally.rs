//! What a run says of itself: its report, and its outcome.

use std::time::Duration;

use prost::Message;
use ryarn_proto::{Counter, FinalStatus, Outcome, Phase, Report};

use crate::run::plan::Plan;

const REPORT_DELAY: Duration = Duration::from_millis(250);
/// A report keeps the first ones. The master prints them all.
const MOST_NOTICES: usize = 20;

/// What one master hands on to the next.
#[derive(Clone, Message)]
pub(super) struct Totals {
    #[prost(uint32, tag = 1)]
    pub succeeded: u32,
    #[prost(uint32, tag = 2)]
    failed: u32,
    #[prost(uint64, tag = 3)]
    pub restarts: u64,
    #[prost(string, tag = 4)]
    first_failure: String,
}

pub(super) struct Tally {
    pub totals: Totals,
    pub report_due: Option<Duration>,
    notices: Vec<String>,
}

impl Tally {
    pub fn new(totals: Totals) -> Self {
        Self { totals, report_due: Some(REPORT_DELAY), notices: Vec::new() }
    }

    pub fn note_change(&mut self, now: Duration) {
        self.report_due.get_or_insert(now + REPORT_DELAY);
    }

    /// Whether to report now.
    pub fn take_turn(&mut self, now: Duration) -> bool {
        self.report_due.take_if(|due| *due <= now).is_some()
    }

    pub fn fail(&mut self, plan: &Plan, cause: &str) {
        if self.totals.failed == 0 {
            self.totals.first_failure = cause.into();
        }
        self.totals.failed += plan.width();
    }

    pub fn add_notice(&mut self, notice: &str) {
        if self.notices.len() < MOST_NOTICES {
            self.notices.push(notice.into());
        }
    }

    pub fn report(&self, plan: &Plan, running: usize) -> Report {
        let counts = [
            ("Running", running as i64),
            ("Succeeded", self.totals.succeeded.into()),
            ("Failed", self.totals.failed.into()),
            ("Restarts", self.totals.restarts as i64),
        ];
        let counters =
            counts.map(|(name, value)| Counter { group: "Copies".into(), name: name.into(), value });
        let (name, count) = if plan.restart {
            ("running", running as u32)
        } else {
            ("done", self.totals.succeeded + self.totals.failed)
        };
        let mut report =
            Report { counters: counters.into(), notices: self.notices.clone(), ..Report::default() };
        report.phases.push(Phase { name: name.into(), progress: count as f32 / plan.copies as f32 });
        report
    }

    pub fn outcome(&self, plan: &Plan, report: Report) -> Outcome {
        let (status, diagnostics) = match self.totals.failed {
            0 => (FinalStatus::Succeeded, String::new()),
            _ if plan.units() == 1 => (FinalStatus::Failed, self.totals.first_failure.clone()),
            failed => (
                FinalStatus::Failed,
                format!("{failed} of {} copies failed; first, {}", plan.copies, self.totals.first_failure),
            ),
        };
        Outcome { status: status.into(), diagnostics, report: Some(report), ..Outcome::default() }
    }
}
