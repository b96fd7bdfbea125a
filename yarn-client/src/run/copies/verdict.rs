//! Whose fault the end of a try is, and whether and when the unit is tried again.

use std::time::Duration;

use ryarn_proto::Completion;
use ryarn_proto::exit_status::{
    ABORTED, APPLICATION_ENDED, DISKS_FAILED, KILLED_BY_RESOURCEMANAGER, OVER_MEMORY, PREEMPTED,
};

use crate::run::plan::Plan;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After a try that lasted this long, pauses start again from the first.
const SOUND_RUN: Duration = Duration::from_secs(60);
/// How many ends of unclear blame cost a unit no retry.
const EXCUSED_ENDS: u32 = 3;
/// What a node puts between the cause of a container's end and the last of its output.
const STDERR_HEADING: &str = "\nIts stderr ends:";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blame {
    Command,
    /// It did not start or was cut short, which may be down to a node or to a file that cannot be unpacked.
    Unclear,
    Cluster,
}

pub(super) struct Verdict {
    pub blame: Blame,
    pub text: String,
}

impl Verdict {
    pub fn of(plan: &Plan, end: &Completion, rank: Option<u32>, node: &str, is_node_lost: bool) -> Self {
        let (blame, what) = match end.exit_status {
            0 => (Blame::Command, "ended"),
            PREEMPTED => (Blame::Cluster, "was preempted"),
            DISKS_FAILED | KILLED_BY_RESOURCEMANAGER | APPLICATION_ENDED => (Blame::Cluster, "was stopped"),
            ABORTED if is_node_lost => (Blame::Cluster, "was lost"),
            ABORTED => (Blame::Unclear, "was aborted"),
            _ => (Blame::Command, "failed"),
        };
        let who = rank.map_or_else(|| "a member".into(), |rank| format!("rank {rank}"));
        let (cause, stderr) =
            end.diagnostics.split_at(end.diagnostics.find(STDERR_HEADING).unwrap_or(end.diagnostics.len()));
        let mut text = format!("{who} {what} on {node}");
        if !cause.is_empty() {
            text += &format!(": {cause}");
        }
        if end.exit_status == OVER_MEMORY {
            text += &format!(", such as --memory {}m", plan.size.memory_mib.saturating_mul(2));
        }
        // In the foreground the user has seen it already.
        if plan.detached {
            text += stderr;
        }
        Self { blame, text }
    }
}

/// The notice of a try that will be followed by another.
pub(super) fn again(plan: &Plan, verdict: &str, pause: Duration) -> String {
    let (cause, stderr) = verdict.split_at(verdict.find('\n').unwrap_or(verdict.len()));
    let what = if plan.gang { "the gang" } else { "it" };
    let when = if pause.is_zero() { String::new() } else { format!(" in {} s", pause.as_secs_f32()) };
    format!("{cause}; {what} starts again{when}{stderr}")
}

/// A unit's past tries.
#[derive(Default)]
pub(super) struct Record {
    failures: u32,
    unclear_ends: u32,
    pause: Duration,
}

impl Record {
    /// Counts a try, and returns how long to wait for the next, if there is to be one.
    pub fn pause_after(&mut self, plan: &Plan, blame: Blame, lasted: Duration) -> Option<Duration> {
        if lasted >= SOUND_RUN {
            (self.pause, self.unclear_ends) = (Duration::ZERO, 0);
        }
        match blame {
            Blame::Cluster => return Some(Duration::ZERO),
            Blame::Unclear if self.unclear_ends < EXCUSED_ENDS => self.unclear_ends += 1,
            _ if plan.restart => {}
            _ if self.failures < plan.retries => self.failures += 1,
            _ => return None,
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        Some(self.pause)
    }
}
