//! The standard sorting benchmark, with the records of Hadoop's TeraGen.

use anyhow::anyhow;

use crate::{
    Counter, Datum, Driver, Emit, FixedLength, Job, Mapper, Output, Raw, Record, Reducer, Request, Result,
    Text, Values, permanent,
};

pub const GENERATE: &str = "teragen";
pub const SORT: &str = "terasort";
const VALIDATE: &str = "teravalidate";

const RECORD_BYTES: usize = 100;
type Key = [u8; 10];

pub fn parse_rows(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let thousands =
        ["", "k", "m", "b", "t"].iter().position(|suffix| text[digits.len()..].eq_ignore_ascii_case(suffix));
    let rows = || digits.parse::<u64>().ok()?.checked_mul(1000u64.pow(thousands? as u32));
    rows().ok_or("give a whole number, which may end in k, m, b or t")
}

pub fn generate() -> Job {
    const GROUP: &str = "org.apache.hadoop.examples.terasort.TeraGen$Counters";
    Job::map(GENERATE, |task| Ok(Generator { row: 0, state: 0, checksum: task.counter(GROUP, "CHECKSUM") }))
        .map_only(|record, (), out| out.write(Raw(record)))
}

/// A linear congruential generator, whose state after `row` steps is `state`.
struct Generator {
    row: u64,
    state: u128,
    checksum: Counter,
}

const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
const INCREMENT: u128 = 0x4a69_6d47_7261_7952_4950_2020_2020_2001;

/// Takes `steps` steps at once, by squaring the step.
fn skip(mut state: u128, mut steps: u64) -> u128 {
    let (mut multiplier, mut increment) = (MULTIPLIER, INCREMENT);
    while steps > 0 {
        if steps & 1 == 1 {
            state = state.wrapping_mul(multiplier).wrapping_add(increment);
        }
        increment = increment.wrapping_mul(multiplier.wrapping_add(1));
        multiplier = multiplier.wrapping_mul(multiplier);
        steps >>= 1;
    }
    state
}

impl Mapper for Generator {
    type Key<'a> = &'a [u8];
    type Value<'a> = ();

    fn map(&mut self, row: Record, out: &mut impl Emit<Self>) -> Result<()> {
        let row = row.offset();
        self.state = skip(self.state, row + 1 - self.row);
        self.row = row + 1;
        let hex = |number: u64, place: usize| b"0123456789ABCDEF"[(number >> (4 * place)) as usize & 15];
        let mut record = [b'0'; RECORD_BYTES];
        record[..10].copy_from_slice(&self.state.to_be_bytes()[..10]);
        record[10..12].copy_from_slice(&[0x00, 0x11]);
        (0..16).for_each(|place| record[43 - place] = hex(row, place));
        record[44..48].copy_from_slice(&[0x88, 0x99, 0xaa, 0xbb]);
        (0..12).for_each(|place| record[92 - 4 * place..][..4].fill(hex(self.state as u64, place)));
        record[96..].copy_from_slice(&[0xcc, 0xdd, 0xee, 0xff]);
        self.checksum.add(crc32fast::hash(&record).into());
        out.emit(&record, ())
    }
}

pub fn sort() -> Job {
    Job::map(SORT, |_| Ok(Sort)).read(|_| Ok(FixedLength(RECORD_BYTES))).total_order().reduce(|_| Ok(Sort))
}

#[inline]
fn split<'a>(record: &'a Record) -> (Key, &'a [u8]) {
    record.bytes().split_first_chunk().map_or_else(Default::default, |(key, rest)| (*key, rest))
}

struct Sort;

impl Mapper for Sort {
    type Key<'a> = Key;
    type Value<'a> = &'a [u8];

    #[inline]
    fn map(&mut self, record: Record, out: &mut impl Emit<Self>) -> Result<()> {
        let (key, rest) = split(&record);
        out.emit(key, rest)
    }
}

