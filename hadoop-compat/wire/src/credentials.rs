//! Token files, which are also the `tokens` of a launch.

use prost::Message;

use crate::writable::{read_bytes, read_number, write_bytes, write_number};
use crate::{Malformed, Token, TokenFile};

const MAGIC: &[u8] = b"HDTS";
const WRITABLE: u8 = 0;
const PROTOBUF: u8 = 1;

/// Tokens and secret keys, each after its alias.
#[derive(Debug, Default, PartialEq)]
pub struct Credentials {
    /// The tokens.
    pub tokens: Vec<(Vec<u8>, Token)>,
    /// The keys.
    pub secrets: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Credentials {
    /// Reads either format. Nothing at all means none, and padding may follow, as Spark sends it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let parsed = match bytes.strip_prefix(MAGIC) {
            Some([WRITABLE, rest @ ..]) => Self::from_writable(rest),
            Some([PROTOBUF, rest @ ..]) => {
                TokenFile::decode_length_delimited(rest).ok().and_then(Self::from_protobuf)
            }
            _ => bytes.is_empty().then(Self::default),
        };
        parsed.ok_or(Malformed("the launch's tokens; write them with Credentials.writeTokenStorageToStream"))
    }

    fn from_writable(mut bytes: &[u8]) -> Option<Self> {
        let (mut all, rest) = (Self::default(), &mut bytes);
        for _ in 0..read_number(rest)? {
            all.tokens.push((read_bytes(rest)?, read_token(rest)?));
        }
        for _ in 0..read_number(rest)? {
            all.secrets.push((read_bytes(rest)?, read_bytes(rest)?));
        }
        Some(all)
    }

    fn from_protobuf(file: TokenFile) -> Option<Self> {
        Some(Self {
            tokens: file.tokens.into_iter().map(|it| Some((it.alias, it.token?))).collect::<Option<_>>()?,
            secrets: file
                .secrets
                .into_iter()
                .map(|it| Some((it.alias, it.secret?)))
                .collect::<Option<_>>()?,
        })
    }

    /// In the format that every release reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[WRITABLE]].concat();
        write_number(self.tokens.len() as u64, &mut out);
        for (alias, Token { identifier, password, kind, service }) in &self.tokens {
            for part in [&alias[..], identifier, password, kind.as_bytes(), service.as_bytes()] {
                write_bytes(part, &mut out);
            }
        }
        write_number(self.secrets.len() as u64, &mut out);
        for part in self.secrets.iter().flat_map(|(alias, secret)| [alias, secret]) {
            write_bytes(part, &mut out);
        }
        out
    }
}

/// Takes one token, as Java's `Token.write` wrote it.
pub fn read_token(rest: &mut &[u8]) -> Option<Token> {
    let (identifier, password) = (read_bytes(rest)?, read_bytes(rest)?);
    let mut text = || String::from_utf8(read_bytes(rest)?).ok();
    Some(Token { identifier, password, kind: text()?, service: text()? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TokenFileEntry;

    #[test]
    fn both_formats_are_read_with_padding_and_a_cut_file_is_refused() {
        let token =
            Token { identifier: vec![1; 200], password: vec![2], kind: "K".into(), service: "s".into() };
        let all =
            Credentials { tokens: vec![(b"a".into(), token.clone())], secrets: vec![(b"b".into(), vec![3])] };
        let file = TokenFile {
            tokens: vec![TokenFileEntry { alias: b"a".into(), token: Some(token), secret: None }],
            secrets: vec![TokenFileEntry { alias: b"b".into(), token: None, secret: Some(vec![3]) }],
        };
        for bytes in [all.to_bytes(), [b"HDTS\x01", &file.encode_length_delimited_to_vec()[..]].concat()] {
            assert_eq!(Credentials::parse(&[&bytes[..], &[0; 9]].concat()).as_ref(), Ok(&all));
            assert!((1..bytes.len()).all(|cut| Credentials::parse(&bytes[..cut]).is_err()));
        }
    }
}
