//! What must hold of Streaming's parsers for any bytes.

use anyhow::{Result, ensure};
use ryarn_fuzzing::{Parser, texts, words};

use super::aggregate::Aggregator;
use super::arguments::Arguments;
use super::key_fields::KeyFields;
use super::order::Order;
use super::pairs::{Separator, Sink, Splitter};
use super::partition::Partitioner;
use super::process::{Stderr, split_list, split_words};
use super::sequence::{self, Writable};
use super::spec::Spec;
use crate::BinaryRecords;
use crate::codec::{Codec, Compressor};
use crate::fuzz::{MOST_RECORDS, task, whole_and_cut};
use crate::input::MapInput;
use crate::settings::Tuning;

pub(crate) const FLAGS: Parser = Parser {
    name: "streaming-flags",
    check: flags,
    samples: || {
        let lines = [
            "-mapper|./a 'b c'|-reducer|aggregate|-files|a%20b#c,d|-archives|e.zip|-cmdenv|A=b|--reducers=2",
            "-Dmapred.job.map.memory.mb=64|-D|io.sort.mb=7|-jobconf|stream.num.map.output.key.fields=2|-lazyOutput",
            "-partitioner|KeyFieldBasedPartitioner|-Dmapred.text.key.partitioner.options=-k1,2|-io|keyonlytext",
        ];
        lines.map(|line| format!("-input|a,{{b,c}}|-output|\"o\"|{line}").replace('|', "\n").into()).into()
    },
};
pub(crate) const KEY_FIELDS: Parser = Parser {
    name: "key-fields",
    check: key_fields,
    samples: || texts(&["-k1.2,2.1r -k 3n\n::\nab::\x01c::-01.50", "-nrk2\n\na\t7"]),
};
pub(crate) const SEQUENCE_FILE: Parser =
    Parser { name: "sequence-file", check: sequence_file, samples: sequence_files };
pub(crate) const WRITABLE: Parser = Parser {
    name: "writable",
    check: writable,
    samples: || {
        texts(&["Text \x02ab", "BytesWritable \0\0\0\x01a", "VLongWritable \x07", "DoubleWritable @1234567"])
    },
};
pub(crate) const AGGREGATE: Parser = Parser {
    name: "aggregate",
    check: aggregate,
    samples: || {
        texts(&[
            "LongValueSum:a\t1\nLongValueSum:a\t-2\nDoubleValueSum:b\t1.5e9d",
            "ValueHistogram:a\tb\t2\nValueHistogram:a\tc\nUniqValueCount:a\tb\nStringValueMax:a\tb",
        ])
    },
};
pub(crate) const SCRIPT_TEXT: Parser = Parser {
    name: "script-text",
    check: script_text,
    samples: || texts(&["counter:A=b,'c d',-3", "status: a"]),
};

fn flags(bytes: &[u8]) -> bool {
    let words = words(bytes);
    // That would read any file of this machine.
    let words = words.iter().filter(|word| !word.contains("-conf") && !word.contains("confspec"));
    let Ok(Some(Arguments { settings, .. })) = Arguments::read(words.map(Into::into).collect(), Vec::new())
    else {
        return false;
    };
    Tuning::new(&settings).and_then(|tuning| Spec::new(&settings, tuning.reducers.unwrap_or(1))).is_ok()
}

/// The lines are the options, the separator and a key.
fn key_fields(bytes: &[u8]) -> bool {
    let mut lines = bytes.splitn(3, |&byte| byte == b'\n');
    let [options, separator, key] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let [options, separator] = [options, separator].map(String::from_utf8_lossy);
    let parse = || KeyFields::parse(&options, Separator::new(&separator));
    let (Ok(order), Ok(partitioner)) = (parse().map(Order::Fields), parse().map(Partitioner::Fields)) else {
        return false;
    };
    let (mut sort_bytes, mut payload) = Default::default();
    order.write_sort_bytes(key, &mut sort_bytes);
    order.write_payload(key, b"value", &mut payload);
    assert_eq!(order.pair(&sort_bytes, &payload).unwrap(), (key, &b"value"[..]));
    assert!(partitioner.partition(key, 7) < 7);
    true
}

