//! How far the running attempt has come, for the thread that tells the master.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Plain loads and stores, cheap enough for every record: a lost update would only delay a report.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The attempt's input, in bytes or generated rows.
    size: AtomicU64,
    /// In any one unit.
    done: AtomicU64,
    total: AtomicU64,
    /// Signs of life from work that `done` does not measure.
    beats: AtomicU64,
}

/// What the other thread sees. While it stays the same, the attempt gets nowhere.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Snapshot {
    pub size: u64,
    done: u64,
    total: u64,
    beats: u64,
}

impl Progress {
    pub fn begin(&self, size: u64, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
        self.size.store(size, Relaxed);
    }

    #[inline]
    pub fn reach(&self, done: u64) {
        self.done.store(done, Relaxed);
    }

    #[inline]
    pub fn beat(&self) {
        self.beats.store(self.beats.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub fn snapshot(&self) -> Snapshot {
        let [size, done, total, beats] =
            [&self.size, &self.done, &self.total, &self.beats].map(|n| n.load(Relaxed));
        Snapshot { size, done, total, beats }
    }
}

impl Snapshot {
    /// From 0 to 1.
    pub fn share(self) -> f32 {
        (self.done as f32 / self.total.max(1) as f32).min(1.0)
    }
}
