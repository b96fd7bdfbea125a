//! Each crate lists its parsers in a module `fuzz`, which exists only in tests and with its feature `fuzzing`.
//! The tests [`damage`] each parser's samples from a seed, and `fuzz/run` has libFuzzer go on from them.

use std::panic::catch_unwind;

const RUNS: usize = 1000;
/// What tends to mean something in text, and to be an extreme as a length.
const ODD_BYTES: [&[u8]; 14] = [
    b"",
    b"\0",
    b"\n",
    b"\r",
    b"\"",
    b"\\",
    b"=",
    b",",
    b"{",
    b"-",
    b"9999999999",
    b"\xc3\xa9",
    &[0x88],
    &[0xff; 10],
];

/// One way in for bytes from outside.
pub struct Parser {
    /// For `fuzz/run`.
    pub name: &'static str,
    /// Asserts what must hold for any bytes, and says whether they were well formed.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that are well formed.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// Samples that can be written as text.
pub fn texts(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|sample| sample.as_bytes().into()).collect()
}

/// A command line, written with a word on each line.
pub fn words(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).lines().map(String::from).collect()
}

/// Checks that each parser takes its samples, and neither panics on damaged ones nor takes or refuses them all.
pub fn damage(parsers: &[Parser]) {
    for &Parser { name, check, samples } in parsers {
        let check = |bytes: &[u8]| {
            catch_unwind(|| check(bytes))
                .unwrap_or_else(|_| panic!("{name} fails on \"{}\"", bytes.escape_ascii()))
        };
        let (samples, mut random) = (samples(), fastrand::Rng::with_seed(1));
        samples.iter().for_each(|sample| assert!(check(sample), "{name} refuses {}", sample.escape_ascii()));
        let is_accepted = |sample: &&Vec<u8>| {
            let mut bytes = sample.to_vec();
            for _ in 0..random.usize(1..4) {
                let (at, any) = (random.usize(..=bytes.len()), [random.u8(..)]);
                let end = bytes.len().min(at + random.usize(..3));
                let odd = random.choice(ODD_BYTES).filter(|_| random.bool()).unwrap_or(&any);
                bytes.splice(at..end, odd.iter().copied());
            }
            check(&bytes)
        };
        let accepted = samples.iter().cycle().take(RUNS).filter(is_accepted).count();
        assert!((1..RUNS).contains(&accepted), "{name} accepts {accepted} of {RUNS} damaged samples");
    }
}
