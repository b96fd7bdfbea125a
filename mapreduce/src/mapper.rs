//! The map side of a job, as its author sees it.

use std::fmt::Debug;

use anyhow::Result;

use crate::{Datum, Record};

/// Turns input records into keys and values. One is made for each map task.
pub trait Mapper: Sized + 'static {
    /// What records are grouped and sorted by. It may borrow from the input.
    type Key<'a>: Datum<'a> + Debug;
    /// What travels with a key.
    type Value<'a>: Datum<'a>;

    /// Set this for a secondary sort: records are still grouped and partitioned by key alone, and each
    /// key's values reach the reducer in their own order instead of in input order.
    const SORT_VALUES: bool = false;

    /// Takes one record.
    fn map(&mut self, record: Record<'_>, out: &mut impl Emit<Self>) -> Result<()>;

    /// Runs after the task's last record.
    fn finish(&mut self, _out: &mut impl Emit<Self>) -> Result<()> {
        Ok(())
    }

    /// Chooses a key's reducer, from `0..reducers`. `None` leaves it to the key's hash. A job with
    /// [`total_order`](crate::JobBuilder::total_order) does not ask.
    #[inline]
    fn partition(_key: &Self::Key<'_>, _reducers: u32) -> Option<u32> {
        None
    }
}

/// Takes a mapper's keys and values.
pub trait Emit<M: Mapper> {
    /// Sends one pair on. What it borrows is copied.
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result<()>;
}
