//! The virtual clock, and what is due on it.

use std::collections::BTreeMap;

/// A moment since the run began, or a length of time.
pub type Millis = u64;

/// Time jumps from one entry to the next. Entries for the same moment keep their order.
pub struct Agenda<Entry> {
    now: Millis,
    added: u64,
    entries: BTreeMap<(Millis, u64), Entry>,
}

impl<Entry> Agenda<Entry> {
    pub fn new() -> Self {
        Self { now: 0, added: 0, entries: BTreeMap::new() }
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn add(&mut self, delay: Millis, entry: Entry) {
        self.added += 1;
        self.entries.insert((self.now + delay, self.added), entry);
    }

    pub fn advance(&mut self) -> Option<Entry> {
        let ((due, _), entry) = self.entries.pop_first()?;
        self.now = due;
        Some(entry)
    }
}
