//! `word<TAB>count`, with words split as Hadoop's example splits them.

use crate::{Emit, Job, Mapper, Output, Record, Reducer, Result, Text, Values};

pub const NAME: &str = "wordcount";

pub fn job() -> Job {
    Job::map(NAME, |_| Ok(Words))
        .combine(|total, count| *total += count)
        .if_no_reducers(|word, count, out| out.write(Text((word, count))))
        .reduce(|_| Ok(Totals))
}

struct Words;

impl Mapper for Words {
    type Key<'a> = &'a [u8];
    type Value<'a> = u64;

    #[inline]
    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        // These five are the delimiters of Java's StringTokenizer too.
        line.bytes()
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .try_for_each(|word| out.emit(word, 1))
    }
}

struct Totals;

impl Reducer<Words> for Totals {
    #[inline]
    fn reduce(&mut self, word: &[u8], counts: &mut Values<Words>, out: &mut Output) -> Result<()> {
        let mut total = 0;
        while let Some(count) = counts.next()? {
            total += count;
        }
        out.write(Text((word, total)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_javas_five_delimiters_split_words_and_other_bytes_pass() {
        let run = super::job().test(b"a b\ta\x0cb\r\n\xff a\x0bb \xc2\xa0 \xff").unwrap();
        assert_eq!(run.parts, [b"a\t2\na\x0bb\t1\nb\t2\n\xc2\xa0\t1\n\xff\t2\n"]);
    }
}
