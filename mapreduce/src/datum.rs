//! The one encoding of keys and values: compact bytes that sort as the data do.

use std::cmp::Reverse;

/// Bytes that are not the encoding of the type that they are read as.
#[derive(Debug, thiserror::Error)]
#[error("a record does not hold the type that it is read as")]
pub struct Malformed;

/// A key or a value. Derive it for your own types:
///
/// ```
/// use ryarn_mapreduce::Datum;
///
/// #[derive(Debug, Datum)]
/// struct Rank<'a> {
///     #[datum(descending)]
///     bytes: u64,
///     subscriber: &'a str,
/// }
/// ```
///
/// Numbers sort by value, text by its bytes, and tuples, structs and lists field by field.
pub trait Datum<'a>: Sized {
    /// Whether, in last place, the encoding is the data itself and decoding leaves it untouched.
    #[doc(hidden)]
    const PLAIN: bool = false;

    /// Appends the encoding. Unless it is `last`, so that nothing follows, it must show where it ends.
    fn encode(&self, last: bool, out: &mut Vec<u8>);

    /// Takes one datum off the front of `input`.
    fn decode(input: &mut Encoded<'a>, last: bool) -> Result<Self, Malformed>;

    /// The encoding in last place, if it is at hand without a copy.
    #[doc(hidden)]
    #[inline]
    fn plain(&self) -> Option<&[u8]> {
        None
    }
}

/// The bytes that [`Datum::decode`] has yet to take. Hand them to the `decode` of each field in turn.
pub struct Encoded<'a> {
    /// Mutable, so that escaped or inverted text can be restored in place, and borrowed.
    rest: &'a mut [u8],
    /// What each byte has been XORed with: all ones within a descending field.
    mask: u8,
}

impl<'a> Encoded<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        Self { rest: bytes, mask: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    fn take(&mut self, count: usize) -> Result<&'a mut [u8], Malformed> {
        let bytes = self.rest.split_off_mut(..count).ok_or(Malformed)?;
        if self.mask != 0 {
            invert(bytes);
        }
        Ok(bytes)
    }
}

/// Decodes bytes that hold one datum and nothing else.
#[inline]
pub(crate) fn decode_whole<'a, T: Datum<'a>>(bytes: &'a mut [u8]) -> Result<T, Malformed> {
    let mut input = Encoded::new(bytes);
    let datum = T::decode(&mut input, true)?;
    if input.rest.is_empty() { Ok(datum) } else { Err(Malformed) }
}

#[inline]
fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

#[doc(hidden)]
#[inline]
pub fn encode_descending<'a>(datum: &impl Datum<'a>, out: &mut Vec<u8>) {
    let start = out.len();
    datum.encode(false, out);
    invert(&mut out[start..]);
}

#[doc(hidden)]
#[inline]
pub fn decode_descending<'a, T: Datum<'a>>(input: &mut Encoded<'a>) -> Result<T, Malformed> {
    input.mask = !input.mask;
    let datum = T::decode(input, false);
    input.mask = !input.mask;
    datum
}

/// First bytes from here up say that 1 to 8 big-endian bytes follow; those below are the number itself.
const LONG_NUMBER: u8 = 248;
/// Where the first bytes of signed numbers start; negative numbers mirror them below.
const SIGNED_ZERO: u8 = 128;

#[inline]
fn encode_magnitude(number: u64, zero: u8, out: &mut Vec<u8>) {
    if number < u64::from(LONG_NUMBER - zero) {
        out.push(zero + number as u8);
    } else {
        let skipped = number.leading_zeros() as u8 / 8;
        out.push(LONG_NUMBER + (7 - skipped));
        out.extend_from_slice(&(number << (skipped * 8)).to_be_bytes());
        out.truncate(out.len() - usize::from(skipped));
    }
}