impl Reducer<Self> for Sort {
    #[inline]
    fn reduce(&mut self, key: Key, rests: &mut Values<Self>, out: &mut Output) -> Result<()> {
        while let Some(rest) = rests.next()? {
            out.put(&key)?;
            out.write(Raw(rest))?;
        }
        Ok(())
    }
}

pub fn validate(driver: &mut Driver) -> Result<()> {
    let (inputs, output) = driver.inputs_and_output()?;
    driver.run(VALIDATE, Request::files(inputs).set("mapreduce.job.reduces", 1), output).map(drop)
}

/// Each map checks its own records, and the one reducer, which gets the maps' summaries in input order,
/// checks the seams between them.
pub fn check() -> Job {
    Job::map(VALIDATE, |_| Ok(Check::default()))
        .read(|_| Ok(FixedLength(RECORD_BYTES)))
        .reduce(|_| Ok(Seams::default()))
}

#[derive(Datum)]
struct Summary {
    first: Key,
    /// The file and offset of the first record.
    place: String,
    last: Key,
    checksum: u64,
}

fn check_order(previous: &Key, key: &Key) -> Result<()> {
    let hex = |key: &Key| key.map(|byte| format!("{byte:02x}")).concat();
    if key < previous {
        Err(permanent(anyhow!("the key {} is out of order after {}", hex(key), hex(previous))))
    } else {
        Ok(())
    }
}

#[derive(Default)]
struct Check(Option<Summary>);

impl Mapper for Check {
    type Key<'a> = ();
    type Value<'a> = Summary;

    fn map(&mut self, record: Record, _: &mut impl Emit<Self>) -> Result<()> {
        let (key, _) = split(&record);
        let summary = self.0.get_or_insert_with(|| {
            let place = format!("{} at offset {}", record.path().display(), record.offset());
            Summary { first: key, place, last: key, checksum: 0 }
        });
        check_order(&summary.last, &key)?;
        summary.last = key;
        summary.checksum += u64::from(crc32fast::hash(record.bytes()));
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Emit<Self>) -> Result<()> {
        self.0.take().map_or(Ok(()), |summary| out.emit((), summary))
    }
}

#[derive(Default)]
struct Seams {
    checksum: u128,
}

impl Reducer<Check> for Seams {
    fn reduce(&mut self, (): (), summaries: &mut Values<Check>, _: &mut Output) -> Result<()> {
        let mut previous = Key::default();
        while let Some(summary) = summaries.next()? {
            check_order(&previous, &summary.first).map_err(|error| error.context(summary.place))?;
            previous = summary.last;
            self.checksum += u128::from(summary.checksum);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        out.write(Text(("checksum", format_args!("{:x}", self.checksum))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_small_splits(job: Job, records: &[u8]) -> Result<crate::TestRun> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, records)?;
        job.test_request(Request::files([file.path()]).set("mapreduce.job.maps", 7))
    }

    #[test]
    fn ten_thousand_rows_have_hadoops_checksum_before_and_after_the_sort() {
        let generated = generate().test_request(Request::rows(parse_rows("10k").unwrap())).unwrap();
        let group = "org.apache.hadoop.examples.terasort.TeraGen$Counters";
        assert_eq!(generated.counters.get(group, "CHECKSUM"), 21_555_350_172_850);
        assert!(generated.parts[0].starts_with(b"JimGrayRIP"));
        let sorted = in_small_splits(sort(), &generated.parts.concat()).unwrap().parts.concat();
        assert_eq!(in_small_splits(check(), &sorted).unwrap().text(), "checksum\t139abefd74b2\n");
    }

    #[test]
    fn a_fault_is_found_within_a_map_and_between_maps() {
        for fault in 1..20 {
            let records: Vec<u8> =
                (0..20).flat_map(|row| [if row == fault { 0 } else { row + 1 }; RECORD_BYTES]).collect();
            let error = format!("{:#}", in_small_splits(check(), &records).unwrap_err());
            assert!(error.contains(&format!("at offset {fault}00: the key 0000")), "{error}");
        }
    }
}
