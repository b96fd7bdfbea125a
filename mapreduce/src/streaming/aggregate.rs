//! `-reducer aggregate`: each key is `Type:id`, and its type says what to make of its values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use super::java_number::{format_float, parse_double};
use super::pairs::Sink;
use crate::permanent;

/// Folds the values of each key in a sorted row of pairs.
pub(super) struct Aggregator {
    /// A combiner writes what a later aggregator can read.
    is_final: bool,
    key: Vec<u8>,
    total: Option<Total>,
}

enum Total {
    Long(i64, fn(i64, i64) -> i64),
    DoubleSum(f64),
    /// With the order in which a better value stands to the one that is held.
    Text(Option<String>, std::cmp::Ordering),
    Unique(BTreeSet<Vec<u8>>),
    Histogram(BTreeMap<Vec<u8>, i64>),
}

impl Aggregator {
    pub fn new(is_final: bool) -> Self {
        Self { is_final, key: Vec::new(), total: None }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8], out: &mut impl Sink) -> Result<()> {
        if key != self.key {
            self.flush(out)?;
            key.clone_into(&mut self.key);
        }
        let added = match &mut self.total {
            Some(total) => total.add(value),
            none => Total::for_key(key).and_then(|total| none.insert(total).add(value)),
        };
        added.map_err(|error| permanent(error.context(format!("cannot aggregate the key {}", quoted(key)))))
    }

    /// Writes the last key's result.
    pub fn flush(&mut self, out: &mut impl Sink) -> Result<()> {
        let Some(total) = self.total.take() else { return Ok(()) };
        let id = self.key.splitn(2, |&byte| byte == b':').last().unwrap_or_default();
        let mut write = |value: &[u8]| out.push(if self.is_final { id } else { &self.key }, value);
        match total {
            Total::Long(number, _) => write(itoa::Buffer::new().format(number).as_bytes()),
            Total::DoubleSum(sum) => write(format_float(sum).as_bytes()),
            Total::Text(text, _) => write(text.unwrap_or_default().as_bytes()),
            Total::Unique(values) if self.is_final => write(values.len().to_string().as_bytes()),
            Total::Unique(values) => values.iter().try_for_each(|value| write(value)),
            Total::Histogram(counts) if self.is_final => {
                write(describe(counts.into_values().collect()).as_bytes())
            }
            Total::Histogram(counts) => counts
                .iter()
                .try_for_each(|(value, count)| write(&[value, format!("\t{count}").as_bytes()].concat())),
        }
    }
}

impl Total {
    fn for_key(key: &[u8]) -> Result<Self> {
        let is = |name: &str| {
            key.get(name.len()) == Some(&b':') && key[..name.len()].eq_ignore_ascii_case(name.as_bytes())
        };
        Ok(match () {
            () if is("LongValueSum") => Self::Long(0, i64::wrapping_add),
            () if is("LongValueMax") => Self::Long(i64::MIN, i64::max),
            () if is("LongValueMin") => Self::Long(i64::MAX, i64::min),
            () if is("DoubleValueSum") => Self::DoubleSum(0.0),
            () if is("StringValueMax") => Self::Text(None, std::cmp::Ordering::Greater),
            () if is("StringValueMin") => Self::Text(None, std::cmp::Ordering::Less),
            () if is("UniqValueCount") => Self::Unique(BTreeSet::new()),
            () if is("ValueHistogram") => Self::Histogram(BTreeMap::new()),
            () => bail!(
                "it must start with LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, \
                 StringValueMin, UniqValueCount or ValueHistogram, and a colon"
            ),
        })
    }

    #[inline]
    fn add(&mut self, value: &[u8]) -> Result<()> {
        match self {
            Self::Long(total, fold) => *total = fold(*total, whole_number(value)?),
            Self::DoubleSum(sum) => {
                let number = str::from_utf8(value).ok().and_then(parse_double);
                *sum += number.with_context(|| format!("{} is not a number", quoted(value)))?;
            }
            Self::Text(best, better) => {
                let text = String::from_utf8_lossy(value);
                if best.as_ref().is_none_or(|best| text.encode_utf16().cmp(best.encode_utf16()) == *better) {
                    *best = Some(text.into_owned());
                }
            }
            Self::Unique(values) if values.contains(value) => {}
            Self::Unique(values) => drop(values.insert(value.into())),
            Self::Histogram(counts) => {
                let (value, count) = match memchr::memrchr(b'\t', value) {
                    Some(tab) => (&value[..tab], whole_number(&value[tab + 1..])?),
                    None => (value, 1),
                };
                match counts.get_mut(value) {
                    Some(total) => *total = total.wrapping_add(count),
                    None => drop(counts.insert(value.into(), count)),
                }
            }
        }
        Ok(())
    }
}

#[inline]
fn whole_number(text: &[u8]) -> Result<i64> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.with_context(|| format!("{} is not a whole number of 64 bits", quoted(text)))
}

fn quoted(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(200)]))
}

/// How many counts there are, and their minimum, median, maximum, mean and standard deviation.
fn describe(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let length = counts.len();
    let mean = counts.iter().fold(0i64, |sum, &count| sum.wrapping_add(count)) as f64 / length as f64;
    let squares: f64 = counts.iter().map(|&count| (count as f64 - mean).powi(2)).sum();
    let [least, median, most] =
        [0, length / 2, length.saturating_sub(1)].map(|at| counts.get(at).unwrap_or(&0));
    let [mean, deviation] = [mean, (squares / length as f64).sqrt()].map(format_float);
    format!("{length}\t{least}\t{median}\t{most}\t{mean}\t{deviation}")
}