fn sequence_file(bytes: &[u8]) -> bool {
    let task = task(&[]);
    let [whole, _] = whole_and_cut(bytes, bytes.len() * 2 / 3, |pieces| {
        let mut records = 0;
        sequence::read(MapInput { task: &task, format: &BinaryRecords, pieces }, true, &mut |_, _| {
            records += 1;
            ensure!(records <= MOST_RECORDS);
            Ok(())
        })
    });
    whole.is_ok()
}

/// Plain, with each value compressed, and in blocks.
fn sequence_files() -> Vec<Vec<u8>> {
    let (mark, mut compressor) = ([7; 16], Compressor::new(Codec::Deflate));
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let classes = [Writable::Text, Writable::VLong].map(|class| sized(class.class().as_bytes())).concat();
    let (sync, codec) = ([&[0xff; 4], &mark[..]].concat(), sized(b"deflate"));
    let record =
        |value: &[u8]| [&[0, 0, 0, 2 + value.len() as u8, 0, 0, 0, 2], &b"\x01k"[..], value].concat();
    let compressed = record(compressor.compress(b"\x05").unwrap());
    let parts =
        [&b"\x02"[..], b"\x01k", b"\x01", b"\x05"].map(|part| sized(compressor.compress(part).unwrap()));
    let kinds = [
        (vec![0, 0], record(b"\x05")),
        ([&[1, 0], &*codec].concat(), compressed),
        ([&[1, 1], &*codec].concat(), [vec![1], parts.concat()].concat()),
    ];
    let file = |(flags, body): (Vec<u8>, Vec<u8>)| {
        let metadata = b"\0\0\0\x01\x01a\x01b";
        [&b"SEQ\x06"[..], &classes, &flags, metadata, &mark, &sync, &body, &sync, &body].concat()
    };
    kinds.map(file).into()
}

/// A class's name, a space, and a stored value.
fn writable(bytes: &[u8]) -> bool {
    let mut parts = bytes.splitn(2, |&byte| byte == b' ');
    let [name, stored] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let class = Writable::named(&format!("org.apache.hadoop.io.{}", name.escape_ascii()));
    class.is_some_and(|class| class.text(stored, true, &mut Vec::new()).is_ok())
}

impl Sink for Vec<(Vec<u8>, Vec<u8>)> {
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.extend([(key.into(), value.into())]);
        Ok(())
    }
}

/// A reducer takes whatever a combiner makes of a mapper's lines.
fn aggregate(bytes: &[u8]) -> bool {
    let fold = |is_final, pairs: Vec<(Vec<u8>, Vec<u8>)>| {
        let (mut aggregator, mut out) = (Aggregator::new(is_final), Vec::new());
        pairs.iter().try_for_each(|(key, value)| aggregator.push(key, value, &mut out))?;
        aggregator.flush(&mut out).map(|()| out)
    };
    let splitter = Splitter::Fields(Separator::new("\t"), 1);
    let pairs = bytes.split(|&byte| byte == b'\n').map(|line| splitter.split(line));
    let Ok(combined) = fold(false, pairs.map(|(key, value)| (key.into(), value.into())).collect()) else {
        return false;
    };
    assert!(!fold(true, combined).unwrap().is_empty());
    true
}

/// The bytes stand for a command, for a list of variables, and for a report on stderr.
fn script_text(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    assert!(split_words(&text).iter().all(|word| !word.is_empty()));
    assert!(split_list(&text).iter().all(|(name, _)| !name.contains('=')));
    let task = task(&[]);
    let is_report = Stderr::new(&task).report(bytes).unwrap();
    assert!(task.into_counters().unwrap().len() <= is_report.into());
    is_report
}
