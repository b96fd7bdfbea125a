//! Combining the values of equal keys as sorted records are written.

use std::marker::PhantomData;

use anyhow::{Context, Result};

use super::run::{BLOCK_BYTES, Relation, RunSink};
use crate::datum::decode_whole;
use crate::failure::contain;
use crate::reducer::describe_key;
use crate::{Datum, Mapper};

/// What stands between sorted records and their run.
pub(crate) trait Fold: Send + 'static {
    const COMBINES: bool;

    /// Lets `source` push one run's records, and writes all of them out.
    fn write_run(&mut self, source: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        source(self)
    }

    fn push(&mut self, sink: &mut impl RunSink, relation: Relation, key: &[u8], value: &[u8]) -> Result<()>;

    /// Writes what is held back.
    fn flush(&mut self, _sink: &mut impl RunSink) -> Result<()> {
        Ok(())
    }
}

/// For a job without a combiner.
pub(crate) struct NoFold;

impl Fold for NoFold {
    const COMBINES: bool = false;

    #[inline]
    fn push(&mut self, sink: &mut impl RunSink, relation: Relation, key: &[u8], value: &[u8]) -> Result<()> {
        sink.take(relation, key, value)
    }
}

/// Holds each record back until one with another key comes.
pub(crate) struct Combiner<M, V, F> {
    pub(super) fold: F,
    held: Option<Relation>,
    key: Vec<u8>,
    value: Vec<u8>,
    /// The held value, once it has been decoded for a second one.
    sum: Option<V>,
    mapper: PhantomData<fn(M)>,
}

impl<M, V, F> Combiner<M, V, F> {
    pub fn new(fold: F) -> Self {
        Self { fold, held: None, key: Vec::new(), value: Vec::new(), sum: None, mapper: PhantomData }
    }
}

impl<M, V, F> Fold for Combiner<M, V, F>
where
    M: Mapper,
    V: for<'a> Datum<'a> + Send + 'static,
    F: Fn(&mut V, V) + Send + 'static,
{
    const COMBINES: bool = true;

    fn write_run(&mut self, source: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        contain(|| source(self))
            .with_context(|| format!("combining the key {}", describe_key::<M>(&self.key)))
    }

    #[inline]
    fn push(&mut self, sink: &mut impl RunSink, relation: Relation, key: &[u8], value: &[u8]) -> Result<()> {
        if relation == Relation::SAME && self.held.is_some() {
            let sum = match &mut self.sum {
                Some(sum) => sum,
                first => first.insert(decode_whole(&mut self.value)?),
            };
            value.clone_into(&mut self.value);
            (self.fold)(sum, decode_whole(&mut self.value)?);
        } else {
            self.flush(sink)?;
            // One more copy of a huge key could break the memory limit, and a combiner need not run.
            if key.len() > BLOCK_BYTES {
                return sink.take(relation, key, value);
            }
            self.held = Some(relation);
            key.clone_into(&mut self.key);
            value.clone_into(&mut self.value);
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self, sink: &mut impl RunSink) -> Result<()> {
        if let Some(sum) = self.sum.take() {
            self.value.clear();
            sum.encode(true, &mut self.value);
        }
        self.held.take().map_or(Ok(()), |relation| sink.take(relation, &self.key, &self.value))
    }
}
