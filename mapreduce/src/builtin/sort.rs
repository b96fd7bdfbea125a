//! Lines in byte order, across the parts.

use crate::{Emit, Job, Mapper, Output, Record, Reducer, Result, Text, Values};

pub const NAME: &str = "sort";

pub fn job() -> Job {
    Job::map(NAME, |_| Ok(Sort)).total_order().reduce(|_| Ok(Sort))
}

struct Sort;

impl Mapper for Sort {
    type Key<'a> = &'a [u8];
    type Value<'a> = ();

    #[inline]
    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        out.emit(line.bytes(), ())
    }
}

impl Reducer<Self> for Sort {
    #[inline]
    fn reduce(&mut self, line: &[u8], copies: &mut Values<Self>, out: &mut Output) -> Result<()> {
        while copies.next()?.is_some() {
            out.write(Text(line))?;
        }
        Ok(())
    }
}
