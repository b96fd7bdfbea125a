//! The `client.toml` format, and reading any file of settings.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// All that a client or a master needs to reach its cluster. It holds a secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientConfig {
    /// The ResourceManager's `host:port`, or those of several, joined by commas.
    pub resourcemanager: String,
    /// The holder's bearer token.
    pub token: String,
    /// The cluster's certificate authority, in PEM.
    pub ca_certificate: String,
}

impl ClientConfig {
    /// The text of a `client.toml`.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("three strings always serialize")
    }
}

/// A configuration file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    cause: String,
}

/// The whole of a file of settings. A data file or a device that is named by mistake is refused.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        let cause = format!("a file of settings may have {limit} MiB; name the right file, or shorten it");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

/// As [`read`], for a file that must be UTF-8.
pub fn read_text(path: &Path) -> io::Result<String> {
    String::from_utf8(read(path)?).map_err(|_| io::Error::new(ErrorKind::InvalidData, "save it as UTF-8"))
}

/// Reads a TOML file. An error names the file, the line and, for an unknown key, the nearest valid one.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    let error = |cause| ConfigError { path: path.into(), cause };
    parse(&read_text(path).map_err(|cause| error(cause.to_string()))?).map_err(error)
}

/// As [`load`], for a file's text.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    // The parser's own rendering quotes the line, which may hold a token.
    toml::from_str(text).map_err(|cause| {
        let (offset, message) = (cause.span().unwrap_or_default().start, cause.message());
        let line = line_at(text, offset);
        if let Some((key, valid)) =
            message.strip_prefix("unknown field `").and_then(|it| it.rsplit_once("`, expected"))
        {
            return format!("line {line}: {}", unknown_key(key, &quoted(valid).collect::<Vec<_>>()));
        }
        match message.strip_prefix("missing field ") {
            Some(key) if offset == 0 => format!("it lacks the key {key}"),
            Some(key) => format!("line {line}: this table lacks the key {key}"),
            None => format!("line {line}: {message}"),
        }
    })
}

/// The line, counted from 1, of a place in a text.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// The line of the file that sets the first key which a complaint names, as in "`memory` is under 1 MiB".
pub fn line_blamed(path: &Path, complaint: &str) -> Option<usize> {
    let text = read_text(path).ok()?;
    let settings = toml::de::DeTable::parse(&text).ok()?.into_inner();
    let key = quoted(complaint).find_map(|name| settings.keys().find(|key| key.get_ref() == name))?;
    Some(line_at(&text, key.span().start))
}

/// Reads the value of a `key` that holds a duration.
pub fn duration(key: &str, written: &str) -> Result<Duration, String> {
    humantime::parse_duration(written)
        .map_err(|_| format!("`{key}`: {written:?} is not a duration; write one like 90s, 10min or 7days"))
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn unknown_key(key: &str, valid: &[&str]) -> String {
    const CLOSE: f64 = 0.85;
    // No valid key is longer, and comparing takes time.
    let shown = String::from_iter(key.chars().take(64).flat_map(char::escape_debug));
    let likeness = |known: &str| strsim::jaro_winkler(&shown.to_lowercase(), known);
    let nearest =
        valid.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
    let all = if likeness(nearest) < CLOSE { format!(", of {}", valid.join(", ")) } else { String::new() };
    format!("unknown key `{shown}`; the nearest valid key is `{nearest}`{all}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_text(name: &str, text: &str) -> Result<ClientConfig, ConfigError> {
        let path = std::env::temp_dir().join(format!("ryarn-{}-{name}.toml", std::process::id()));
        std::fs::write(&path, text).unwrap();
        let loaded = load(&path);
        std::fs::remove_file(path).unwrap();
        loaded
    }

    #[test]
    fn a_file_saved_on_windows_loads() {
        let text = "\u{feff}resourcemanager = 'h:1'\r\n\r\ntoken = 't'\r\nca_certificate = 'c'";
        assert_eq!(load_text("windows", text).unwrap().resourcemanager, "h:1");
    }

    #[test]
    fn an_unknown_key_is_named_and_its_value_is_not() {
        let error =
            load_text("unknown", "resourcemanager = 'h:1'\ntokn = 'hush'\n").err().unwrap().to_string();
        assert!(
            error.ends_with("toml: line 2: unknown key `tokn`; the nearest valid key is `token`"),
            "{error}"
        );
    }

    #[test]
    fn a_key_like_none_gets_the_list_and_a_missing_one_no_line() {
        let error = |text| parse::<ClientConfig>(text).err().unwrap();
        assert!(error("\u{feff}\r\nzzz = 1").contains("line 2: unknown key `zzz`"));
        assert!(error("zzz = 1").contains("token, ca_certificate"));
        assert_eq!(error("resourcemanager = 'h:1'\nca_certificate = 'c'"), "it lacks the key `token`");
    }
}
