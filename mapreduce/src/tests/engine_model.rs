//! The engine against a naive model, on seeded inputs, split sizes, buffer sizes and reducer counts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::run;
use crate::builtin::{sort, wordcount};
use crate::{Emit, Job, Mapper, Output, Record, Reducer, Result, TestRun, Text, Values};

const FRAMEWORK: &str = "Map-Reduce Framework";

/// Keys from a few families, which share long prefixes, repeat, and hold zeros.
fn lines(random: &mut Rng) -> Vec<Vec<u8>> {
    let letter = |random: &mut Rng| [0, 1, b'a', b'b', 0xff][random.usize(..5)];
    let longest = [3, 12, 40, 300][random.usize(..4)];
    let stems: Vec<Vec<u8>> = (0..random.usize(1..6))
        .map(|_| (0..random.usize(..longest)).map(|_| letter(random)).collect())
        .collect();
    let count = [0, 1, 30, 1500, 1500][random.usize(..5)];
    let line = |_| {
        let stem = &stems[random.usize(..stems.len())];
        let mut line = [b"k", &stem[..stem.len() - random.usize(..3).min(stem.len())]].concat();
        line.extend((0..random.usize(..5)).map(|_| letter(random)));
        line
    };
    (0..count).map(line).collect()
}

fn settings(random: &mut Rng, input_length: usize) -> Vec<(&'static str, String)> {
    let pick = |random: &mut Rng, choices: &[&str]| choices[random.usize(..choices.len())].to_owned();
    vec![
        ("mapreduce.job.reduces", pick(random, &["1", "2", "3", "17"])),
        ("mapred.max.split.size", (input_length / random.usize(1..12) + 1).to_string()),
        ("io.sort.mb", pick(random, &["0.002", "0.01", "0.05", "1"])),
        ("io.sort.spill.percent", pick(random, &["0.2", "0.8", "1"])),
        ("io.sort.factor", pick(random, &["2", "3", "100"])),
        ("mapreduce.map.output.compress", random.bool().to_string()),
    ]
}

fn for_each_case(job: &Job, check: impl Fn(&[Vec<u8>], TestRun, u64)) {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let lines = lines(&mut random);
        let input: Vec<u8> = lines.iter().flat_map(|line| [line, &b"\n"[..]].concat()).collect();
        check(&lines, run(job, &[("in", &input)], &settings(&mut random, input.len())).unwrap(), seed);
    }
}

fn rows(bytes: &[u8]) -> Vec<Vec<u8>> {
    bytes.split_inclusive(|&byte| byte == b'\n').map(|row| row[..row.len() - 1].to_vec()).collect()
}

/// The rows of all parts, sorted, after checking that each part is in the order of its keys.
fn merged(run: &TestRun) -> Vec<Vec<u8>> {
    let key = |row: &Vec<u8>| row.split(|&byte| byte == b'\t').next().unwrap().to_vec();
    let mut all = Vec::new();
    for part in &run.parts {
        assert!(rows(part).is_sorted_by_key(key));
        all.extend(rows(part));
    }
    all.sort_by_key(key);
    all
}

/// `key<TAB>summary` for each distinct line, given its offsets in input order.
fn model(lines: &[Vec<u8>], summary: impl Fn(Vec<u64>) -> String) -> Vec<Vec<u8>> {
    let (mut groups, mut offset) = (BTreeMap::<&[u8], Vec<u64>>::new(), 0);
    for line in lines {
        groups.entry(line).or_default().push(offset);
        offset += line.len() as u64 + 1;
    }
    groups.into_iter().map(|(line, offsets)| [line, b"\t", summary(offsets).as_bytes()].concat()).collect()
}

#[test]
fn the_parts_of_a_sort_are_in_total_order() {
    for_each_case(&sort::job(), |lines, run, seed| {
        let mut sorted = lines.to_vec();
        sorted.sort();
        assert!(rows(&run.parts.concat()) == sorted, "seed {seed}");
        for counter in
            ["Map input records", "Map output records", "Reduce input records", "Reduce output records"]
        {
            assert_eq!(run.counters.get(FRAMEWORK, counter), lines.len() as i64, "{counter}, seed {seed}");
        }
    });
}

