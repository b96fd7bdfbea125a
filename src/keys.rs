//! Making and writing a cluster's certificates, keys and first token.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;
use ryarn_proto::certificates::Authority;
use ryarn_proto::channel::RESOURCEMANAGER_NAME;
use ryarn_proto::config::ClientConfig;
use ryarn_proto::token::Key;
use ryarn_proto::{NodeCredential, ServerIdentity};

use crate::layout::{self, CLIENT_FILE, KEYS_FOLDER, Readers};

/// The secrets of a cluster that is being made in `folder`. Relative paths in a configuration start there.
pub struct Keys<'a> {
    folder: &'a Path,
    authority: Authority,
    ca_certificate: String,
    root: Key,
}

/// Makes `folder`, and in it a private one for keys.
pub fn create_folder(folder: &Path) -> anyhow::Result<()> {
    let keys = folder.join(KEYS_FOLDER);
    (fs::create_dir_all(folder).and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&keys)))
        .with_context(|| format!("cannot create {}", keys.display()))
}

fn write_identity(
    folder: &Path,
    identity: &ServerIdentity,
    certificate: &Path,
    key: &Path,
) -> anyhow::Result<()> {
    layout::create(&folder.join(certificate), &identity.certificate, Readers::Anyone)?;
    layout::create(&folder.join(key), &identity.private_key, Readers::Owner)
}

/// Writes the secrets that a node's configuration names.
pub fn write_node(
    folder: &Path,
    config: &ryarn_nodemanager::Config,
    credential: NodeCredential,
) -> anyhow::Result<()> {
    layout::create(&folder.join(&config.node_key), &credential.node_key, Readers::Owner)?;
    write_identity(folder, &credential.identity.unwrap_or_default(), &config.certificate, &config.private_key)
}

impl<'a> Keys<'a> {
    /// Makes the certificate authority and the root key, and writes the ResourceManager's files.
    pub fn create(folder: &'a Path, config: &ryarn_resourcemanager::Config) -> anyhow::Result<Self> {
        create_folder(folder)?;
        let (authority, root) = (Authority::generate()?, Key::generate()?);
        let (ca, own) = (authority.identity()?, authority.certify(RESOURCEMANAGER_NAME, &config.host)?);
        write_identity(folder, &ca, &config.ca_certificate, &config.ca_key)?;
        write_identity(folder, &own, &config.certificate, &config.private_key)?;
        layout::create(&folder.join(&config.root_key), &root.to_text(), Readers::Owner)?;
        Ok(Self { folder, authority, ca_certificate: ca.certificate, root })
    }

    pub fn add_node(&self, config: &ryarn_nodemanager::Config) -> anyhow::Result<()> {
        write_node(
            self.folder,
            config,
            self.authority.node_credential(&self.root, &config.name, &config.host)?,
        )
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
