//! The bytes of Hadoop's RPC. It does no I/O and knows nothing of ryarn's daemons, so it can be fuzzed alone.
//!
//! ```
//! use ryarn_hadoop_wire::Token;
//! use ryarn_hadoop_wire::credentials::Credentials;
//!
//! let token = Token { kind: "RM_DELEGATION_TOKEN".into(), service: "rm-1:8032".into(), ..Token::default() };
//! let credentials = Credentials { tokens: vec![(b"alias".into(), token)], secrets: Vec::new() };
//! let file = credentials.to_bytes();
//!
//! assert!(file.starts_with(b"HDTS"));
//! assert_eq!(Credentials::parse(&file), Ok(credentials));
//! assert!(Credentials::parse(&file[..10]).is_err());
//! ```

pub mod credentials;
pub mod frame;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub mod sasl;
pub mod writable;

#[allow(missing_docs)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/hadoop.rs"));
}

pub use generated::*;

/// What a peer sent does not have the form that it should. The text names the part.
#[derive(Debug, PartialEq)]
pub struct Malformed(pub &'static str);

impl std::fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "cannot read {}", self.0)
    }
}

impl std::error::Error for Malformed {}