#[test]
fn combined_counts_are_exact() {
    for_each_case(&wordcount::job(), |lines, run, seed| {
        assert!(merged(&run) == model(lines, |offsets| offsets.len().to_string()), "seed {seed}");
        let count = |name| run.counters.get(FRAMEWORK, name);
        let combined_away = count("Combine input records") - count("Combine output records");
        assert_eq!(count("Map output records") - combined_away, count("Reduce input records"), "seed {seed}");
    });
}

/// Emits each line with its offset, as whatever value the test needs.
macro_rules! offsets_as {
    ($mapper:ident, $value:ty, $make:expr, sorted: $sorted:literal) => {
        struct $mapper;

        impl Mapper for $mapper {
            type Key<'a> = &'a [u8];
            type Value<'a> = $value;
            const SORT_VALUES: bool = $sorted;

            fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
                out.emit(line.bytes(), $make(line.offset()))
            }
        }
    };
}
offsets_as!(Lists, Vec<u64>, |offset| vec![offset], sorted: false);
offsets_as!(Spans, (u64, u64), |offset| (offset, offset), sorted: false);
offsets_as!(Descending, Reverse<u64>, Reverse, sorted: true);

struct Show;

impl Reducer<Lists> for Show {
    fn reduce(&mut self, line: &[u8], lists: &mut Values<Lists>, out: &mut Output) -> Result<()> {
        let mut offsets = Vec::new();
        while let Some(list) = lists.next()? {
            offsets.extend(list);
        }
        out.write(Text((line, format_args!("{offsets:?}"))))
    }
}

impl Reducer<Spans> for Show {
    fn reduce(&mut self, line: &[u8], spans: &mut Values<Spans>, out: &mut Output) -> Result<()> {
        let mut whole = spans.next()?.unwrap();
        while let Some(span) = spans.next()? {
            whole.1 = span.1;
        }
        out.write(Text((line, format_args!("{whole:?}"))))
    }
}

impl Reducer<Descending> for Show {
    /// Leaves all values but two unread.
    fn reduce(&mut self, line: &[u8], offsets: &mut Values<Descending>, out: &mut Output) -> Result<()> {
        let top = [offsets.next()?.map(|offset| offset.0), offsets.next()?.map(|offset| offset.0)];
        out.write(Text((line, format_args!("{top:?}"))))
    }
}

#[test]
fn values_arrive_in_input_order_with_a_combiner_or_without() {
    let lists = || Job::map("lists", |_| Ok(Lists));
    for job in
        [lists().reduce(|_| Ok(Show)), lists().combine(|all, more| all.extend(more)).reduce(|_| Ok(Show))]
    {
        for_each_case(&job, |lines, run, seed| {
            assert!(merged(&run) == model(lines, |offsets| format!("{offsets:?}")), "seed {seed}");
        });
    }
}

#[test]
fn the_combine_table_keeps_input_order() {
    let job = Job::map("spans", |_| Ok(Spans)).combine(|whole, span| whole.1 = span.1).reduce(|_| Ok(Show));
    for_each_case(&job, |lines, run, seed| {
        let span = |offsets: Vec<u64>| format!("{:?}", (offsets[0], offsets[offsets.len() - 1]));
        assert!(merged(&run) == model(lines, span), "seed {seed}");
    });
}

#[test]
fn long_keys_are_combined_before_the_sort_and_keep_their_order_when_that_stops_paying() {
    let job = Job::map("spans", |_| Ok(Spans)).combine(|whole, span| whole.1 = span.1).reduce(|_| Ok(Show));
    let mut random = Rng::with_seed(9);
    for (distinct, sorted_records) in [(50, 1000..1200), (10_000, 130_000..140_001)] {
        let lines =
            Vec::from_iter((0..140_000).map(|_| format!("{:030}", random.u32(..distinct)).into_bytes()));
        let settings = [("io.sort.mb", "1".into()), ("mapreduce.job.maps", "1".into())];
        let run = run(&job, &[("in", &lines.join(&b'\n'))], &settings).unwrap();
        let span = |offsets: Vec<u64>| format!("{:?}", (offsets[0], offsets[offsets.len() - 1]));
        assert!(merged(&run) == model(&lines, span));
        let count = |name| run.counters.get(FRAMEWORK, name);
        let sorted = count("Combine output records") - count("Spilled Records");
        assert!(sorted_records.contains(&sorted), "{sorted} of {distinct} keys");
    }
}

