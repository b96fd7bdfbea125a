//! Upload and download totals per subscriber, ranked by their sum, descending.
//!
//! Each input line is `subscriber upload download`. The first job adds the lines up, and the second ranks
//! the sums by a struct key.
//!
//! ```sh
//! cargo build --release --example traffic
//! ryarn mr exec target/release/examples/traffic examples/data/traffic.txt ranking
//! ```

use std::process::ExitCode;

use ryarn_mapreduce::*;

#[derive(Clone, Copy, Debug, Default, Datum)]
struct Traffic {
    upload: u64,
    download: u64,
}

impl Traffic {
    fn add(&mut self, more: Self) {
        self.upload += more.upload;
        self.download += more.download;
    }
}

#[derive(Debug, Datum)]
struct Rank<'a> {
    #[datum(descending)]
    total: u64,
    subscriber: &'a str,
}

struct Totals;

impl Mapper for Totals {
    type Key<'a> = &'a str;
    type Value<'a> = Traffic;

    fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
        let mut fields = line.text()?.split_ascii_whitespace();
        let Some(subscriber) = fields.next() else { return Ok(()) };
        let mut bytes = || fields.next()?.parse().ok();
        let (upload, download) =
            bytes().zip(bytes()).context("expected `subscriber upload download`").map_err(permanent)?;
        out.emit(subscriber, Traffic { upload, download })
    }
}

impl Reducer<Self> for Totals {
    fn reduce(&mut self, subscriber: &str, records: &mut Values<Self>, out: &mut Output) -> Result<()> {
        let mut sum = Traffic::default();
        while let Some(traffic) = records.next()? {
            sum.add(traffic);
        }
        out.write(Binary((subscriber, sum)))
    }
}

struct Ranking;

impl Mapper for Ranking {
    type Key<'a> = Rank<'a>;
    type Value<'a> = Traffic;

    fn map(&mut self, record: Record, out: &mut impl Emit<Self>) -> Result<()> {
        let (subscriber, sum): (&str, Traffic) = record.decode()?;
        out.emit(Rank { total: sum.upload + sum.download, subscriber }, sum)
    }
}

impl Reducer<Self> for Ranking {
    fn reduce(&mut self, rank: Rank, sums: &mut Values<Self>, out: &mut Output) -> Result<()> {
        while let Some(sum) = sums.next()? {
            out.write(Text((rank.subscriber, sum.upload, sum.download, rank.total)))?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    let totals = Job::map("totals", |_| Ok(Totals)).combine(Traffic::add).reduce(|_| Ok(Totals));
    let ranking = Job::map("ranking", |_| Ok(Ranking))
        .read(|_| Ok(BinaryRecords))
        .total_order()
        .reduce(|_| Ok(Ranking));
    ryarn_mapreduce::main([totals, ranking], |driver| {
        let (inputs, output) = driver.inputs_and_output()?;
        let sums = driver.intermediate(&output)?;
        driver.run("totals", Request::files(inputs), &sums)?;
        driver.run("ranking", Request::files([&sums]), output)?;
        Ok(())
    })
}
