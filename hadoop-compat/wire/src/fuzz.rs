//! What must hold of the parsers for any bytes. `fuzz/` drives these with libFuzzer, and the tests with a seed.
//! Each says whether the bytes were well formed.

use prost::Message;

use crate::credentials::Credentials;
use crate::frame::{self, Request};
use crate::sasl::{self, Proof};
use crate::{AllocateRequest, ResponseHeader, Sasl, StartRequests, SubmitRequest};

pub fn frame(bytes: &[u8]) -> bool {
    let Ok((header, request)) = frame::parse(bytes) else { return false };
    if let Request::Call(_, body) = request {
        let _ = (SubmitRequest::decode(body), AllocateRequest::decode(body), StartRequests::decode(body));
    }
    let answer = frame::answer(&header, bytes);
    let echoed = ResponseHeader::decode_length_delimited(&answer[4..]).expect("an answer has a header");
    assert_eq!((echoed.call_id as i32, echoed.client_id), (header.call_id, header.client_id));
    true
}

pub fn sasl(bytes: &[u8]) -> bool {
    let message = Sasl { token: Some(bytes.into()), ..sasl::respond(b"", b"", "") };
    let Ok(Some(proof)) = Proof::parse(&message) else { return false };
    assert!(proof.check("nonce", b"a password that no input knows").is_none());
    true
}

pub fn credentials(bytes: &[u8]) -> bool {
    let Ok(parsed) = Credentials::parse(bytes) else { return false };
    assert_eq!(Credentials::parse(&parsed.to_bytes()), Ok(parsed));
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MethodHeader, RequestHeader, Token};

    const RUNS: usize = 10_000;

    fn damage(target: fn(&[u8]) -> bool, sound: &[u8]) {
        assert!(target(sound));
        let mut random = fastrand::Rng::with_seed(1);
        let is_accepted = |_: &usize| {
            let mut bytes = sound.to_vec();
            for _ in 0..random.usize(1..4) {
                let (at, any) = (random.usize(..=bytes.len()), [random.u8(..)]);
                let end = bytes.len().min(at + random.usize(..3));
                let odd = random.choice([&[][..], &any, b"\"", b"\\", b"=", &[0x88], &[0xff; 10]]).unwrap();
                bytes.splice(at..end, odd.iter().copied());
            }
            target(&bytes)
        };
        let accepted = (0..RUNS).filter(is_accepted).count();
        assert!((RUNS / 100..RUNS * 99 / 100).contains(&accepted), "{accepted} were accepted");
    }

    #[test]
    fn damaged_frames_cause_no_panic() {
        let header = RequestHeader { call_id: 7, client_id: vec![9; 16], retry_count: 0 };
        let method = MethodHeader { method: "submitApplication".into(), protocol: "p".into() };
        let parts = [
            header.encode_length_delimited_to_vec(),
            method.encode_length_delimited_to_vec(),
            SubmitRequest::default().encode_length_delimited_to_vec(),
        ];
        damage(frame, &parts.concat());
    }

    #[test]
    fn damaged_proofs_cause_no_panic_and_prove_nothing() {
        damage(sasl, &sasl::respond(b"identifier", b"guess", "nonce").token.unwrap());
    }

    #[test]
    fn damaged_token_files_are_refused_or_written_back_as_read() {
        let token = Token {
            identifier: vec![1; 130],
            password: vec![2; 20],
            kind: "KIND".into(),
            service: "s".into(),
        };
        damage(
            credentials,
            &Credentials { tokens: vec![(b"a".into(), token)], secrets: vec![(b"b".into(), vec![3])] }
                .to_bytes(),
        );
    }
}
