//! What must hold of this crate's parsers for any bytes.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use ryarn_fuzzing::{Parser, texts};

use crate::config::{self, ClientConfig};
use crate::join_token::JoinToken;
use crate::token::{self, Key, Purpose, RESOURCEMANAGER};
use crate::{ApplicationId, Claims, ContainerId, format_mib, parse_size};

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser {
        name: "id",
        check: |bytes| id::<ApplicationId>(bytes) | id::<ContainerId>(bytes),
        samples: || texts(&["application_17_0003", "job_1_2", "container_e05_17_0003_02_000009"]),
    },
    Parser { name: "token", check: token, samples: tokens },
    Parser { name: "quantity", check: quantity, samples: || texts(&["1.5 GiB", "512m", "1day 90s", "0.5h"]) },
    Parser {
        name: "client-toml",
        check: |bytes| config::parse::<ClientConfig>(&String::from_utf8_lossy(bytes)).is_ok(),
        samples: || texts(&["resourcemanager = 'h:1'\r\ntoken = \"t\" # c\nca_certificate = '''\nc'''"]),
    },
];

fn id<Id: FromStr + Display + Debug + PartialEq>(bytes: &[u8]) -> bool {
    let Ok(id) = String::from_utf8_lossy(bytes).parse::<Id>() else { return false };
    assert_eq!(id.to_string().parse().ok(), Some(id));
    true
}

fn key(digit: &str) -> Key {
    Key::from_text(&(digit.repeat(42) + "A")).expect("it has 32 bytes")
}

fn token(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    assert!(key("A").verify(&text, RESOURCEMANAGER).is_err());
    if let Ok(join) = text.parse::<JoinToken>() {
        assert_eq!(join.to_string(), text.trim());
        return true;
    }
    token::claimed(&text).is_some()
}

fn tokens() -> Vec<Vec<u8>> {
    let purpose = Some(Purpose::Recruit("node-1".into()));
    let claims = Claims { audience: RESOURCEMANAGER.into(), expires_at: u64::MAX, purpose, generation: 3 };
    let bearer = key("B").sign_claims(claims);
    texts(&[&bearer, &format!("{bearer}.B{}", "A".repeat(86))])
}

fn quantity(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let size = parse_size(&text).inspect(|size| assert!(parse_size(&format_mib(size >> 20)).is_ok()));
    size.is_ok() | config::duration("key", &text).is_ok()
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
