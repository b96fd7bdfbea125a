//! Between lines of text and pairs of a key and a value.

use std::ops::Range;

use anyhow::Result;
use memchr::{memchr, memmem};
use wide::u8x16;

/// Takes the pairs that a mapper, a combiner or a reducer gives.
pub(super) trait Sink {
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Takes the lines that a script printed, which lie in `data`.
    fn push_lines(&mut self, splitter: &Splitter, data: &[u8], lines: &[Range<usize>]) -> Result<()> {
        lines.iter().try_for_each(|line| {
            let (key, value) = splitter.split(&data[line.clone()]);
            self.push(key, value)
        })
    }
}

/// The bytes between two fields. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Separator(Box<[u8]>);

impl Separator {
    pub fn new(text: &str) -> Self {
        Self(if text.is_empty() { "\t" } else { text }.as_bytes().into())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        match *self.0 {
            // Most fields are so short that a call would cost more than the search.
            [byte] => match text.first_chunk() {
                Some(head) => match u8x16::from_array(*head).simd_eq(u8x16::splat(byte)).to_bitmask() {
                    0 => memchr(byte, &text[head.len()..]).map(|place| place + head.len()),
                    found => Some(found.trailing_zeros() as usize),
                },
                None => text.iter().position(|&other| other == byte),
            },
            _ => memmem::find(text, &self.0),
        }
    }

    /// Where the field starts that is `fields` after the one at `start`.
    #[inline]
    pub fn skip(&self, text: &[u8], start: usize, fields: usize) -> Option<usize> {
        (0..fields).try_fold(start, |start, _| Some(start + self.find(&text[start..])? + self.0.len()))
    }

    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        match *self.0 {
            [byte] => out.push(byte),
            _ => out.extend_from_slice(&self.0),
        }
    }
}

/// How a pair becomes a line of a script's stdin.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Joiner {
    Key,
    Value,
    Both(Separator),
}

impl Joiner {
    #[inline]
    pub fn join(&self, key: &[u8], value: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Key => out.extend_from_slice(key),
            Self::Value => out.extend_from_slice(value),
            Self::Both(separator) => {
                out.extend_from_slice(key);
                separator.append_to(out);
                if !value.is_empty() {
                    out.extend_from_slice(value);
                }
            }
        }
        out.push(b'\n');
    }
}

/// How a line of a script's stdout becomes a pair.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Splitter {
    /// `keyonlytext`: there are no values.
    Key,
    /// The key is this many fields, or the whole line if it has no more.
    Fields(Separator, usize),
    /// The same for a combiner, which was given a separator even after a key of fewer fields.
    Recombined(Separator, usize),
}

impl Splitter {
    #[inline]
    pub fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let (Self::Fields(separator, fields) | Self::Recombined(separator, fields)) = self else {
            return (line, &[]);
        };
        match (separator.skip(line, 0, *fields), self) {
            (Some(value), _) => (&line[..value - separator.bytes().len()], &line[value..]),
            (None, Self::Recombined(..)) => (line.strip_suffix(separator.bytes()).unwrap_or(line), &[]),
            (None, _) => (line, &[]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_with_too_few_fields_is_all_key() {
        let splitter = Splitter::Fields(Separator::new("::"), 2);
        let cases = [("a::b::c::d", "a::b", "c::d"), ("a::b", "a::b", ""), ("::::", "::", ""), ("", "", "")];
        for (line, key, value) in cases {
            assert_eq!(splitter.split(line.as_bytes()), (key.as_bytes(), value.as_bytes()));
        }
    }

    #[test]
    fn a_combiner_that_copies_its_input_keeps_every_key() {
        let tab = Separator::new("\t");
        for line in ["", "a", "a\t", "a\tb", "a\tb\t", "a\tb\tc\td"] {
            let pair = Splitter::Fields(tab.clone(), 2).split(line.as_bytes());
            let mut copied = Vec::new();
            Joiner::Both(tab.clone()).join(pair.0, pair.1, &mut copied);
            copied.pop();
            assert_eq!(Splitter::Recombined(tab.clone(), 2).split(&copied), pair, "{line:?}");
        }
    }
}
