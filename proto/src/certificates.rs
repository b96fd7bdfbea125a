//! The cluster's certificate authority, and the certificates that servers show.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::channel::node_name;
use crate::token::Key;
use crate::{NodeCredential, ServerIdentity};

/// Why a key or a certificate could not be made or read.
pub type Error = rcgen::Error;

/// rcgen's default, P-384, makes each handshake several milliseconds longer.
fn new_key_pair() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A certificate for `name` that is its own authority, for a server that can hand it to its callers.
pub fn self_signed(name: &str) -> Result<ServerIdentity, Error> {
    let key = new_key_pair()?;
    let certificate = CertificateParams::new([name.to_owned()])?.self_signed(&key)?.pem();
    Ok(ServerIdentity { certificate, private_key: key.serialize_pem() })
}

/// Signs the daemons' certificates.
pub struct Authority(KeyPair);

impl Authority {
    fn description() -> CertificateParams {
        let mut description = CertificateParams::default();
        description.distinguished_name.push(DnType::CommonName, "ryarn cluster authority");
        description.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        description.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        description
    }

    /// Makes a new authority.
    pub fn generate() -> Result<Self, Error> {
        new_key_pair().map(Self)
    }

    /// Reads the `private_key` of [`Authority::identity`].
    pub fn from_pem(private_key: &str) -> Result<Self, Error> {
        KeyPair::from_pem(private_key).map(Self)
    }

    /// The certificate that everyone is to trust, and its key.
    pub fn identity(&self) -> Result<ServerIdentity, Error> {
        let certificate = Self::description().self_signed(&self.0)?.pem();
        Ok(ServerIdentity { certificate, private_key: self.0.serialize_pem() })
    }

    /// ryarn checks the `role`; the `host` is there for other tools.
    pub fn certify(&self, role: &str, host: &str) -> Result<ServerIdentity, Error> {
        let mut subject = CertificateParams::new([role.to_owned(), host.to_owned()])?;
        subject.distinguished_name.push(DnType::CommonName, role);
        subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        subject.use_authority_key_identifier_extension = true;
        let key = new_key_pair()?;
        let certificate = subject.signed_by(&key, &Issuer::new(Self::description(), &self.0))?.pem();
        Ok(ServerIdentity { certificate, private_key: key.serialize_pem() })
    }

    /// All the secrets of one node.
    pub fn node_credential(&self, root: &Key, name: &str, host: &str) -> Result<NodeCredential, Error> {
        let identity = Some(self.certify(&node_name(name), host)?);
        Ok(NodeCredential { identity, node_key: root.for_node(name).to_text() })
    }
}
