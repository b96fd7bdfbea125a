//! A number of places for calls, and a bounded line in front of them.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::lines::Line;

/// A peer that has taken nothing for this long loses its place to one that waits.
const STALL: Duration = Duration::from_secs(10);

/// Each call at it holds a reference, so a gate lasts only while it is needed.
pub struct Gate {
    places: Arc<Semaphore>,
    most_calls: usize,
    holders: Mutex<Vec<Weak<Pass>>>,
}

/// A place, until it is dropped.
pub struct Pass {
    _place: OwnedSemaphorePermit,
    _gate: Arc<Gate>,
    line: Arc<Line>,
}

impl Gate {
    pub fn new(places: usize, most_calls: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), most_calls, holders: Mutex::default() }
    }

    /// Waits for a place, in turn. `None` if too many wait already.
    pub async fn enter(self: Arc<Self>, line: &Arc<Line>) -> Option<Arc<Pass>> {
        if Arc::strong_count(&self) > self.most_calls {
            return None;
        }
        let mut turn = pin!(self.places.clone().acquire_owned());
        let place = loop {
            match timeout(STALL, &mut turn).await {
                Ok(place) => break place.ok()?,
                Err(_) => self.evict_one_that_stalls(),
            }
        };
        line.touch();
        let pass = Arc::new(Pass { _place: place, _gate: self.clone(), line: line.clone() });
        let mut holders = self.holders.lock();
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(Arc::downgrade(&pass));
        Some(pass)
    }

    fn evict_one_that_stalls(&self) {
        let holders = Vec::from_iter(self.holders.lock().iter().filter_map(Weak::upgrade));
        let idlest = holders
            .iter()
            .map(|pass| &pass.line)
            .filter(|line| line.is_open())
            .min_by_key(|line| line.active_at());
        if let Some(line) = idlest.filter(|line| line.active_at().elapsed() >= STALL) {
            line.hang_up();
        }
    }
}
