//! `word<TAB>count`, with words split as Hadoop's example splits them.

use wide::u8x16;

use super::sum;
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
        let line = line.bytes();
        // Words start and end where a byte differs in kind from the one before it. Finding those places a
        // block at a time spares the processor two wrong guesses for each word.
        let (mut start, mut in_word) = (0, false);
        for base in (0..=line.len()).step_by(BLOCK) {
            let letters = letters_at(line, base);
            let mut edges = letters ^ (letters << 1 | u64::from(in_word));
            let mut take_edge = || {
                let edge = (edges != 0).then(|| base + edges.trailing_zeros() as usize);
                edges &= edges.wrapping_sub(1);
                edge
            };
            loop {
                if !in_word {
                    let Some(edge) = take_edge() else { break };
                    (start, in_word) = (edge, true);
                }
                let Some(end) = take_edge() else { break };
                out.emit(&line[start..end], 1)?;
                in_word = false;
            }
        }
        Ok(())
    }
}

const BLOCK: usize = 64;

/// One bit for each byte of the block at `base` that is part of a word.
#[inline]
fn letters_at(line: &[u8], base: usize) -> u64 {
    let block = &line[base..line.len().min(base + BLOCK)];
    let letters = |bytes: &[u8; 16]| {
        // Java's StringTokenizer splits at these five.
        let blanks = b" \t\n\r\x0c".map(|blank| u8x16::from_array(*bytes).simd_eq(u8x16::splat(blank)));
        u64::from(!blanks.into_iter().fold(u8x16::ZERO, |all, blank| all | blank).to_bitmask() as u16)
    };
    let Some(last) = block.len().checked_sub(16) else {
        return block.iter().rfold(0, |mask, byte| mask << 1 | u64::from(!byte.is_ascii_whitespace()));
    };
    // The loads overlap in a block that is not full.
    let starts = [0, 16, 32, 48].map(|start: usize| start.min(last));
    starts.into_iter().fold(0, |mask, start| mask | block[start..].first_chunk().map_or(0, letters) << start)
}

struct Totals;

impl Reducer<Words> for Totals {
    #[inline]
    fn reduce(&mut self, word: &[u8], counts: &mut Values<Words>, out: &mut Output) -> Result<()> {
        out.write(Text((word, sum(counts)?)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_javas_five_delimiters_split_words_and_other_bytes_pass() {
        let run = super::job().test(b"a b\ta\x0cb\r\n\xff a\x0bb \xc2\xa0 \xff").unwrap();
        assert_eq!(run.parts, [b"a\t2\na\x0bb\t1\nb\t2\n\xc2\xa0\t1\n\xff\t2\n"]);
    }

    #[test]
    fn words_are_found_wherever_the_blocks_end() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut line = |length: usize| -> String {
            let blanks = random.u8(1..40);
            (0..length).map(|_| if random.u8(..blanks) == 0 { ' ' } else { random.alphabetic() }).collect()
        };
        let text = (0..2000).map(|length| line(length % 200)).collect::<Vec<_>>().join("\n");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let run =
            super::job().test_request(crate::Request::files([file.path()]).set("mapreduce.job.reduces", 0));
        assert!(
            run.unwrap().text()
                == text.split_whitespace().map(|word| format!("{word}\t1\n")).collect::<String>()
        );
    }
}
