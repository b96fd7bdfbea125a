//! What the job tells its user.

use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_mapreduce::wire::Distance;
use ryarn_proto::{Counter, Phase, Report};

use super::tasks::Totals;
use super::{Effect, Job, Kind, Time};

/// The least time between reports. A job that is shorter sends only its last.
const INTERVAL: Duration = Duration::from_millis(200);
const MAX_NOTICES: usize = 8;
/// Hadoop's name, whose last space its users' scripts expect.
const JOB_COUNTERS: &str = "Job Counters ";

pub(super) struct Reporting {
    notices: Vec<String>,
    /// The earliest time of the next report.
    next: Time,
    has_news: bool,
}

impl Reporting {
    pub(super) fn new() -> Self {
        Self { notices: Vec::new(), next: INTERVAL, has_news: false }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.has_news.then_some(self.next)
    }

    pub(super) fn note_change(&mut self) {
        self.has_news = true;
    }

    /// Has the user see something at once, unless they have seen it already.
    pub(super) fn notice(&mut self, text: String) {
        if self.notices.len() < MAX_NOTICES && !self.notices.contains(&text) {
            self.insist(text);
        }
    }

    /// A notice that there is always room for: the job's first failure, or its last.
    pub(super) fn insist(&mut self, text: String) {
        self.notices.push(text);
        (self.next, self.has_news) = (Time::ZERO, true);
    }
}

/// Cuts the middle out of a text of more than `limit` bytes: a cause comes first, and stderr's tail last.
pub(super) fn shorten(mut text: String, limit: usize) -> String {
    const GAP: &str = " ... ";
    if text.len() > limit {
        let kept = (limit - GAP.len()) / 2;
        text.replace_range(text.floor_char_boundary(kept)..text.ceil_char_boundary(text.len() - kept), GAP);
    }
    text
}

impl Job {
    pub(super) fn report_if_due(&mut self) {
        if self.reporting.deadline().is_some_and(|due| due <= self.now()) {
            (self.reporting.next, self.reporting.has_news) = (self.now() + INTERVAL, false);
            self.effects.push(Effect::Report(self.report()));
        }
    }

    /// The job's progress, counters and notices as they are now.
    pub fn report(&self) -> Report {
        let kinds =
            Kind::ALL.into_iter().filter(|&kind| kind == Kind::Map || !self.tasks(kind).all.is_empty());
        let phases = kinds.map(|kind| Phase { name: kind.name().into(), progress: self.progress(kind) });
        let mut counters: Vec<Counter> =
            Kind::ALL.into_iter().flat_map(|kind| self.job_counters(kind)).collect();
        let mut of_tasks = self.counters[Kind::Map as usize].clone();
        of_tasks.merge(&self.counters[Kind::Reduce as usize]);
        counters.extend(of_tasks.totals());
        Report {
            phases: phases.collect(),
            counters,
            notices: self.reporting.notices.clone(),
            ..Report::default()
        }
    }

    fn progress(&self, kind: Kind) -> f32 {
        let tasks = self.tasks(kind);
        if tasks.are_done() {
            return 1.0;
        }
        let mut furthest = BTreeMap::new();
        for (_, _, run) in self.runs(kind) {
            let share = furthest.entry(run.attempt.task).or_insert(0.0);
            *share = f64::from(run.share).max(*share);
        }
        ((tasks.done as f64 + furthest.values().sum::<f64>()) / tasks.all.len() as f64) as f32
    }

    fn job_counters(&self, kind: Kind) -> impl Iterator<Item = Counter> {
        let totals = &self.tasks(kind).totals;
        let Totals { failed, killed, millis, duplicated_millis, .. } = *totals;
        let kind = kind.name();
        [
            (format!("Failed {kind} tasks"), failed),
            (format!("Killed {kind} tasks"), killed),
            (format!("Launched {kind} tasks"), totals.launched()),
            (format!("Other local {kind} tasks"), totals.launched_at(Distance::OtherRack)),
            (format!("Data-local {kind} tasks"), totals.launched_at(Distance::SameHost)),
            (format!("Rack-local {kind} tasks"), totals.launched_at(Distance::SameRack)),
            (format!("Total time spent by all {kind} tasks (ms)"), millis),
            (format!("Time spent by duplicated {kind} tasks (ms)"), duplicated_millis),
        ]
        .into_iter()
        .filter(|&(_, value)| value > 0)
        .map(|(name, value)| Counter { group: JOB_COUNTERS.into(), name, value })
    }
}
