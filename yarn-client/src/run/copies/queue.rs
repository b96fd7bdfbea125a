//! The units that wait for containers, and the asks that stand for them.
//!
//! A foreground run has one ask, with a count. A detached one has an ask for each unit, whose request id is
//! the unit's number: that is how the next master tells which unit a kept container belongs to.

use std::collections::BTreeSet;
use std::ops::Range;

use ryarn_proto::Ask;

use crate::run::plan::Plan;

/// How many of a detached run's units are asked for at a time.
const OPEN_ASKS: usize = 1000;

pub(super) struct Queue {
    /// Units that were never asked for by number, nor tried.
    fresh: Range<u32>,
    /// Those below `fresh`.
    again: BTreeSet<u32>,
    asked_by_number: BTreeSet<u32>,
    /// Whether units have come since the count was stated.
    has_grown: bool,
}

impl Queue {
    pub fn new(fresh: Range<u32>, again: Vec<u32>) -> Self {
        Self { fresh, again: again.into_iter().collect(), asked_by_number: BTreeSet::new(), has_grown: true }
    }

    /// The first fresh unit, and those below it that wait.
    pub fn contents(&self) -> (u32, impl Iterator<Item = &u32>) {
        (self.fresh.start, self.again.iter().chain(&self.asked_by_number))
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.again.is_empty() && self.asked_by_number.is_empty()
    }

    pub fn push(&mut self, unit: u32) {
        self.again.insert(unit);
        self.has_grown = true;
    }

    /// Takes out a unit that has not been asked for, and says whether it was there.
    pub fn remove(&mut self, unit: u32) -> bool {
        if self.fresh.contains(&unit) {
            self.again.extend(self.fresh.start..=unit);
            self.fresh.start = unit + 1;
        }
        self.again.remove(&unit)
    }

    /// The unit that a grant is for.
    pub fn take(&mut self, plan: &Plan, request_id: i64) -> Option<u32> {
        if plan.detached { self.asked_by_number.take(&request_id.try_into().ok()?) } else { self.pop() }
    }

    fn pop(&mut self) -> Option<u32> {
        self.again.pop_first().or_else(|| self.fresh.next())
    }

    pub fn new_asks(&mut self, plan: &Plan) -> Vec<Ask> {
        let ask = |request_id: u32, units: usize| Ask {
            request_id: request_id.into(),
            count: units as u32 * plan.width(),
            size: Some(plan.size.clone()),
            gang: plan.gang,
            max_per_node: plan.per_node,
            ..Ask::default()
        };
        let mut asks = Vec::new();
        if plan.detached {
            while self.asked_by_number.len() < OPEN_ASKS
                && let Some(unit) = self.pop()
            {
                self.asked_by_number.insert(unit);
                asks.push(ask(unit, 1));
            }
        } else if std::mem::take(&mut self.has_grown) {
            asks.push(ask(0, self.fresh.len() + self.again.len()));
        }
        asks
    }
}
