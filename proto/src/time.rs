//! Times as messages and records carry them: in milliseconds since 1970.

use std::time::SystemTime;

/// A time in Unix milliseconds. One before 1970 counts as 0.
pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// The wall clock, in Unix milliseconds. It may step, so it is no use for deadlines.
pub fn now_millis() -> u64 {
    unix_millis(SystemTime::now())
}
