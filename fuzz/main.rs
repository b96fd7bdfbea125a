//! Fuzzes the parser that `$PARSER` names, and puts its samples in `$CORPUS`. Without a name, it lists them all.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, process};

use ryarn_fuzzing::Parser;

const ALL: [&[Parser]; 8] = [
    ryarn_proto::fuzz::PARSERS,
    ryarn_storage::fuzz::PARSERS,
    ryarn_resourcemanager::fuzz::PARSERS,
    ryarn_nodemanager::fuzz::PARSERS,
    ryarn_mapreduce::fuzz::PARSERS,
    ryarn_mr_appmaster::fuzz::PARSERS,
    ryarn_hadoop_wire::fuzz::PARSERS,
    ryarn_hadoop_compat::fuzz::PARSERS,
];

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("PARSER").ok();
    ALL.into_iter().flatten().find(|parser| Some(parser.name) == name.as_deref()).unwrap_or_else(|| {
        ALL.into_iter().flatten().for_each(|parser| println!("{}", parser.name));
        process::exit(name.is_some().into())
    })
});

fn add_samples() {
    for (number, sample) in (CHOSEN.samples)().into_iter().enumerate() {
        let corpus = env::var("CORPUS").expect("CORPUS names a folder");
        fs::write(format!("{corpus}/sample-{number}"), sample).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: add_samples(), |bytes: &[u8]| {
    (CHOSEN.check)(bytes);
});
