//! The token with which a machine joins: it tells the cluster who calls, and the machine whom to trust.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::certificates::PublicKey;
use crate::token::{self, Purpose};

/// Written `<bearer>.<base64url(authority)>`.
pub struct JoinToken {
    /// The name that the node is to have, as the bearer token states it.
    pub node: String,
    /// For the call `Join`.
    pub bearer: String,
    /// The key of the cluster's certificate authority.
    pub authority: PublicKey,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.bearer, BASE64.encode(self.authority.as_bytes()))
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (bearer, authority) = text.trim().rsplit_once('.')?;
            let Purpose::Recruit(node) = token::claimed(bearer)?.purpose? else { return None };
            let authority = PublicKey::from_bytes(BASE64.decode(authority).ok()?)?;
            Some(Self { node, bearer: bearer.into(), authority })
        };
        read().ok_or("this is not a whole token for joining; copy all that `ryarn node add NAME` prints")
    }
}
