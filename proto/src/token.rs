//! Signing and checking tokens. `token.proto` says which key signs what.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use prost::Message;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use crate::Claims;
pub use crate::claims::Purpose;

/// The audience of tokens that are shown to the ResourceManager.
pub const RESOURCEMANAGER: &str = "resourcemanager";
/// The audience of tokens with which a daemon's metrics are read.
pub const METRICS: &str = "metrics";
/// Users' tokens end by revocation.
pub const USER_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Why a token is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    /// It is damaged, or another key signed it.
    #[error("the token was not issued by this cluster; use the files that `ryarn init` wrote for it")]
    Invalid,
    /// It is meant for another daemon.
    #[error("the token is meant for {0:?}")]
    WrongAudience(String),
    /// Its time is up.
    #[error("the token has expired; ask for a new one, and check the clocks")]
    Expired,
}

impl From<TokenError> for tonic::Status {
    fn from(error: TokenError) -> Self {
        Self::unauthenticated(error.to_string())
    }
}

/// What a good token says.
#[derive(Debug, PartialEq)]
pub struct Verified {
    /// What it is good for.
    pub purpose: Purpose,
    /// To be compared with its holder's, if it can be revoked.
    pub generation: u64,
}

/// The cluster's root key, or a node's key derived from it.
#[derive(Clone)]
pub struct Key {
    secret: [u8; 32],
    hmac: hmac::Key,
}

impl Key {
    fn new(secret: [u8; 32]) -> Self {
        Self { secret, hmac: hmac::Key::new(hmac::HMAC_SHA256, &secret) }
    }

    /// Makes a random key.
    pub fn generate() -> std::io::Result<Self> {
        let mut secret = [0; 32];
        SystemRandom::new().fill(&mut secret).map_err(|_| std::io::Error::other("no random numbers"))?;
        Ok(Self::new(secret))
    }

    /// Reads what [`Key::to_text`] wrote.
    pub fn from_text(text: &str) -> Option<Self> {
        Some(Self::new(BASE64.decode(text.trim()).ok()?.try_into().ok()?))
    }

    /// The key as it is stored.
    pub fn to_text(&self) -> String {
        BASE64.encode(self.secret)
    }

    /// Derives, from the root key, the key that is good for one node alone.
    pub fn for_node(&self, name: &str) -> Self {
        self.derive(&format!("node {name}"))
    }

    /// Derives, from the root key, the key that signs the tokens for [`METRICS`].
    pub fn for_metrics(&self) -> Self {
        self.derive(METRICS)
    }

    fn derive(&self, label: &str) -> Self {
        // No encoded `Claims` starts with a zero byte, so a signature is never a derived key.
        let tag = hmac::sign(&self.hmac, &[b"\0", label.as_bytes()].concat());
        Self::new(std::array::from_fn(|index| tag.as_ref()[index]))
    }

    /// Tells this key from others, and gives nothing of it away.
    pub fn fingerprint(&self) -> String {
        BASE64.encode(hmac::sign(&self.hmac, b"\0fingerprint"))
    }

    /// Makes a token that `audience` will accept for `purpose`, from now until `lifetime` has passed.
    pub fn sign(&self, purpose: Purpose, audience: &str, lifetime: Duration) -> String {
        self.sign_revocable(purpose, audience, lifetime, 0)
    }

    /// Makes, with the root key, a user's token of the given generation.
    pub fn sign_for_user(&self, name: String, generation: u64) -> String {
        self.sign_revocable(Purpose::User(name), RESOURCEMANAGER, USER_LIFETIME, generation)
    }

    /// As [`Key::sign`], for a token that lapses when its user is revoked in this `generation`.
    pub fn sign_revocable(
        &self,
        purpose: Purpose,
        audience: &str,
        lifetime: Duration,
        generation: u64,
    ) -> String {
        let expires_at = unix_seconds(SystemTime::now()).saturating_add(lifetime.as_secs());
        self.sign_claims(Claims { audience: audience.into(), expires_at, purpose: Some(purpose), generation })
    }

    /// Makes, with the root key, the token with which a node of the given generation joins.
    pub fn sign_for_recruit(&self, name: String, generation: u64, lifetime: Duration) -> String {
        self.sign_revocable(Purpose::Recruit(name), RESOURCEMANAGER, lifetime, generation)
    }

    /// The token that has exactly these claims.
    pub fn sign_claims(&self, claims: Claims) -> String {
        let claims = claims.encode_to_vec();
        let mut token = String::with_capacity(2 * claims.len() + 48);
        BASE64.encode_string(&claims, &mut token);
        token.push('.');
        BASE64.encode_string(hmac::sign(&self.hmac, &claims), &mut token);
        token
    }

    /// Checks a token's signature, audience and expiry, and says what it is good for.
    pub fn verify(&self, token: &str, audience: &str) -> Result<Verified, TokenError> {
        self.verify_at(token, audience, SystemTime::now())
    }

    /// As [`Key::verify`], if the time is `now`.
    pub fn verify_at(&self, token: &str, audience: &str, now: SystemTime) -> Result<Verified, TokenError> {
        let (signed, tag) = split(token).ok_or(TokenError::Invalid)?;
        hmac::verify(&self.hmac, &signed, &tag).map_err(|_| TokenError::Invalid)?;
        let claims = Claims::decode(&*signed).map_err(|_| TokenError::Invalid)?;
        if claims.audience != audience {
            return Err(TokenError::WrongAudience(claims.audience));
        }
        if claims.expires_at <= unix_seconds(now) {
            return Err(TokenError::Expired);
        }
        Ok(Verified { purpose: claims.purpose.ok_or(TokenError::Invalid)?, generation: claims.generation })
    }
}

/// What a token claims, which counts for nothing until it is verified.
pub fn claimed(token: &str) -> Option<Claims> {
    Claims::decode(&*split(token)?.0).ok()
}

fn split(token: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let (claims, tag) = token.split_once('.')?;
    Some((BASE64.decode(claims).ok()?, BASE64.decode(tag).ok()?))
}

fn unix_seconds(time: SystemTime) -> u64 {
    crate::time::unix_millis(time) / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_token_is_good_for_one_key_one_audience_and_a_while() {
        let root = Key::generate().unwrap();
        let node = Key::from_text(&root.for_node("a").to_text()).unwrap();
        let purpose = Purpose::Node("a".into());
        let token = node.sign(purpose.clone(), RESOURCEMANAGER, HOUR);

        assert_eq!(
            root.for_node("a").verify(&token, RESOURCEMANAGER),
            Ok(Verified { purpose: purpose.clone(), generation: 0 })
        );
        assert_eq!(root.for_node("b").verify(&token, RESOURCEMANAGER), Err(TokenError::Invalid));
        assert_eq!(root.verify(&token, RESOURCEMANAGER), Err(TokenError::Invalid));
        assert_eq!(node.verify(&token, "a"), Err(TokenError::WrongAudience(RESOURCEMANAGER.into())));
        assert_eq!(node.verify(&node.sign(purpose, "a", Duration::ZERO), "a"), Err(TokenError::Expired));
    }

    #[test]
    fn claims_cannot_be_swapped_under_a_signature() {
        let key = Key::generate().unwrap();
        let [ann, root] = ["ann", "root"].map(|user| key.sign(Purpose::User(user.into()), "x", HOUR));
        let forged = format!("{}.{}", root.split_once('.').unwrap().0, ann.split_once('.').unwrap().1);
        assert_eq!(key.verify(&forged, "x"), Err(TokenError::Invalid));
    }
}
