//! A connection starts with a preamble. Then come frames: a length, and messages that each have their own.

use prost::Message;

use crate::{Malformed, MethodHeader, RequestHeader, ResponseHeader, Sasl};

/// How a connection starts: `hrpc`, the version, a class of service, and how the caller authenticates.
pub type Preamble = [u8; 7];

const VERSION: u8 = 9;
const SASL_CALL: i32 = -33;
const CONTEXT_CALL: i32 = -3;
const PING_CALL: i32 = -4;
const NO_CALL: i32 = -1;

/// Whether the caller is about to authenticate.
pub fn wants_sasl(preamble: &Preamble) -> Result<bool, Malformed> {
    match preamble {
        [b'h', b'r', b'p', b'c', VERSION, _, method] => Ok(*method == SASL_CALL as u8),
        _ => Err(Malformed("the connection's start; this port speaks version 9 of Hadoop's RPC")),
    }
}

/// What a frame holds.
pub enum Request<'a> {
    /// A step of authentication.
    Sasl(Sasl),
    /// A ping, or the name that the caller claims. Neither is answered, or believed.
    Aside,
    /// A method, and its encoded request.
    Call(MethodHeader, &'a [u8]),
}

/// Reads a frame, without its length.
pub fn parse(mut frame: &[u8]) -> Result<(RequestHeader, Request<'_>), Malformed> {
    let header =
        RequestHeader::decode_length_delimited(&mut frame).map_err(|_| Malformed("the frame's header"))?;
    let request = match header.call_id {
        SASL_CALL => {
            Request::Sasl(Sasl::decode_length_delimited(frame).map_err(|_| Malformed("the SASL message"))?)
        }
        CONTEXT_CALL | PING_CALL => Request::Aside,
        ..0 => return Err(Malformed("the call's id")),
        _ => {
            let method = MethodHeader::decode_length_delimited(&mut frame)
                .map_err(|_| Malformed("the call's method"))?;
            let length = prost::decode_length_delimiter(&mut frame).ok();
            Request::Call(
                method,
                length.and_then(|length| frame.get(..length)).ok_or(Malformed("the call's request"))?,
            )
        }
    };
    Ok((header, request))
}

/// How a call or a connection failed, with Hadoop's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    /// The method refused.
    Application = 1,
    /// The protocol has no such method.
    NoSuchMethod = 2,
    /// The port has no such protocol.
    NoSuchProtocol = 3,
    /// A frame is malformed or too large, which ends the connection.
    BadFrame = 12,
    /// The caller is not authenticated, which ends the connection.
    Unauthorized = 15,
}

/// The frame that answers a request with an encoded message.
pub fn answer(to: &RequestHeader, body: &[u8]) -> Vec<u8> {
    framed(&header(to, 0), Some(body))
}

/// The frame that makes the caller throw an exception of the Java class. Without a request, it is a
/// refusal of the connection.
pub fn failure(to: Option<&RequestHeader>, code: Code, class: &str, message: &str) -> Vec<u8> {
    let connection = RequestHeader { call_id: NO_CALL, ..RequestHeader::default() };
    let is_fatal = matches!(code, Code::BadFrame | Code::Unauthorized);
    let header = ResponseHeader {
        exception: Some(class.into()),
        message: Some(message.into()),
        code: Some(code as i32),
        ..header(to.unwrap_or(&connection), if is_fatal { 2 } else { 1 })
    };
    framed(&header, None)
}

fn header(to: &RequestHeader, status: i32) -> ResponseHeader {
    ResponseHeader {
        call_id: to.call_id as u32,
        status,
        version: VERSION.into(),
        client_id: to.client_id.clone(),
        retry_count: to.retry_count,
        ..ResponseHeader::default()
    }
}

fn framed(header: &ResponseHeader, body: Option<&[u8]>) -> Vec<u8> {
    let mut frame = [&[0; 4][..], &header.encode_length_delimited_to_vec()].concat();
    if let Some(body) = body {
        prost::encoding::encode_varint(body.len() as u64, &mut frame);
        frame.extend(body);
    }
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}