/// Reads the bytes as if each were XORed with `mask`.
#[inline]
fn decode_magnitude(input: &mut Encoded, zero: u8, mask: u8) -> Result<u64, Malformed> {
    match input.take(1)?[0] ^ mask {
        first @ ..LONG_NUMBER => Ok(u64::from(first - zero)),
        first => {
            let bytes = input.take(usize::from(first - LONG_NUMBER) + 1)?;
            Ok(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(byte ^ mask)))
        }
    }
}

macro_rules! unsigned {
    ($($number:ty),*) => {$(
        impl Datum<'_> for $number {
            #[inline]
            fn encode(&self, _: bool, out: &mut Vec<u8>) {
                encode_magnitude(*self as u64, 0, out);
            }

            #[inline]
            fn decode(input: &mut Encoded, _: bool) -> Result<Self, Malformed> {
                decode_magnitude(input, 0, 0)?.try_into().map_err(|_| Malformed)
            }
        }
    )*};
}
unsigned!(u8, u16, u32, u64, usize);

macro_rules! signed {
    ($($number:ty),*) => {$(
        impl Datum<'_> for $number {
            #[inline]
            fn encode(&self, _: bool, out: &mut Vec<u8>) {
                let start = out.len();
                encode_magnitude(if *self < 0 { !*self } else { *self } as u64, SIGNED_ZERO, out);
                if *self < 0 {
                    invert(&mut out[start..]);
                }
            }

            #[inline]
            fn decode(input: &mut Encoded, _: bool) -> Result<Self, Malformed> {
                let negative = *input.rest.first().ok_or(Malformed)? ^ input.mask < SIGNED_ZERO;
                let magnitude = decode_magnitude(input, SIGNED_ZERO, if negative { 0xff } else { 0 })?;
                let magnitude = Self::try_from(magnitude).map_err(|_| Malformed)?;
                Ok(if negative { !magnitude } else { magnitude })
            }
        }
    )*};
}
signed!(i8, i16, i32, i64);

macro_rules! float {
    ($($number:ty as $bits:ty),*) => {$(
        /// Sorts as `total_cmp` does.
        impl Datum<'_> for $number {
            #[inline]
            fn encode(&self, _: bool, out: &mut Vec<u8>) {
                let flipped = if self.is_sign_negative() { <$bits>::MAX } else { !(<$bits>::MAX >> 1) };
                out.extend_from_slice(&(self.to_bits() ^ flipped).to_be_bytes());
            }

            #[inline]
            fn decode(input: &mut Encoded, _: bool) -> Result<Self, Malformed> {
                let bits = <$bits>::from_be_bytes(Datum::decode(input, false)?);
                let flipped = if bits.leading_zeros() > 0 { <$bits>::MAX } else { !(<$bits>::MAX >> 1) };
                Ok(Self::from_bits(bits ^ flipped))
            }
        }
    )*};
}
float!(f32 as u32, f64 as u64);

impl Datum<'_> for bool {
    #[inline]
    fn encode(&self, _: bool, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    #[inline]
    fn decode(input: &mut Encoded, _: bool) -> Result<Self, Malformed> {
        input.take(1)?[0].try_into().map_err(|_| Malformed)
    }
}

impl<const N: usize> Datum<'_> for [u8; N] {
    const PLAIN: bool = true;

    #[inline]
    fn encode(&self, _: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    #[inline]
    fn decode(input: &mut Encoded, _: bool) -> Result<Self, Malformed> {
        input.take(N)?.first_chunk().copied().ok_or(Malformed)
    }
}

const END: u8 = 0;
/// Precedes `byte + 1` for each byte that is [`END`] or itself, which keeps the order.
const ESCAPE: u8 = 1;

