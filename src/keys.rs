//! Making and writing a cluster's authority, keys and first token.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;
use ryarn_proto::certificates::Authority;
use ryarn_proto::config::ClientConfig;
use ryarn_proto::token::Key;

use crate::layout::{self, CLIENT_FILE, KEYS_FOLDER, Readers};

/// The secrets of a cluster that is being made in `folder`. Relative paths in a configuration start there.
pub struct Keys<'a> {
    folder: &'a Path,
    ca_certificate: String,
    root: Key,
}

/// Makes `folder`, and in it a private one for keys.
pub fn create_folder(folder: &Path) -> anyhow::Result<()> {
    let keys = folder.join(KEYS_FOLDER);
    (fs::create_dir_all(folder).and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&keys)))
        .with_context(|| format!("cannot create {}", keys.display()))
}

impl<'a> Keys<'a> {
    /// Makes the certificate authority and the root key, and writes the ResourceManager's files.
    pub fn create(folder: &'a Path, config: &ryarn_resourcemanager::Config) -> anyhow::Result<Self> {
        create_folder(folder)?;
        let (ca, root) = (Authority::generate()?.identity()?, Key::generate()?);
        layout::create(&folder.join(&config.ca_certificate), &ca.certificate, Readers::Anyone)?;
        layout::create(&folder.join(&config.ca_key), &ca.private_key, Readers::Owner)?;
        layout::create(&folder.join(&config.root_key), &root.to_text(), Readers::Owner)?;
        Ok(Self { folder, ca_certificate: ca.certificate, root })
    }

    pub fn add_node(&self, config: &ryarn_nodemanager::Config) -> anyhow::Result<()> {
        let key = self.root.for_node(&config.name).to_text();
        layout::create(&self.folder.join(&config.node_key), &key, Readers::Owner)
    }

    /// Writes the `client.toml` with which the `owner` reaches the ResourceManager at `address`.
    pub fn add_client(&self, owner: &str, address: &str) -> anyhow::Result<()> {
        let config = ClientConfig {
            resourcemanager: address.into(),
            token: self.root.sign_for_user(owner.into(), 0),
            ca_certificate: self.ca_certificate.clone(),
        };
        layout::create(&self.folder.join(CLIENT_FILE), &config.to_toml(), Readers::Owner)
    }
}
