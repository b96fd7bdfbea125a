//! A key in a fixed number of words, which are hashed and compared without a branch.

/// Little-endian: the key, padded with zeros; its length plus one; its partition. All zeros is no key.
#[derive(Clone, Copy, Eq)]
pub(super) struct PaddedKey<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Default for PaddedKey<WORDS> {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

impl<const WORDS: usize> PartialEq for PaddedKey<WORDS> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).fold(0, |difference, (left, right)| difference | (left ^ right)) == 0
    }
}

impl<const WORDS: usize> PaddedKey<WORDS> {
    /// The most bytes that it holds.
    pub const CAPACITY: usize = 8 * WORDS - 3;

    /// Overlapping loads take the place of a copy of variable length.
    #[inline]
    pub fn new(key: &[u8], partition: u16) -> Self {
        let length = key.len();
        let word = |at: usize| key[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let half =
            |at: usize| key[at..].first_chunk().map_or(0, |bytes| u64::from(u32::from_le_bytes(*bytes)));
        let byte = |at: usize| u64::from(key[at]) << (8 * at);
        let mut words = [0; WORDS];
        match length {
            0 => {}
            1..4 => words[0] = byte(0) | byte(length / 2) | byte(length - 1),
            4..=8 => words[0] = half(0) | half(length - 4) << (8 * (length - 4)),
            _ => {
                let last = word(length - 8) >> (8 * (length.wrapping_neg() % 8));
                words = std::array::from_fn(|index| match length.saturating_sub(8 * index) {
                    0 => 0,
                    1..=8 => last,
                    _ => word(8 * index),
                });
            }
        }
        words[WORDS - 1] |= (length as u64 + 1) << 40 | u64::from(partition) << 48;
        Self(words)
    }

    #[inline]
    pub fn is_some(&self) -> bool {
        self.0[WORDS - 1] != 0
    }

    /// It has no seed, so that a table acts alike on every run.
    #[inline]
    pub fn hash(&self) -> u64 {
        let (pairs, odd) = self.0.as_chunks();
        let mixed = pairs.iter().fold(0, |sum: u64, &[left, right]| {
            let product =
                u128::from(left ^ 0x243f_6a88_85a3_08d3) * u128::from(right ^ 0x1319_8a2e_0370_7344);
            sum.rotate_left(23) ^ product as u64 ^ (product >> 64) as u64
        });
        odd.iter().fold(mixed, |sum, word| sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Appends the key, and returns its partition.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) -> u16 {
        let end = out.len() + usize::from((self.0[WORDS - 1] >> 40) as u8) - 1;
        out.extend_from_slice(self.0.map(u64::to_le_bytes).as_flattened());
        out.truncate(end);
        (self.0[WORDS - 1] >> 48) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn comes_back<const WORDS: usize>() {
        for length in 0..=PaddedKey::<WORDS>::CAPACITY {
            let (key, mut written) = (Vec::from_iter((0..length).map(|at| 255 - at as u8)), Vec::new());
            let padded = PaddedKey::<WORDS>::new(&key, 513);
            assert_eq!((padded.is_some(), padded.write(&mut written), written), (true, 513, key));
        }
    }

    #[test]
    fn a_key_of_every_length_comes_back_with_its_partition() {
        comes_back::<3>();
        comes_back::<15>();
    }
}
