//! Making a new cluster's certificates, keys and first token.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use ryarn_proto::channel::{RESOURCEMANAGER_NAME, node_name};
use ryarn_proto::config::ClientConfig;
use ryarn_proto::token::{Key, Purpose, RESOURCEMANAGER};

use crate::layout::{self, CLIENT_FILE, KEYS_FOLDER, Readers};

const OWNER_TOKEN_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The secrets of a cluster that is being made in `folder`. Relative paths in a configuration start there.
pub struct Keys<'a> {
    folder: &'a Path,
    authority: CertifiedIssuer<'static, KeyPair>,
    root: Key,
}

/// rcgen's default, P-384, makes each handshake several milliseconds longer.
fn new_key_pair() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

impl<'a> Keys<'a> {
    /// Makes the certificate authority and the root key, and writes the ResourceManager's files.
    pub fn create(folder: &'a Path, config: &ryarn_resourcemanager::Config) -> anyhow::Result<Self> {
        let keys_folder = folder.join(KEYS_FOLDER);
        (DirBuilder::new().mode(0o700).create(&keys_folder))
            .with_context(|| format!("cannot create {}", keys_folder.display()))?;
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "ryarn cluster authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, new_key_pair()?)?;

        let keys = Self { folder, authority, root: Key::generate()? };
        keys.write(&config.ca_certificate, &keys.authority.pem(), Readers::Anyone)?;
        // No daemon reads it, but without it no node could ever be added.
        keys.write(
            &config.ca_certificate.with_extension("key"),
            &keys.authority.key().serialize_pem(),
            Readers::Owner,
        )?;
        keys.write(&config.root_key, &keys.root.to_text(), Readers::Owner)?;
        keys.certify(RESOURCEMANAGER_NAME, &config.host, &config.certificate, &config.private_key)?;
        Ok(keys)
    }

    /// Writes the files that a node's configuration names.
    pub fn add_node(&self, config: &ryarn_nodemanager::Config) -> anyhow::Result<()> {
        self.write(&config.node_key, &self.root.for_node(&config.name).to_text(), Readers::Owner)?;
        self.certify(&node_name(&config.name), &config.host, &config.certificate, &config.private_key)
    }

    /// Writes the `client.toml` with which `user` reaches the ResourceManager at `address`.
    pub fn add_client(&self, user: &str, address: &str) -> anyhow::Result<()> {
        let config = ClientConfig {
            resourcemanager: address.into(),
            token: self.root.sign(Purpose::User(user.into()), RESOURCEMANAGER, OWNER_TOKEN_LIFETIME),
            ca_certificate: self.authority.pem(),
        };
        self.write(Path::new(CLIENT_FILE), &config.to_toml(), Readers::Owner)
    }

    /// ryarn checks the `role`; the `host` is there for other tools.
    fn certify(&self, role: &str, host: &str, certificate: &Path, private_key: &Path) -> anyhow::Result<()> {
        let mut subject = CertificateParams::new([role.to_owned(), host.to_owned()])?;
        subject.distinguished_name.push(DnType::CommonName, role);
        subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        subject.use_authority_key_identifier_extension = true;
        let key = new_key_pair()?;
        self.write(certificate, &subject.signed_by(&key, &self.authority)?.pem(), Readers::Anyone)?;
        self.write(private_key, &key.serialize_pem(), Readers::Owner)
    }

    fn write(&self, path: &Path, text: &str, readers: Readers) -> anyhow::Result<()> {
        layout::create(&self.folder.join(path), text, readers)
    }
}
