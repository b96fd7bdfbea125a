//! The `-k` options of Hadoop's key-field partitioner and comparator, and the parts of a key that they name.

use anyhow::{Context, Result, bail};

use super::pairs::Separator;

/// Fields and bytes count from 1. An end of 0 is the end of the key, or of the field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct KeyRange {
    start_field: usize,
    start_byte: usize,
    end_field: usize,
    end_byte: usize,
    pub numeric: bool,
    pub reversed: bool,
}

const WHOLE_KEY: KeyRange =
    KeyRange { start_field: 1, start_byte: 1, end_field: 0, end_byte: 0, numeric: false, reversed: false };

pub(super) struct KeyFields {
    separator: Separator,
    pub ranges: Vec<KeyRange>,
}

impl KeyFields {
    /// Reads options such as `-k1,1 -k2.3nr`.
    pub fn parse(options: &str, separator: Separator) -> Result<Self> {
        let (mut ranges, mut global) = (Vec::new(), WHOLE_KEY);
        let mut words = options.split_whitespace();
        while let Some(word) = words.next() {
            let letters = word.strip_prefix('-').with_context(|| format!("{word:?} is no option"))?;
            match global.take_letters(letters) {
                "" => {}
                "k" => ranges.push(KeyRange::parse(words.next().unwrap_or_default())?),
                rest => match rest.strip_prefix('k') {
                    Some(range) => ranges.push(KeyRange::parse(range)?),
                    None => bail!("there is no option {word}; give -k, -n or -r"),
                },
            }
        }
        for range in ranges.iter_mut().filter(|range| !range.numeric && !range.reversed) {
            (range.numeric, range.reversed) = (global.numeric, global.reversed);
        }
        if ranges.is_empty() {
            ranges.push(global);
        }
        Ok(Self { separator, ranges })
    }

    /// `None` if the key ends before the range starts.
    #[inline]
    pub fn cut<'a>(&self, range: &KeyRange, key: &'a [u8]) -> Option<&'a [u8]> {
        let field = self.separator.skip(key, 0, range.start_field - 1)?;
        let start = field.saturating_add(range.start_byte - 1);
        let end_field = match range.end_field.checked_sub(range.start_field) {
            _ if range.end_field == 0 => None,
            Some(further) => self.separator.skip(key, field, further),
            None => self.separator.skip(key, 0, range.end_field - 1),
        };
        let end = end_field.and_then(|field| match range.end_byte {
            0 => self.separator.find(&key[field..]).map(|length| field + length),
            bytes => Some(field.saturating_add(bytes)),
        });
        (start < key.len()).then(|| &key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }
}

impl KeyRange {
    fn parse(text: &str) -> Result<Self> {
        let mut range = WHOLE_KEY;
        let mut read = || {
            let (start, end) = text.split_once(',').unwrap_or((text, "0"));
            (range.start_field, range.start_byte) = range.take_position(start, 1)?;
            (range.end_field, range.end_byte) = range.take_position(end, 0)?;
            (range.start_field > 0 && range.start_byte > 0).then_some(range)
        };
        read().with_context(|| format!("-k{text} is not FIELD[.BYTE][nr][,FIELD[.BYTE][nr]], counted from 1"))
    }

    fn take_position(&mut self, text: &str, default_byte: usize) -> Option<(usize, usize)> {
        let numbers = text.trim_end_matches(['n', 'r']);
        self.take_letters(&text[numbers.len()..]);
        match numbers.split_once('.') {
            Some((field, byte)) => Some((field.parse().ok()?, byte.parse().ok()?)),
            None => Some((numbers.parse().ok()?, default_byte)),
        }
    }

    /// Applies the `n` and `r` at the start of `text`, and returns the rest.
    fn take_letters<'a>(&mut self, text: &'a str) -> &'a str {
        let rest = text.trim_start_matches(['n', 'r']);
        let letters = &text[..text.len() - rest.len()];
        self.numeric |= letters.contains('n');
        self.reversed |= letters.contains('r');
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(options: &str, separator: &str, key: &'static str) -> Vec<Option<&'static str>> {
        let fields = KeyFields::parse(options, Separator::new(separator)).unwrap();
        let cut = |range| fields.cut(range, key.as_bytes()).map(|part| str::from_utf8(part).unwrap());
        fields.ranges.iter().map(cut).collect()
    }

    #[test]
    fn ranges_name_fields_and_bytes() {
        let found = parts("-k2,2 -k 2 -k1.2,2.1 -k3,9 -k4 -k2,1 -k1.99", ".", "ab.cd.e");
        assert_eq!(found, [Some("cd"), Some("cd.e"), Some("b.c"), Some("e"), None, Some(""), None]);
        assert_eq!(parts("-k2,2 -k3,3 -k4", "::", "a::::c::"), [Some(""), Some("c"), None]);
    }

    #[test]
    fn global_letters_reach_only_ranges_without_their_own() {
        let letters = |options| {
            let ranges = KeyFields::parse(options, Separator::new("\t")).unwrap().ranges;
            ranges.iter().map(|range| (range.numeric, range.reversed)).collect::<Vec<_>>()
        };
        assert_eq!(letters("-k1,1 -rn -k2r,2 -k3,3n"), [(true, true), (false, true), (true, false)]);
        assert_eq!(letters("-nrk2"), [(true, true)]);
        assert_eq!(letters("-r"), [(false, true)]);
    }

    #[test]
    fn what_cannot_be_followed_is_refused() {
        for options in ["-k", "-k0", "-k1.0", "-k1,x", "-k1g", "-f", "k1", "-k1,2,3"] {
            assert!(KeyFields::parse(options, Separator::new("\t")).is_err(), "{options}");
        }
    }
}
