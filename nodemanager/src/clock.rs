//! The time of day, for the few things that need it, such that a step of the wall clock expires nothing.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

/// The two clocks, as they were when the wall clock was last trusted.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<(SystemTime, Instant)>>);

impl Clock {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((SystemTime::now(), Instant::now()))))
    }

    /// Believes the wall clock anew, since a step may have set right one that was far behind.
    pub fn reset(&self) {
        *self.0.lock() = (SystemTime::now(), Instant::now());
    }

    /// The wall clock, less any step forward since the last reset.
    pub fn now(&self) -> SystemTime {
        let (wall, steady) = *self.0.lock();
        SystemTime::now().min(wall + steady.elapsed())
    }
}
