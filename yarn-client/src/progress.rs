//! What the user sees of an application while it runs.

use std::time::Duration;

use ryarn_proto::{Application, Counter, FinalStatus, Report};
use tokio::time::Instant;

use crate::terminal::{REDRAWS, note, one_line, redraw};

/// The least time between plain lines.
const LINE_INTERVAL: Duration = Duration::from_secs(1);
/// A wait that is over sooner needs no explanation.
pub(crate) const SHORT_WAIT: Duration = Duration::from_secs(1);
/// The least time between explanations, whose numbers change with all that others do.
pub(crate) const REASON_INTERVAL: Duration = Duration::from_secs(10);

/// What has been shown so far.
pub(crate) struct Progress {
    phases: String,
    reason: String,
    /// When to show `reason`, if that is still to do.
    reason_due: Option<Instant>,
    next_reason: Instant,
    notices: Vec<String>,
    attempt: u32,
    next_line: Instant,
}

impl Progress {
    pub(crate) fn new(now: Instant) -> Self {
        let (phases, reason, notices) = Default::default();
        Self {
            phases,
            reason,
            reason_due: None,
            next_reason: now,
            notices,
            attempt: 1,
            next_line: now + LINE_INTERVAL,
        }
    }

    /// Shows what is new. If something was held back, returns when to call again.
    pub(crate) fn show(&mut self, now: Instant, application: &Application) -> Option<Instant> {
        self.show_notices(application);
        // One that runs tasks shows its progress instead.
        let reason = if application.running_containers > 1 { "" } else { &application.diagnostics };
        let reason_due = self.show_reason(now, reason);
        let phases_due = self.show_phases(now, phases_text(application.report.as_ref()));
        reason_due.into_iter().chain(phases_due).min()
    }

    fn show_reason(&mut self, now: Instant, reason: &str) -> Option<Instant> {
        if reason != self.reason {
            self.reason = reason.into();
            let due = self.reason_due.unwrap_or(self.next_reason.max(now + SHORT_WAIT));
            self.reason_due = (!reason.is_empty()).then_some(due);
        }
        if self.reason_due.take_if(|due| *due <= now).is_some() {
            note(reason);
            self.next_reason = now + REASON_INTERVAL;
        }
        self.reason_due
    }

    fn show_phases(&mut self, now: Instant, phases: String) -> Option<Instant> {
        if *REDRAWS {
            redraw(&phases);
        } else if phases != self.phases && !phases.is_empty() {
            if now < self.next_line {
                return Some(self.next_line);
            }
            note(&phases);
            (self.phases, self.next_line) = (phases, now + LINE_INTERVAL);
        }
        None
    }

    /// Ends the display, with the application's final state if that was seen.
    pub(crate) fn finish(mut self, application: Option<&Application>) {
        redraw("");
        let Some(application) = application else { return };
        self.show_notices(application);
        let Some(report) = &application.report else { return };
        let phases = phases_text(Some(report));
        if phases != self.phases && !phases.is_empty() {
            note(&phases);
        }
        // After a failure, the counters would push its cause off the screen.
        if application.final_status() == FinalStatus::Succeeded && !report.counters.is_empty() {
            note(&counters_text(&report.counters));
        }
    }

    fn show_notices(&mut self, application: &Application) {
        if application.attempt > self.attempt {
            self.attempt = application.attempt;
            note(&format!("The master ended early; attempt {} takes over.", self.attempt));
        }
        let Some(Report { notices, .. }) = &application.report else { return };
        let shown = self.notices.iter().zip(notices).take_while(|(old, new)| old == new).count();
        if shown < notices.len() {
            // The failure that ends an application is shown with its diagnostics.
            let is_news = |notice: &&String| !application.diagnostics.contains(&**notice);
            notices[shown..].iter().filter(is_news).for_each(|notice| note(notice));
            self.notices.clone_from(notices);
        }
    }
}

/// `map 40% reduce 0%`.
pub(crate) fn phases_text(report: Option<&Report>) -> String {
    let phases = report.iter().flat_map(|report| &report.phases);
    let percent = |progress: f32| (progress.clamp(0.0, 1.0) * 100.0) as u8;
    let texts: Vec<String> =
        phases.map(|phase| format!("{} {}%", phase.name, percent(phase.progress))).collect();
    one_line(&texts.join(" "))
}

/// Hadoop's indented form, which its users' scripts read. Groups keep the order of their first counters.
pub fn counters_text(counters: &[Counter]) -> String {
    let mut groups: Vec<&str> = Vec::new();
    for counter in counters {
        if !groups.contains(&&*counter.group) {
            groups.push(&counter.group);
        }
    }
    let mut text = format!("Counters: {}", counters.len());
    for group in groups {
        text += &format!("\n\t{}", one_line(group));
        for counter in counters.iter().filter(|counter| counter.group == group) {
            text += &format!("\n\t\t{}={}", one_line(&counter.name), counter.value);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use ryarn_proto::Phase;

    use super::*;

    #[test]
    fn an_unfinished_phase_never_reads_100_percent() {
        let phases = [("map", 0.999), ("reduce", f32::NAN), ("odd", 7.0)]
            .map(|(name, progress)| Phase { name: name.into(), progress });
        let report = Report { phases: phases.into(), ..Report::default() };
        assert_eq!(phases_text(Some(&report)), "map 99% reduce 0% odd 100%");
    }

    #[test]
    fn counters_are_grouped_as_hadoop_prints_them() {
        let counters = [("B", "x", 1), ("A", "y\n", 2), ("B", "z", 3)].map(|(group, name, value)| Counter {
            group: group.into(),
            name: name.into(),
            value,
        });
        assert_eq!(counters_text(&counters), "Counters: 3\n\tB\n\t\tx=1\n\t\tz=3\n\tA\n\t\ty =2");
    }
}