#[test]
fn sorted_values_stay_with_their_key() {
    let descending = || Job::map("descending", |_| Ok(Descending));
    for job in [descending().reduce(|_| Ok(Show)), descending().total_order().reduce(|_| Ok(Show))] {
        for_each_case(&job, |lines, run, seed| {
            let top = |mut offsets: Vec<u64>| format!("{:?}", [offsets.pop(), offsets.pop()]);
            assert!(merged(&run) == model(lines, top), "seed {seed}");
        });
    }
}

#[test]
fn keys_longer_than_a_block_that_differ_at_the_end_are_sorted() {
    let mut random = Rng::with_seed(7);
    let line = |_| {
        [
            vec![b'x'; [70_000, 90_000, 200_000][random.usize(..3)]],
            vec![random.u8(b'w'..b'z'); random.usize(..3)],
        ]
    };
    let mut lines: Vec<Vec<u8>> = (0..40).map(line).map(|parts| parts.concat()).collect();
    let input = lines.join(&b'\n');
    let settings =
        [("io.sort.mb", "0.5".into()), ("io.sort.factor", "3".into()), ("mapreduce.job.maps", "5".into())];
    lines.sort();
    assert!(rows(&run(&sort::job(), &[("in", &input)], &settings).unwrap().parts.concat()) == lines);
}

#[test]
fn a_small_sort_buffer_spills_and_a_total_order_is_even() {
    let mut random = Rng::with_seed(8);
    let input: String = (0..20_000).map(|_| format!("{}\n", random.u64(..))).collect();
    let sorted = |mb: &str| {
        run(
            &sort::job(),
            &[("in", input.as_bytes())],
            &[("io.sort.mb", mb.into()), ("mapreduce.job.reduces", "4".into())],
        )
    };
    let (roomy, tight) = (sorted("10").unwrap(), sorted("0.1").unwrap());
    assert_eq!([&roomy, &tight].map(|run| run.counters.get(FRAMEWORK, "Spilled Records")), [20_000, 40_000]);
    assert!(roomy.parts == tight.parts);
    assert!(roomy.parts.iter().all(|part| (4000..6000).contains(&rows(part).len())));
}

#[test]
fn the_mappers_partitioner_chooses_the_part() {
    struct ByLength;

    impl Mapper for ByLength {
        type Key<'a> = &'a str;
        type Value<'a> = u64;

        fn map(&mut self, line: Record, out: &mut impl Emit<Self>) -> Result<()> {
            out.emit(line.text()?, 1)
        }

        fn partition(key: &&str, _: u32) -> Option<u32> {
            Some(key.len() as u32)
        }
    }

    impl Reducer<Self> for ByLength {
        fn reduce(&mut self, key: &str, _: &mut Values<Self>, out: &mut Output) -> Result<()> {
            out.write(Text(key))
        }
    }

    let by_length = || Job::map("by-length", |_| Ok(ByLength));
    for job in
        [by_length().reduce(|_| Ok(ByLength)), by_length().combine(|a, b| *a += b).reduce(|_| Ok(ByLength))]
    {
        let parts =
            |input: &str| run(&job, &[("in", input.as_bytes())], &[("mapreduce.job.reduces", "3".into())]);
        assert_eq!(parts("bb\nc\naa\nc").unwrap().parts, [&b""[..], b"c\n", b"aa\nbb\n"]);
        assert!(format!("{:#}", parts("ccc").unwrap_err()).contains("chose 3 of 3 reducers"));
    }
}
