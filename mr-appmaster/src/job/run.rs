//! A running attempt, as far as the master can tell how it is doing.

use std::time::Duration;

use ryarn_mapreduce::wire::{Distance, Progress};
use ryarn_proto::Completion;

use super::{Attempt, Followers, Kind, Time};

pub(super) struct Run {
    pub(super) attempt: Attempt,
    pub(super) followers: Followers,
    pub(super) distance: Distance,
    pub(super) since: Time,
    /// When it had its input. A reduce fetches, and waits for maps, before that.
    pub(super) working_since: Time,
    /// When its worker last said anything, when it last got anywhere, and when `share` last grew.
    pub(super) heard: Time,
    pub(super) progressed: Time,
    pub(super) advanced: Time,
    pub(super) share: f32,
    pub(super) size: u64,
    /// For how long the master has been paused during it.
    pub(super) unwatched: Duration,
    pub(super) ending: Option<(Ending, Time)>,
}

/// A worker's death shows in two ways, in either order. Its last words come before the one, and the node's
/// account of it with the other, so the attempt ends when both are in.
pub(super) enum Ending {
    Disconnected,
    Exited(Completion),
}

impl Run {
    pub(super) fn new(attempt: Attempt, followers: Followers, distance: Distance, now: Time) -> Self {
        Self {
            attempt,
            followers,
            distance,
            since: now,
            working_since: now,
            heard: now,
            progressed: now,
            advanced: now,
            share: 0.0,
            size: 0,
            unwatched: Duration::ZERO,
            ending: None,
        }
    }

    pub(super) fn millis(&self, now: Time) -> i64 {
        (now - self.since).as_millis() as i64
    }

    pub(super) fn note(&mut self, progress: Progress, now: Time) {
        let share = if progress.share.is_nan() { 0.0 } else { progress.share.clamp(0.0, 1.0) };
        let is_fetching = self.attempt.kind == Kind::Reduce && progress.size == 0;
        if is_fetching {
            self.working_since = now;
        }
        if is_fetching || share > self.share {
            self.advanced = now;
        }
        (self.share, self.size, self.heard, self.progressed) = (share, progress.size, now, now);
    }
}
