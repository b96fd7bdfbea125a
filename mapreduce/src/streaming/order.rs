//! Turning a pair into the engine's sort bytes and payload, and back.
//!
//! Under the key-field comparator, the sort bytes are each range in a form that sorts as bytes, and then the
//! key itself, which keeps equal keys together. The payload starts with that key's length.

use anyhow::{Context, Result};
use prost::encoding::{decode_varint, encode_varint};

use super::key_fields::KeyFields;

const MISSING: u8 = 0;
const END_OF_TEXT: u8 = 1;
const ESCAPE: u8 = 2;
const ZERO: u8 = 0x80;
/// A positive number starts with this, plus its count of whole digits.
const POSITIVE: u8 = ZERO + 1;
/// In place of a count that follows in full.
const MANY_DIGITS: u8 = 0xfe;

pub(super) enum Order {
    Bytes,
    Fields(KeyFields),
}

impl Order {
    #[inline]
    pub fn write_sort_bytes(&self, key: &[u8], out: &mut Vec<u8>) {
        if let Self::Fields(fields) = self {
            write_ranges(fields, key, out);
        }
        out.extend_from_slice(key);
    }

    #[inline]
    pub fn write_payload(&self, key: &[u8], value: &[u8], out: &mut Vec<u8>) {
        if let Self::Fields(_) = self {
            encode_varint(key.len() as u64, out);
        }
        if !value.is_empty() {
            out.extend_from_slice(value);
        }
    }

    #[inline]
    pub fn pair<'a>(&self, sort_bytes: &'a [u8], mut payload: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
        if let Self::Bytes = self {
            return Ok((sort_bytes, payload));
        }
        let start = sort_bytes.len().checked_sub(decode_varint(&mut payload)? as usize);
        Ok((&sort_bytes[start.context("a sorted record has lost its key")?..], payload))
    }
}

/// No range's form is the start of another's, so inverting it reverses the order.
fn write_ranges(fields: &KeyFields, key: &[u8], out: &mut Vec<u8>) {
    for range in &fields.ranges {
        let start = out.len();
        match fields.cut(range, key) {
            None => out.push(MISSING),
            Some(part) if range.numeric => write_number(part, out),
            Some(part) => write_text(part, out),
        }
        if range.reversed {
            invert(&mut out[start..]);
        }
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    if text.iter().fold(u8::MAX, |least, &byte| least.min(byte)) > ESCAPE {
        out.extend_from_slice(text);
    } else {
        for &byte in text {
            out.extend((byte <= ESCAPE).then_some(ESCAPE).into_iter().chain([byte]));
        }
    }
    out.push(END_OF_TEXT);
}

/// Takes the number at the start of `text`, of any length, as `sort -n` does.
fn write_number(text: &[u8], out: &mut Vec<u8>) {
    fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let text = text.trim_ascii_start();
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
    let fraction = split_digits(rest.strip_prefix(b".").unwrap_or_default()).0;
    let fraction = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
    if whole.is_empty() && fraction.is_empty() {
        return out.push(ZERO);
    }
    let start = out.len();
    if whole.len() < usize::from(MANY_DIGITS - POSITIVE) {
        out.push(POSITIVE + whole.len() as u8);
    } else {
        out.push(MANY_DIGITS);
        out.extend_from_slice(&(whole.len() as u64).to_be_bytes());
    }
    // Two digits to a byte, each one more than its value, since 0 ends the number.
    let half = |digit: u8| digit - b'0' + 1;
    let (pairs, odd) = whole.as_chunks::<2>();
    out.extend(pairs.iter().map(|&[high, low]| half(high) << 4 | half(low)));
    let mut rest = odd.iter().chain(fraction).map(|&digit| half(digit));
    loop {
        let (high, low) = (rest.next().unwrap_or(0), rest.next().unwrap_or(0));
        out.push(high << 4 | low);
        if low == 0 {
            break;
        }
    }
    if unsigned.len() < text.len() {
        invert(&mut out[start..]);
    }
}

#[cfg(test)]
mod tests {
    use super::super::pairs::Separator;
    use super::*;

    fn sorted(options: &str, keys: &[String]) -> Vec<String> {
        let order = Order::Fields(KeyFields::parse(options, Separator::new(",")).unwrap());
        let encode = |key: &String| {
            let (mut sort_bytes, mut payload) = (Vec::new(), Vec::new());
            order.write_sort_bytes(key.as_bytes(), &mut sort_bytes);
            order.write_payload(key.as_bytes(), b"value", &mut payload);
            (sort_bytes, payload)
        };
        let mut records: Vec<_> = keys.iter().map(encode).collect();
        records.sort();
        let decode = |(sort_bytes, payload): &(Vec<u8>, Vec<u8>)| {
            let (key, value) = order.pair(sort_bytes, payload).unwrap();
            assert_eq!(value, b"value");
            String::from_utf8(key.into()).unwrap()
        };
        records.iter().map(decode).collect()
    }

    #[test]
    fn keys_sort_as_a_plain_comparison_of_their_fields_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut rows: Vec<(String, i64, String)> = (0..5000)
            .map(|_| {
                let text: String = (0..random.usize(..3))
                    .map(|_| random.choice(['\0', '\x01', '\x02', 'a', 'é']).unwrap())
                    .collect();
                let thousandths = random.i64(-99..99) * 10i64.pow(random.u32(..7));
                let key =
                    format!("{text},{:0width$}", thousandths as f64 / 1000.0, width = random.usize(..6));
                (text, thousandths, key)
            })
            .collect();
        let keys: Vec<_> = rows.iter().map(|row| row.2.clone()).collect();
        rows.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(&b.1)).then(a.2.cmp(&b.2)));
        assert!(sorted("-k1,1r -k2,2n", &keys).iter().eq(rows.iter().map(|row| &row.2)));
        rows.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)).then(a.2.cmp(&b.2)));
        assert!(sorted("-k2,2nr -k1,1", &keys).iter().eq(rows.iter().map(|row| &row.2)));
    }

    #[test]
    fn numbers_may_be_missing_odd_or_very_long() {
        let long = |sign: &str, digits| format!(",{sign}{}", "9".repeat(digits));
        let short = [",-1", ",-0", ",0.0", ",x", ",.5", ", 2", ",3kg"].map(String::from);
        let expected =
            [&["none".into(), long("-", 300), long("-", 124)], &short[..], &[long("", 124), long("", 125)]]
                .concat();
        let reversed: Vec<_> = expected.iter().rev().cloned().collect();
        assert_eq!(sorted("-k2n", &reversed), expected);
    }
}
