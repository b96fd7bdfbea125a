//! The common classes of keys and values, in their stored form and as text.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};

use crate::streaming::java_number::format_float;

const PACKAGE: &str = "org.apache.hadoop.io.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::streaming) enum Writable {
    Text,
    Bytes,
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    VInt,
    VLong,
    Float,
    Double,
}

impl Writable {
    pub const NULL_TEXT: &[u8] = b"(null)";
    const ALL: [Self; 12] = {
        use Writable::*;
        [Text, Bytes, Null, Boolean, Byte, Short, Int, Long, VInt, VLong, Float, Double]
    };

    pub fn named(class: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.class() == class.trim())
    }

    pub fn class(self) -> String {
        format!("{PACKAGE}{self:?}{}", if self == Self::Text { "" } else { "Writable" })
    }

    /// The text of a stored value, which is made in `scratch` if need be. Bytes stay raw unless `in_hex`.
    #[inline]
    pub fn text<'a>(self, mut stored: &'a [u8], in_hex: bool, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        scratch.clear();
        match self {
            Self::Text | Self::Bytes => {
                let length = if self == Self::Text {
                    read_variable(&mut stored)?
                } else {
                    read_i32(&mut stored)?.into()
                };
                ensure!(length == stored.len() as i64, "a {} has the wrong length", self.class());
                if self == Self::Text || !in_hex {
                    return Ok(stored);
                }
                stored.iter().try_for_each(|byte| write!(scratch, "{byte:02x} "))?;
                scratch.pop();
            }
            Self::Null => return Ok(Self::NULL_TEXT),
            Self::Boolean => write!(scratch, "{}", self.exactly(stored)? != [0])?,
            Self::Byte => write!(scratch, "{}", i8::from_be_bytes(self.exactly(stored)?))?,
            Self::Short => write!(scratch, "{}", i16::from_be_bytes(self.exactly(stored)?))?,
            Self::Int => write!(scratch, "{}", i32::from_be_bytes(self.exactly(stored)?))?,
            Self::Long => write!(scratch, "{}", i64::from_be_bytes(self.exactly(stored)?))?,
            Self::VInt | Self::VLong => write!(scratch, "{}", read_variable(&mut stored)?)?,
            Self::Float => scratch.extend(format_float(f32::from_be_bytes(self.exactly(stored)?)).bytes()),
            Self::Double => scratch.extend(format_float(f64::from_be_bytes(self.exactly(stored)?)).bytes()),
        }
        Ok(scratch)
    }

    fn exactly<const N: usize>(self, stored: &[u8]) -> Result<[u8; N]> {
        stored.try_into().ok().with_context(|| format!("a {} has the wrong length", self.class()))
    }

    /// The stored form of text, for the classes that a job's output can have.
    #[inline]
    pub fn store(self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Null => {}
            Self::Long => out.extend(str::from_utf8(text)?.parse::<i64>()?.to_be_bytes()),
            _ => {
                write_length(text.len(), out);
                out.extend_from_slice(text);
            }
        }
        Ok(())
    }
}

pub(super) fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub(super) fn read_i32(input: &mut impl Read) -> io::Result<i32> {
    read_array(input).map(i32::from_be_bytes)
}

/// The first byte is the number, from -112 up, or else tells its sign and how many bytes follow.
#[inline]
pub(super) fn read_variable(input: &mut impl Read) -> io::Result<i64> {
    let first = i8::from_be_bytes(read_array(input)?);
    let (length, sign) = match first {
        -112.. => return Ok(first.into()),
        -120.. => (-112 - first, 0),
        _ => (-120 - first, -1),
    };
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes[8 - length as usize..])?;
    Ok(i64::from_be_bytes(bytes) ^ sign)
}

#[inline]
pub(super) fn write_length(length: usize, out: &mut Vec<u8>) {
    if length < 128 {
        return out.push(length as u8);
    }
    let unused = (length as u64).leading_zeros() as usize / 8;
    out.push((-120 + unused as i8) as u8);
    out.extend_from_slice(&(length as u64).to_be_bytes()[unused..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variable_numbers_are_hadoops() {
        let known: [(&[u8], i64); 4] =
            [(&[0x90], -112), (&[0x87, 0x70], -113), (&[0x8f, 0x80], 128), (&[0x8e, 1, 0], 256)];
        known
            .into_iter()
            .for_each(|(mut bytes, number)| assert_eq!(read_variable(&mut bytes).unwrap(), number));
        for length in (0..40).flat_map(|bits| [(1 << bits) - 1, 1 << bits]) {
            let mut bytes = Vec::new();
            write_length(length, &mut bytes);
            assert_eq!(read_variable(&mut &*bytes).unwrap(), length as i64);
        }
    }
}
