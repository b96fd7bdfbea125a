//! Keeps the number of messages down, since one costs the daemon several times what a grant does.
//!
//! A quiet cluster has every report at once. When reports come faster than the daemon can cheaply take them,
//! nodes are asked to leave a gap between theirs, and masters hear of successes in batches.

use std::time::Duration;

use ryarn_proto::{ToMaster, ToNode};
use tokio::time::Instant;

use crate::links::Holdable;

const REPORTS_PER_SECOND: f64 = 8000.0;
const PERIOD: Duration = Duration::from_millis(100);
const SHORTEST_GAP_MILLIS: u32 = 8;
const LONGEST_GAP_MILLIS: u32 = 512;
/// There are fewer masters than nodes, and their users are waiting.
const MASTERS_SHARE_OF_GAP: u32 = 4;
const MOST_HELD: usize = 128;

pub struct Pace {
    gap_millis: u32,
    since: Instant,
    reports: u32,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { gap_millis: 0, since: now, reports: 0 }
    }

    /// Counts a node's report of containers, and returns the gap that nodes should leave.
    pub fn count_report(&mut self, now: Instant) -> u32 {
        self.reports += 1;
        let (elapsed, gap) = (now - self.since, self.gap_millis);
        // A node learns of a new gap at its next report, so its effect shows only after that long.
        if elapsed >= PERIOD.max(2 * Duration::from_millis(gap.into())) {
            let load = f64::from(self.reports) / elapsed.as_secs_f64() / REPORTS_PER_SECOND;
            self.gap_millis = match load {
                1.0.. => (2 * gap).clamp(SHORTEST_GAP_MILLIS, LONGEST_GAP_MILLIS),
                // Half the gap makes at most twice the reports.
                0.45.. => gap,
                0.05.. if gap > SHORTEST_GAP_MILLIS => gap / 2,
                _ => 0,
            };
            (self.since, self.reports) = (now, 0);
        }
        self.gap_millis
    }

    /// How long news for a master or a watcher may be held, if at all.
    pub fn news_gap(&self) -> Option<Duration> {
        (self.gap_millis > 0).then(|| Duration::from_millis((self.gap_millis / MASTERS_SHARE_OF_GAP).into()))
    }
}

/// Nothing waits for leave to forget, so it goes along with the next order or answers the next heartbeat.
impl Holdable for ToNode {
    fn may_wait(&self) -> bool {
        let Self { welcome, starts, stops, forget, finished, expired, report_gap_millis, trust } = self;
        let has_orders = !starts.is_empty() || !stops.is_empty() || !finished.is_empty() || trust.is_some();
        welcome.is_none()
            && report_gap_millis.is_none()
            && !has_orders
            && forget.len() + expired.len() < MOST_HELD
    }

    fn absorb(&mut self, mut earlier: Self) {
        earlier.forget.append(&mut self.forget);
        self.forget = earlier.forget;
        self.expired.append(&mut earlier.expired);
    }
}

impl Holdable for ToMaster {
    fn may_wait(&self) -> bool {
        let Self { sequence: _, registered, grants, completions, lost_nodes, surplus, preemption } = self;
        let is_urgent = registered.is_some() || surplus.is_some() || preemption.is_some();
        let are_successes = completions.len() < MOST_HELD
            && completions.iter().all(|it| it.exit_status == 0 && it.diagnostics.is_empty());
        !is_urgent && grants.is_empty() && lost_nodes.is_empty() && are_successes
    }

    fn absorb(&mut self, mut earlier: Self) {
        earlier.completions.append(&mut self.completions);
        self.completions = earlier.completions;
    }
}

#[cfg(test)]
mod tests {
    use ryarn_proto::Completion;

    use super::*;
    use crate::links::Links;

    /// The gap after some seconds in which each of `nodes` has news `per_second` times.
    fn settle(pace: &mut Pace, nodes: u32, per_second: u32) -> u32 {
        let (mut now, end) = (pace.since, pace.since + Duration::from_secs(5));
        while now < end {
            let between =
                (Duration::from_secs(1) / per_second).max(Duration::from_millis(pace.gap_millis.into()));
            now += between / nodes;
            pace.count_report(now);
        }
        pace.gap_millis
    }

    #[test]
    fn the_gap_grows_with_the_load_and_goes_with_it() {
        let pace = &mut Pace::new(Instant::now());
        assert_eq!([settle(pace, 1, 2000), settle(pace, 2000, 2)], [0, 0]);
        assert_eq!(settle(pace, 2000, 50), 256);
        assert_eq!(settle(pace, 200, 100), 32);
        assert_eq!(settle(pace, 1, 2000), 0);
    }

    #[test]
    fn successes_wait_for_a_failure_or_a_flush_and_keep_their_order() {
        let end = |sequence, exit_status| ToMaster {
            sequence,
            completions: vec![Completion { exit_status, ..Completion::default() }],
            ..ToMaster::default()
        };
        let mut links = Links::new();
        let mut heard = links.open(1).outgoing;
        assert!(links.send_or_hold(&1, end(1, 0)) && heard.is_empty());
        assert!(links.send_or_hold(&1, end(2, 9)) && links.send_or_hold(&1, end(3, 0)));
        let both = heard.try_recv().unwrap().unwrap();
        assert_eq!(
            (both.sequence, both.completions[0].exit_status, both.completions[1].exit_status),
            (2, 0, 9)
        );
        assert!(heard.is_empty() && links.flush(&1));
        assert_eq!(heard.try_recv().unwrap().unwrap(), end(3, 0));
    }
}
