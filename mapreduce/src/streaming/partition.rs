//! Choosing a key's reducer as Hadoop's partitioners do.

use wide::{i8x16, i16x16, i32x8};

use super::key_fields::KeyFields;

pub(super) enum Partitioner {
    /// `HashPartitioner`, on `Text`.
    Text,
    /// `HashPartitioner`, on a `LongWritable`, which is in decimal here.
    Long,
    /// `KeyFieldBasedPartitioner` without options.
    JavaString,
    Fields(KeyFields),
}

impl Partitioner {
    #[inline]
    pub fn partition(&self, key: &[u8], reducers: u32) -> u16 {
        if reducers == 1 {
            return 0;
        }
        let hash = match self {
            Self::Text => hash(1, key),
            Self::Long => String::from_utf8_lossy(key).parse::<i64>().unwrap_or(0) as i32,
            Self::JavaString => String::from_utf8_lossy(key).encode_utf16().map(i32::from).fold(0, step),
            Self::Fields(fields) if key.is_ascii() => hash_fields(fields, key),
            Self::Fields(fields) => hash_fields(fields, String::from_utf8_lossy(key).as_bytes()),
        };
        ((hash & i32::MAX) as u32 % reducers) as u16
    }
}

fn hash_fields(fields: &KeyFields, key: &[u8]) -> i32 {
    fields.ranges.iter().filter_map(|range| fields.cut(range, key)).fold(0, hash)
}

#[inline]
fn step(hash: i32, unit: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(unit)
}

const LANES: usize = 16;
const ROWS: usize = 8;

/// The powers of 31 that weigh the bytes of a stretch, the last row for its last bytes.
struct Row {
    /// Each power is `high << 16` plus `low`, since processors multiply and add 16-bit lanes fastest.
    low: [i16; LANES],
    high: [i16; LANES],
    /// The weight of the hash that comes before this row.
    carry: i32,
}

static POWERS: [Row; ROWS] = {
    let mut rows = [const { Row { low: [0; LANES], high: [0; LANES], carry: 0 } }; ROWS];
    let (mut place, mut power) = (ROWS * LANES, 1i32);
    while place > 0 {
        place -= 1;
        let row = &mut rows[place / LANES];
        row.low[place % LANES] = power as i16;
        row.high[place % LANES] = (power.wrapping_sub(power as i16 as i32) >> 16) as i16;
        power = power.wrapping_mul(31);
        row.carry = power;
    }
    rows
};

/// Java's recurrence over signed bytes. Byte by byte, it would cost a long key as much as sorting it does.
#[inline]
fn hash(start: i32, bytes: &[u8]) -> i32 {
    let (head, rows) = bytes.as_rchunks::<LANES>();
    let head = head.iter().map(|&byte| i32::from(byte as i8)).fold(start, step);
    rows.chunks(ROWS).fold(head, |hash, stretch| {
        let powers = &POWERS[ROWS - stretch.len()..];
        let (mut low, mut high) = (i32x8::ZERO, i32x8::ZERO);
        for (bytes, row) in stretch.iter().zip(powers) {
            let bytes = i16x16::from_i8x16(i8x16::from_array(bytes.map(|byte| byte as i8)));
            low += bytes.dot(i16x16::from_array(row.low));
            high += bytes.dot(i16x16::from_array(row.high));
        }
        (low + (high << 16_i32))
            .to_array()
            .into_iter()
            .fold(hash.wrapping_mul(powers[0].carry), i32::wrapping_add)
    })
}

#[cfg(test)]
mod tests {
    use super::super::pairs::Separator;
    use super::*;

    #[test]
    fn hashes_are_hadoops() {
        let fields = KeyFields::parse("-k1,1", Separator::new("\t")).unwrap();
        let known =
            [("a", 128, 97), ("hello", 127791473, 99162322), ("é", 2147482631, 2147481670), ("", 1, 0)];
        for (key, of_text, of_fields) in known {
            let hashes = [hash(1, key.as_bytes()), hash_fields(&fields, key.as_bytes())];
            assert_eq!(hashes.map(|hash| hash & i32::MAX), [of_text, of_fields], "{key}");
        }
    }

    #[test]
    fn keys_of_any_length_hash_as_they_do_byte_by_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..400 {
            let key: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            assert_eq!(hash(7, &key), key.iter().map(|&byte| i32::from(byte as i8)).fold(7, step));
        }
    }
}
