//! Hadoop's tokens, each made from a native one.
//!
//! The identifier carries the native token's claims, and the password is an HMAC under the native token. So a
//! daemon can work out any password and stores none, revocation needs nothing more, and a password that is
//! overheard on Hadoop's unencrypted connections opens nothing in the native protocol.

use prost::Message;
use ring::hmac;
use ryarn_hadoop_wire::{Bearer, DelegationIdentifier, MasterIdentifier, NodeIdentifier, Site, Token};
use ryarn_proto::token::{self, Purpose};
use ryarn_proto::{AttemptId, Claims};

use super::records::ToHadoop;

pub const DELEGATION_KIND: &str = "RM_DELEGATION_TOKEN";
pub const MASTER_KIND: &str = "YARN_AM_RM_TOKEN";

/// Someone who has proved to have a token.
pub struct Holder {
    /// The native one, which may have expired or been revoked.
    pub token: String,
    pub site: Site,
}

pub fn password(native: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, native.as_bytes()), b"hadoop").as_ref().into()
}

/// What an identifier says, which counts for nothing until its password is proved.
pub fn claimed(identifier: &[u8]) -> Option<(Claims, Site)> {
    let Bearer { claims, site } = Bearer::decode(identifier).ok()?;
    Some((Claims::decode(&*claims).ok()?, site))
}

/// A user's token. Java picks it for any address that `service` contains.
pub fn for_user(native: &str, site: Site, service: String) -> Option<Token> {
    let Claims { purpose: Some(Purpose::User(owner)), expires_at, .. } = token::claimed(native)? else {
        return None;
    };
    let identifier = DelegationIdentifier { owner, max_date: expires_at.saturating_mul(1000) as i64 };
    Some(Token { service, ..derive(native, DELEGATION_KIND, identifier, site) })
}

pub fn for_master(native: &str, attempt: AttemptId, site: Site) -> Token {
    derive(native, MASTER_KIND, MasterIdentifier { attempt: attempt.to_hadoop() }, site)
}

pub fn for_node(native: &str, identifier: NodeIdentifier) -> Token {
    derive(native, "NMToken", identifier, Site::default())
}

fn derive(native: &str, kind: &str, identifier: impl Message, site: Site) -> Token {
    let bearer = Bearer { claims: token::claimed(native).unwrap_or_default().encode_to_vec(), site };
    Token {
        // Two messages in a row read as one with the fields of both.
        identifier: [identifier.encode_to_vec(), bearer.encode_to_vec()].concat(),
        password: password(native),
        kind: kind.into(),
        service: String::new(),
    }
}
