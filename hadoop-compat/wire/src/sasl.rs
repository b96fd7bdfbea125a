//! The server's side of DIGEST-MD5 (RFC 2831), by which a caller proves that it holds a token's password.
//! Only authentication is offered: what follows is neither signed nor encrypted.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use crate::{Malformed, Sasl, SaslMethod};

const SUCCESS: i32 = 0;
const NEGOTIATE: i32 = 1;
const INITIATE: i32 = 2;
const TOKEN: &str = "TOKEN";
const REALM: &str = "default";
const URI: &str = "/default";
/// Nothing is authenticated twice with one nonce.
const NONCE_COUNT: &str = "00000001";

/// The answer to the caller's first message. The nonce must be random, and have no quote.
///
/// A caller without a fitting token is offered `SIMPLE`, only to be refused in words that say what to do.
pub fn challenge(nonce: &str) -> Sasl {
    let challenge = format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#);
    let token = SaslMethod {
        method: TOKEN.into(),
        mechanism: "DIGEST-MD5".into(),
        protocol: Some(String::new()),
        server_id: Some(REALM.into()),
        challenge: Some(challenge.into()),
    };
    let simple = SaslMethod { method: "SIMPLE".into(), ..SaslMethod::default() };
    Sasl { state: NEGOTIATE, token: None, methods: vec![token, simple] }
}

/// A caller's claim to hold a token.
pub struct Proof {
    /// The token's identifier.
    pub identifier: Vec<u8>,
    user: String,
    client_nonce: String,
    response: String,
}

impl Proof {
    /// Reads the caller's second message. `None` means that it has no token to offer.
    pub fn parse(message: &Sasl) -> Result<Option<Self>, Malformed> {
        if message.state != INITIATE || message.methods.first().is_none_or(|chosen| chosen.method != TOKEN) {
            return Ok(None);
        }
        let parse = || {
            let mut directives = directives(str::from_utf8(message.token.as_ref()?).ok()?)?;
            let mut take = |name| directives.remove(name);
            let (user, client_nonce, response) = (take("username")?, take("cnonce")?, take("response")?);
            Some(Self { identifier: BASE64.decode(&user).ok()?, user, client_nonce, response })
        };
        parse().map(Some).ok_or(Malformed("the DIGEST-MD5 response"))
    }

    /// If the caller knows the password, the message that proves that the server does too. The caller's
    /// own word for the nonce, realm and address is not used, so a proof made for others fails.
    pub fn check(&self, nonce: &str, password: &[u8]) -> Option<Sasl> {
        let secret = format!("{}:{REALM}:{}", self.user, BASE64.encode(password));
        let digest = |step| digest(&secret, nonce, &self.client_nonce, step, URI);
        bool::from(digest("AUTHENTICATE").as_bytes().ct_eq(self.response.as_bytes())).then(|| Sasl {
            state: SUCCESS,
            token: Some(format!("rspauth={}", digest("")).into()),
            methods: Vec::new(),
        })
    }
}

fn digest(secret: &str, nonce: &str, client_nonce: &str, step: &str, uri: &str) -> String {
    let hex = |bytes: &[u8]| Md5::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let session = hex(&[&Md5::digest(secret)[..], format!(":{nonce}:{client_nonce}").as_bytes()].concat());
    let target = hex(format!("{step}:{uri}").as_bytes());
    hex(format!("{session}:{nonce}:{NONCE_COUNT}:{client_nonce}:auth:{target}").as_bytes())
}

/// Reads `name=value,name="value"`. No name may come twice.
fn directives(mut rest: &str) -> Option<BTreeMap<&str, String>> {
    let mut all = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None => {
                let (value, after) = after.split_once(',').unwrap_or((after, ""));
                (value.trim().into(), after)
            }
        };
        if all.insert(name.trim_matches([',', ' ']), value).is_some() {
            return None;
        }
        rest = after;
    }
    Some(all)
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(characters.next()?),
            other => value.push(other),
        }
    }
}

/// What a caller that knows the password would send.
#[doc(hidden)]
pub fn respond(identifier: &[u8], password: &[u8], nonce: &str) -> Sasl {
    let user = BASE64.encode(identifier);
    let response =
        digest(&format!("{user}:{REALM}:{}", BASE64.encode(password)), nonce, "c", "AUTHENTICATE", URI);
    let token =
        format!(r#"charset=utf-8,username="{user}",nonce="{nonce}",cnonce="c",response={response},qop=auth"#);
    Sasl {
        state: INITIATE,
        token: Some(token.into()),
        methods: vec![SaslMethod { method: TOKEN.into(), ..SaslMethod::default() }],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_those_of_the_rfcs_example() {
        let of = |step| {
            digest(
                "chris:elwood.innosoft.com:secret",
                "OA6MG9tEQGm2hh",
                "OA6MHXh6VqTrRk",
                step,
                "imap/elwood.innosoft.com",
            )
        };
        assert_eq!(of("AUTHENTICATE"), "d388dad90d4bbd760a152321f2143af7");
        assert_eq!(of(""), "ea40f60335c427b5527b84dbabcdfffd");
    }

    #[test]
    fn a_proof_is_good_for_one_password_and_one_nonce() {
        let proof = Proof::parse(&respond(b"id", b"password", "n")).unwrap().unwrap();
        assert_eq!(proof.identifier, b"id");
        assert!(proof.check("n", b"password").is_some());
        assert!(proof.check("n", b"another").is_none() && proof.check("m", b"password").is_none());
    }

    #[test]
    fn directives_may_be_quoted_and_not_repeated() {
        let read = directives(r#"a=1, b="x,\"=y",c="""#).unwrap();
        assert_eq!(Vec::from_iter(read), [("a", "1".into()), ("b", "x,\"=y".into()), ("c", String::new())]);
        assert_eq!((directives("a=1,a=2"), directives("a=\"open")), (None, None));
    }
}
