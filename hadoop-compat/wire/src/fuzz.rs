//! What must hold of this crate's parsers for any bytes.

use prost::Message;
use ryarn_fuzzing::Parser;

use crate::credentials::Credentials;
use crate::frame::{self, Request};
use crate::sasl::{self, Proof};
use crate::{
    AllocateRequest, MethodHeader, RequestHeader, ResponseHeader, Sasl, StartRequests, SubmitRequest, Token,
};

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser { name: "rpc-frame", check: frame, samples: frames },
    Parser {
        name: "sasl",
        check: sasl,
        samples: || Vec::from_iter(sasl::respond(b"id", b"guess", "nonce").token),
    },
    Parser { name: "token-file", check: token_file, samples: token_files },
];

fn frame(bytes: &[u8]) -> bool {
    let Ok((header, request)) = frame::parse(bytes) else { return false };
    if let Request::Call(_, body) = request {
        let _ = (SubmitRequest::decode(body), AllocateRequest::decode(body), StartRequests::decode(body));
    }
    let answer = frame::answer(&header, bytes);
    let echoed = ResponseHeader::decode_length_delimited(&answer[4..]).expect("an answer has a header");
    assert_eq!((echoed.call_id as i32, echoed.client_id), (header.call_id, header.client_id));
    true
}

fn frames() -> Vec<Vec<u8>> {
    let header = RequestHeader { call_id: 7, client_id: vec![9; 16], retry_count: 0 };
    let method = MethodHeader { method: "submitApplication".into(), protocol: "p".into() };
    let parts = [
        header.encode_length_delimited_to_vec(),
        method.encode_length_delimited_to_vec(),
        SubmitRequest::default().encode_length_delimited_to_vec(),
    ];
    vec![parts.concat()]
}

fn sasl(bytes: &[u8]) -> bool {
    let message = Sasl { token: Some(bytes.into()), ..sasl::respond(b"", b"", "") };
    let Ok(Some(proof)) = Proof::parse(&message) else { return false };
    assert!(proof.check("nonce", b"a password that no input knows").is_none());
    true
}

fn token_file(bytes: &[u8]) -> bool {
    let Ok(parsed) = Credentials::parse(bytes) else { return false };
    assert_eq!(Credentials::parse(&parsed.to_bytes()), Ok(parsed));
    true
}

fn token_files() -> Vec<Vec<u8>> {
    let token =
        Token { identifier: vec![1; 130], password: vec![2; 20], kind: "KIND".into(), service: "s".into() };
    vec![Credentials { tokens: vec![(b"a".into(), token)], secrets: vec![(b"b".into(), vec![3])] }.to_bytes()]
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
