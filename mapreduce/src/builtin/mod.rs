//! The jobs that come with ryarn. All but Streaming use only what any job can.

pub mod grep;
pub(crate) mod java_pattern;
pub mod sort;
pub mod tera;
pub mod wordcount;

use crate::{Job, Mapper, Result, Values};

pub fn jobs() -> Vec<Job> {
    vec![
        wordcount::job(),
        sort::job(),
        grep::search(),
        grep::rank(),
        tera::generate(),
        tera::sort(),
        tera::check(),
        crate::streaming::job(),
    ]
}

#[inline]
fn sum<M: for<'a> Mapper<Value<'a> = u64>>(counts: &mut Values<M>) -> Result<u64> {
    let mut total = 0;
    while let Some(count) = counts.next()? {
        total += count;
    }
    Ok(total)
}