impl<'a> Datum<'a> for &'a [u8] {
    const PLAIN: bool = true;

    #[inline]
    fn encode(&self, last: bool, out: &mut Vec<u8>) {
        let mut rest = *self;
        while !last && let Some(at) = memchr::memchr2(END, ESCAPE, rest) {
            out.extend_from_slice(&rest[..at]);
            out.extend_from_slice(&[ESCAPE, rest[at] + 1]);
            rest = &rest[at + 1..];
        }
        out.extend_from_slice(rest);
        if !last {
            out.push(END);
        }
    }

    #[inline]
    fn decode(input: &mut Encoded<'a>, last: bool) -> Result<Self, Malformed> {
        if last {
            return Ok(input.take(input.len())?);
        }
        // No escape holds an `END`, so the first is the text's.
        let end = memchr::memchr(END ^ input.mask, input.rest).ok_or(Malformed)?;
        let text = &mut input.take(end + 1)?[..end];
        let Some(mut length) = memchr::memchr(ESCAPE, text) else { return Ok(text) };
        let mut read = length;
        while let Some(&byte) = text.get(read) {
            read += 1 + usize::from(byte == ESCAPE);
            text[length] = if byte == ESCAPE { text.get(read - 1).ok_or(Malformed)? - 1 } else { byte };
            length += 1;
        }
        Ok(&text[..length])
    }

    #[inline]
    fn plain(&self) -> Option<&[u8]> {
        Some(self)
    }
}

macro_rules! text {
    ($($text:ty),*) => {$(
        impl<'a> Datum<'a> for $text {
            const PLAIN: bool = true;

            #[inline]
            fn encode(&self, last: bool, out: &mut Vec<u8>) {
                self.as_bytes().encode(last, out);
            }

            #[inline]
            fn decode(input: &mut Encoded<'a>, last: bool) -> Result<Self, Malformed> {
                str::from_utf8(<&[u8]>::decode(input, last)?).map(Self::from).map_err(|_| Malformed)
            }

            #[inline]
            fn plain(&self) -> Option<&[u8]> {
                Some(self.as_bytes())
            }
        }
    )*};
}
text!(&'a str, String);

impl<'a, T: Datum<'a>> Datum<'a> for Reverse<T> {
    #[inline]
    fn encode(&self, _: bool, out: &mut Vec<u8>) {
        encode_descending(&self.0, out);
    }

    #[inline]
    fn decode(input: &mut Encoded<'a>, _: bool) -> Result<Self, Malformed> {
        decode_descending(input).map(Reverse)
    }
}

impl<'a, T: Datum<'a>> Datum<'a> for Option<T> {
    #[inline]
    fn encode(&self, last: bool, out: &mut Vec<u8>) {
        self.is_some().encode(false, out);
        if let Some(datum) = self {
            datum.encode(last, out);
        }
    }

    #[inline]
    fn decode(input: &mut Encoded<'a>, last: bool) -> Result<Self, Malformed> {
        bool::decode(input, false)?.then(|| T::decode(input, last)).transpose()
    }
}

impl<'a, T: Datum<'a>> Datum<'a> for Vec<T> {
    fn encode(&self, _: bool, out: &mut Vec<u8>) {
        for item in self {
            true.encode(false, out);
            item.encode(false, out);
        }
        false.encode(false, out);
    }

    fn decode(input: &mut Encoded<'a>, _: bool) -> Result<Self, Malformed> {
        std::iter::from_fn(|| Option::decode(input, false).transpose()).collect()
    }
}

impl Datum<'_> for () {
    #[inline]
    fn encode(&self, _: bool, _: &mut Vec<u8>) {}

    #[inline]
    fn decode(_: &mut Encoded, _: bool) -> Result<Self, Malformed> {
        Ok(())
    }
}

