//! Sleeping until a core's next deadline, with alarms that cannot be cancelled.

use crate::system::{Alarm, Millis, Pid, System};

#[derive(Default)]
pub struct Deadline {
    alarm_at: Option<Millis>,
}

impl Deadline {
    /// Makes sure of an [`Alarm::Deadline`] no later than `due`. It may come earlier.
    pub fn wake_by(&mut self, system: &mut System, me: Pid, due: Option<Millis>) {
        let now = system.now();
        if let Some(due) = due.filter(|&due| self.alarm_at.is_none_or(|set| set <= now || due < set)) {
            self.alarm_at = Some(due);
            system.set_alarm(me, due.saturating_sub(now), Alarm::Deadline);
        }
    }
}
