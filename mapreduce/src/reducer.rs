//! The reduce side of a job, as its author sees it, and the loop that drives it.

use std::marker::PhantomData;

use anyhow::{Context, Result};

use crate::counters::{REDUCE_INPUT_GROUPS, REDUCE_INPUT_RECORDS};
use crate::datum::decode_whole;
use crate::engine::Merge;
use crate::failure::contain;
use crate::progress::Progress;
use crate::{Datum, Encoded, Mapper, Output, Task};

/// Turns each key of the mapper `M`, with its values, into output. One is made for each reduce task.
///
/// ```
/// use ryarn_mapreduce::*;
///
/// struct Longest;
///
/// impl Mapper for Longest {
///     type Key<'a> = &'a str;
///     type Value<'a> = usize;
///
///     fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
///         let (author, text) = line.text()?.split_once(':').context("a line has no author").map_err(permanent)?;
///         out.emit(author, text.len())
///     }
/// }
///
/// impl Reducer<Self> for Longest {
///     fn reduce(&mut self, author: &str, lengths: &mut Values<Self>, out: &mut Output) -> Result<()> {
///         let mut longest = 0;
///         while let Some(length) = lengths.next()? {
///             longest = length.max(longest);
///         }
///         out.write(Text((author, longest)))
///     }
/// }
///
/// let job = Job::map("longest", |_| Ok(Longest))
///     .combine(|longest, length| *longest = length.max(*longest))
///     .reduce(|_| Ok(Longest));
/// assert_eq!(job.test("bo:to be\nal:or\nbo:not\n")?.text(), "al\t2\nbo\t5\n");
/// assert!(job.test("nobody's line").is_err());
/// # Ok::<(), Error>(())
/// ```
pub trait Reducer<M: Mapper>: 'static {
    /// Takes one key. Keys come in order; values that are left unread are skipped.
    fn reduce(&mut self, key: M::Key<'_>, values: &mut Values<'_, M>, out: &mut Output) -> Result<()>;

    /// Runs after the task's last key.
    fn finish(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }
}

#[derive(PartialEq)]
enum Cursor {
    AtFirst,
    AtLent,
    Ended,
}

/// One key's values, lent one at a time, so that there may be more than fit in memory. They come in input
/// order, or sorted if [`Mapper::SORT_VALUES`] is set.
pub struct Values<'a, M> {
    merge: &'a mut Merge,
    progress: &'a Progress,
    cursor: Cursor,
    /// With sorted values: the part of the sort bytes that is the key, and room to decode the rest in.
    group: &'a [u8],
    scratch: &'a mut Vec<u8>,
    mapper: PhantomData<M>,
}

impl<M: Mapper> Values<'_, M> {
    /// The next value, which lives until the following call.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "an Iterator cannot lend")]
    pub fn next(&mut self) -> Result<Option<M::Value<'_>>> {
        if !self.step()? {
            return Ok(None);
        }
        let bytes = if M::SORT_VALUES {
            self.scratch.clear();
            self.scratch.extend_from_slice(&self.merge.key()[self.group.len()..]);
            self.scratch.as_mut_slice()
        } else {
            self.merge.value_mut()
        };
        Ok(Some(decode_whole(bytes)?))
    }

    #[inline]
    fn step(&mut self) -> Result<bool> {
        let found = match self.cursor {
            Cursor::AtFirst => true,
            Cursor::AtLent => {
                self.merge.advance()?;
                self.progress.reach(self.merge.records());
                self.merge.repeats_key()
                    || M::SORT_VALUES && !self.merge.is_done() && self.merge.key().starts_with(self.group)
            }
            Cursor::Ended => false,
        };
        self.cursor = if found { Cursor::AtLent } else { Cursor::Ended };
        Ok(found)
    }
}

/// Feeds all of `merge` to `reducer`.
pub(crate) fn reduce_all<M: Mapper>(
    mut reducer: impl Reducer<M>,
    mut merge: Merge,
    out: &mut Output,
    task: &Task,
) -> Result<()> {
    let (mut sort_bytes, mut decoded, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
    let (mut groups, progress) = (0, &*task.job.progress);
    contain(|| {
        while !merge.is_done() {
            groups += 1;
            // The key must outlive the block that it came in.
            sort_bytes.clear();
            sort_bytes.extend_from_slice(merge.key());
            let (key, group) = if <M::Key<'_>>::PLAIN && !M::SORT_VALUES {
                (decode_whole(&mut sort_bytes)?, &[][..])
            } else {
                decoded.clone_from(&sort_bytes);
                let mut rest = Encoded::new(&mut decoded);
                let key = Datum::decode(&mut rest, !M::SORT_VALUES)?;
                (key, &sort_bytes[..sort_bytes.len() - rest.len()])
            };
            let (merge, scratch) = (&mut merge, &mut scratch);
            let mut values =
                Values { merge, progress, cursor: Cursor::AtFirst, group, scratch, mapper: PhantomData };
            reducer.reduce(key, &mut values, out)?;
            while values.step()? {}
        }
        Ok(())
    })
    .with_context(|| format!("reducing the key {}", describe_key::<M>(&sort_bytes)))?;
    merge.check()?;
    task.count(REDUCE_INPUT_GROUPS, groups);
    task.count(REDUCE_INPUT_RECORDS, merge.records());
    contain(|| reducer.finish(out)).context("after the last key")
}

/// The start of a key, as its author would recognize it.
pub(crate) fn describe_key<M: Mapper>(sort_bytes: &[u8]) -> String {
    const SHOWN: usize = 200;
    let mut copy = sort_bytes.to_vec();
    let key = <M::Key<'_>>::decode(&mut Encoded::new(&mut copy), !M::SORT_VALUES);
    let text = |bytes: &[u8]| format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]));
    match key {
        Ok(key) => key.plain().map_or_else(|| format!("{key:?}").chars().take(SHOWN).collect(), text),
        Err(_) => text(sort_bytes),
    }
}
