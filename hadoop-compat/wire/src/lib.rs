//! The bytes of Hadoop's RPC. It does no I/O and knows nothing of ryarn's daemons, so it can be fuzzed alone.

pub mod credentials;
pub mod frame;
#[doc(hidden)]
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