macro_rules! tuple {
    ($($field:ident $index:tt),*; $last_field:ident $last_index:tt) => {
        impl<'a, $($field: Datum<'a>,)* $last_field: Datum<'a>> Datum<'a> for ($($field,)* $last_field) {
            #[inline]
            fn encode(&self, last: bool, out: &mut Vec<u8>) {
                $(self.$index.encode(false, out);)*
                self.$last_index.encode(last, out);
            }

            #[inline]
            fn decode(input: &mut Encoded<'a>, last: bool) -> Result<Self, Malformed> {
                Ok(($($field::decode(input, false)?,)* $last_field::decode(input, last)?))
            }
        }
    };
}
tuple!(A 0; B 1);
tuple!(A 0, B 1; C 2);
tuple!(A 0, B 1, C 2; D 3);

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::Datum;

    #[derive(Debug, PartialEq, PartialOrd, Datum)]
    enum Sample<'a> {
        Nothing,
        Numbers(i64, Reverse<u64>, f64, Option<i8>),
        Texts { first: &'a [u8], second: Reverse<&'a [u8]>, list: Vec<u16>, last: &'a [u8] },
    }

    fn sample<'a>(random: &mut Rng, texts: &'a [Vec<u8>]) -> Sample<'a> {
        let text = |random: &mut Rng| &*texts[random.usize(..texts.len())];
        match random.u8(..9) {
            0 => Sample::Nothing,
            1..5 => Sample::Numbers(
                random.i64(..) >> random.u32(..64) >> (random.u32(..2) * 63),
                Reverse(random.u64(..) >> random.u32(..64) >> (random.u32(..2) * 63)),
                f64::from(random.i8(-2..3)) / 3.0,
                random.bool().then(|| random.i8(..)),
            ),
            _ => Sample::Texts {
                first: text(random),
                second: Reverse(text(random)),
                list: (0..random.u8(..3)).map(|_| random.u16(246..250)).collect(),
                last: text(random),
            },
        }
    }

    fn encoded<'a>(datum: &impl Datum<'a>) -> Vec<u8> {
        let mut bytes = Vec::new();
        datum.encode(true, &mut bytes);
        bytes
    }

    #[test]
    fn encodings_sort_as_the_data_do_and_decode_to_them() {
        let mut random = Rng::with_seed(1);
        let texts: Vec<Vec<u8>> = (0..12)
            .map(|_| (0..random.u8(..4)).map(|_| [0, 1, 2, 254, 255][random.usize(..5)]).collect())
            .collect();
        for _ in 0..50_000 {
            let (left, right) = (sample(&mut random, &texts), sample(&mut random, &texts));
            assert_eq!(
                encoded(&left).partial_cmp(&encoded(&right)),
                left.partial_cmp(&right),
                "{left:?} {right:?}"
            );
            assert_eq!(decode_whole::<Sample>(&mut encoded(&left)).unwrap(), left);
        }
    }

    #[test]
    fn a_descending_field_is_compact_and_borrowed() {
        #[derive(Debug, PartialEq, Datum)]
        struct Rank<'a>(#[datum(descending)] u64, #[datum(descending)] &'a str);
        assert!(encoded(&Rank(300, "a")) < encoded(&Rank(7, "b")));
        assert!(encoded(&Rank(7, "ab")) < encoded(&Rank(7, "a")));
        assert_eq!(encoded(&Rank(7, "ab")).len(), 4);
        assert_eq!(decode_whole::<Rank>(&mut encoded(&Rank(7, "ab"))).unwrap(), Rank(7, "ab"));
    }

    #[test]
    fn a_long_list_of_descending_items_decodes() {
        let list = Vec::from_iter((0..1_000_000i64).map(|number| Reverse((Reverse(-number), "\0a"))));
        assert!(decode_whole::<Vec<Reverse<(Reverse<i64>, &str)>>>(&mut encoded(&list)).unwrap() == list);
    }

    #[test]
    fn arbitrary_bytes_never_cause_a_panic() {
        let mut random = Rng::with_seed(2);
        let decoded = (0..50_000).filter(|_| {
            let mut bytes: Vec<u8> =
                (0..random.u8(..12)).map(|_| [0, 1, 2, 127, 248, 254, 255][random.usize(..7)]).collect();
            decode_whole::<Sample>(&mut bytes).is_ok()
        });
        assert!((1..50_000).contains(&decoded.count()));
    }
}
