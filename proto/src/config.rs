//! The `client.toml` format, and reading any of ryarn's TOML files.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// All that a client or a master needs to reach its cluster. It holds a secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientConfig {
    /// The ResourceManager's `host:port`.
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

/// Reads a TOML file. An error names the file, the line and, for an unknown key, the valid ones.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    let error = |cause| ConfigError { path: path.into(), cause };
    let text = std::fs::read_to_string(path).map_err(|cause| error(cause.to_string()))?;
    // The parser's own rendering quotes the line, which may hold a token.
    toml::from_str(&text).map_err(|cause| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        error(format!("line {}: {}", before.matches('\n').count() + 1, cause.message()))
    })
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
        assert!(error.contains("line 2") && error.contains("tokn") && !error.contains("hush"), "{error}");
    }
}
