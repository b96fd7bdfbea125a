//! A clock that stands still while the master does, so that its own pause is held against no task.

use std::time::Duration;

use super::Time;

/// While the job waits for any deadline, it reads the clock at least this often.
pub(super) const STEP: Duration = Duration::from_millis(100);
/// A longer gap between two readings is a pause, during which peers spoke unheard.
const LONGEST_GAP: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Clock {
    last_reading: Time,
    awake: Time,
}

impl Clock {
    /// Takes a reading, and returns the length of the pause before it, if there was one.
    pub(super) fn read(&mut self, reading: Time) -> Option<Duration> {
        let gap = reading.saturating_sub(std::mem::replace(&mut self.last_reading, reading));
        if gap > LONGEST_GAP {
            return Some(gap);
        }
        self.awake += gap;
        None
    }

    /// How long the master is known to have been listening.
    pub(super) fn now(&self) -> Time {
        self.awake
    }

    /// The reading at which to look again, on the way to `deadline`.
    pub(super) fn next_reading(&self, deadline: Time) -> Time {
        self.last_reading + deadline.saturating_sub(self.awake).min(STEP)
    }
}
