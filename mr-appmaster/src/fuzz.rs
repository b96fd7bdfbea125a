//! What must hold of the journal's reader for any bytes.

use prost::Message;
use ryarn_fuzzing::Parser;
use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_mapreduce::wire::{JournalEntry, Win};

use crate::journal::{HEADER, read, record};

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[Parser { name: "journal", check: journal, samples: entries }];

/// The bytes stand for one entry, if they can, and for what follows it.
fn journal(bytes: &[u8]) -> bool {
    let entry = JournalEntry::decode(bytes).ok();
    let file = [&HEADER[..], &entry.as_ref().map(record).unwrap_or_default(), bytes].concat();
    let entries = Vec::from_iter(read(&*file));
    entry.inspect(|entry| assert_eq!(entries[0].encode_to_vec(), entry.encode_to_vec())).is_some()
}

fn entries() -> Vec<Vec<u8>> {
    let win = Win {
        task: 3,
        attempt: "attempt_1".into(),
        millis: 500,
        done: Some(Default::default()),
        ..Win::default()
    };
    [Fact::Win(win), Fact::LostMap(3)].map(|fact| JournalEntry { fact: Some(fact) }.encode_to_vec()).into()
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
