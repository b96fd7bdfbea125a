//! What must hold of this crate's parsers for any bytes.

use prost::Message;
use ryarn_fuzzing::{Parser, texts};
use ryarn_proto::{ApplicationId, LogChunk, Span, SpanBatch, Submission};

use crate::cluster::ApplicationRecord;
use crate::collected_logs::shelf::read_chunk;
use crate::queues::Queues;
use crate::store::records::{Records, STARTS, Starts, encode};
use crate::store::{archive, begin_epoch};
use crate::timelines::{Entry, Timeline};

const QUEUES: &str = "preemption_warning = '5s'\n[[queue]]\nname = 'a'\nguarantee = '60%'\nadmin = ['@g']\n\
    [[queue]]\nname = 'a.b'\nguarantee = '10%'\nmaximum = '50.5%'\nuser_limit = '9%'\ndefault_for = ['*']";
const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, sequence: 1 };

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser {
        name: "queue-file",
        check: |bytes| Queues::parse(&String::from_utf8_lossy(bytes)).is_ok(),
        samples: || texts(&[QUEUES]),
    },
    Parser { name: "stored-state", check: state, samples: records },
    Parser { name: "timeline", check: timeline, samples: timelines },
    Parser { name: "collected-log", check: |mut bytes| read_chunk(&mut bytes).is_ok(), samples: logs },
];

/// The bytes stand for an exported file, and for a record of each kind within one whose checksum is right.
fn state(bytes: &[u8]) -> bool {
    let _ = archive::unpack(bytes);
    let keys = [&format!("application/{APPLICATION}"), "node/a", "standing/user/a"];
    let mut records = Records::from(keys.map(|key| (key.into(), bytes.into())));
    records.insert(STARTS.into(), encode(&Starts::default()));
    assert_eq!(archive::unpack(&archive::pack(records.clone())).unwrap(), records);
    let _ = begin_epoch([(STARTS.into(), bytes.into())].into(), 1);
    begin_epoch(records, 1).unwrap().0.applications[&APPLICATION].is_ok()
}

fn records() -> Vec<Vec<u8>> {
    let submission = Submission { id: Some(APPLICATION), name: "a name".into(), ..Submission::default() };
    vec![encode(&ApplicationRecord { submission, ..ApplicationRecord::default() })]
}

fn timeline(bytes: &[u8]) -> bool {
    let Timeline { spans, is_partial } = Timeline::decode(bytes);
    assert!(spans.iter().all(|(_, span)| span.started_at <= span.ended_at));
    !is_partial
}

fn timelines() -> Vec<Vec<u8>> {
    let span = Span { phase: "map".into(), started_at: 5, ended_at: 9, ..Span::default() };
    let batch = SpanBatch { spans: vec![span], now: 10, ..SpanBatch::default() };
    vec![Entry::encode_batch(APPLICATION.attempt(1), batch).repeat(2)]
}

fn logs() -> Vec<Vec<u8>> {
    let chunk = LogChunk { data: "a line of a log\n".into(), ..LogChunk::default() }.encode_to_vec();
    vec![[&(chunk.len() as u32).to_be_bytes(), &*chunk].concat()]
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
