//! `count<TAB>match`, most frequent first. As in Hadoop, one job counts and a second ranks.

use std::cmp::Reverse;

use super::java_pattern::JavaPattern;
use super::sum;
use crate::{
    Binary, BinaryRecords, Driver, Emit, Job, Mapper, Output, Record, Reducer, Request, Result, Text, Values,
    permanent,
};

const SEARCH: &str = "grep-search";
const RANK: &str = "grep-sort";
const GROUP: &str = "mapreduce.mapper.regex.group";
const PATTERN: &str = "mapreduce.mapper.regex";

pub fn drive(driver: &mut Driver, pattern: &str) -> Result<()> {
    JavaPattern::new(pattern, 0)?;
    let (inputs, output) = driver.inputs_and_output()?;
    let counts = driver.intermediate(&output)?;
    driver.run(SEARCH, Request::files(inputs).set(PATTERN, pattern), &counts)?;
    driver.run(RANK, Request::files([&counts]).set("mapreduce.job.reduces", 1), output).map(drop)
}

pub fn search() -> Job {
    Job::map(SEARCH, |task| {
        let settings = task.settings();
        let pattern = JavaPattern::new(
            settings.text(PATTERN).unwrap_or_default(),
            settings.get(GROUP).map_err(permanent)?.unwrap_or(0),
        );
        pattern.map(Matches).map_err(permanent)
    })
    .combine(|total, count| *total += count)
    .reduce(|_| Ok(Totals))
}

pub fn rank() -> Job {
    Job::map(RANK, |_| Ok(Rank)).read(|_| Ok(BinaryRecords)).reduce(|_| Ok(Rank))
}

struct Matches(JavaPattern);

impl Mapper for Matches {
    type Key<'a> = &'a [u8];
    type Value<'a> = u64;

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        self.0.matches(line.bytes()).try_for_each(|found| out.emit(found, 1))
    }
}

struct Totals;

impl Reducer<Matches> for Totals {
    fn reduce(&mut self, found: &[u8], counts: &mut Values<Matches>, out: &mut Output) -> Result<()> {
        out.write(Binary((Reverse(sum(counts)?), found)))
    }
}

struct Rank;

impl Mapper for Rank {
    type Key<'a> = (Reverse<u64>, &'a [u8]);
    type Value<'a> = ();

    fn map(&mut self, record: Record, out: &mut impl Emit<Self>) -> Result<()> {
        out.emit(record.decode()?, ())
    }
}

impl Reducer<Self> for Rank {
    fn reduce(
        &mut self,
        (count, found): (Reverse<u64>, &[u8]),
        _: &mut Values<Self>,
        out: &mut Output,
    ) -> Result<()> {
        out.write(Text((count.0, found)))
    }
}
