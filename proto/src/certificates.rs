//! The cluster's certificate authority, and the certificates that servers show.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm, date_time_ymd,
};

/// A name on every daemon's certificate, because Prometheus expects one name of all the targets of a job.
const METRICS_NAME: &str = "metrics.ryarn";

/// Why a key or a certificate could not be made or read.
pub type Error = rcgen::Error;

/// A certificate and its key, in PEM.
pub struct ServerIdentity {
    /// What callers are shown.
    pub certificate: String,
    /// What proves that it is ours.
    pub private_key: String,
}

/// A private key, which stays with the process that made it.
pub struct ServerKey(KeyPair);

impl ServerKey {
    /// Makes one. rcgen's default curve, P-384, makes each handshake several milliseconds longer.
    pub fn generate() -> Result<Self, Error> {
        KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map(Self)
    }

    /// For a server's settings.
    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// The half that is certified.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key_raw().into())
    }
}

/// An uncompressed point of P-256.
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Reads what [`PublicKey::as_bytes`] gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        (bytes.len() == 65 && bytes[0] == 4).then_some(Self(bytes))
    }

    /// The form in which it is sent.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A certificate that makes a client trust the authority with this key. Nobody checks who signed a
    /// certificate that is trusted in itself, so any key may.
    pub fn as_authority(&self) -> Result<String, Error> {
        let signer = Issuer::new(Authority::description(), ServerKey::generate()?.0);
        Ok(Authority::description().signed_by(self, &signer)?.pem())
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

/// A certificate for `name` that is its own authority, for a server that can hand it to its callers.
pub fn self_signed(name: &str) -> Result<ServerIdentity, Error> {
    let ServerKey(key) = ServerKey::generate()?;
    let certificate = CertificateParams::new([name.to_owned()])?.self_signed(&key)?.pem();
    Ok(ServerIdentity { certificate, private_key: key.serialize_pem() })
}

/// Signs the daemons' certificates.
pub struct Authority(ServerKey);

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
        ServerKey::generate().map(Self)
    }

    /// Reads the `private_key` of [`Authority::identity`].
    pub fn from_pem(private_key: &str) -> Result<Self, Error> {
        KeyPair::from_pem(private_key).map(|key| Self(ServerKey(key)))
    }

    /// The certificate that everyone is to trust, and its key. It does not expire.
    pub fn identity(&self) -> Result<ServerIdentity, Error> {
        let certificate = Self::description().self_signed(&self.0.0)?.pem();
        Ok(ServerIdentity { certificate, private_key: self.0.0.serialize_pem() })
    }

    /// All that it takes to recognize this authority's certificates.
    pub fn public_key(&self) -> PublicKey {
        self.0.public()
    }

    /// A certificate in PEM. ryarn checks the `role`; a `host` is there for other tools. It is good from long
    /// ago, so that a peer whose clock is behind accepts it.
    pub fn certify(
        &self,
        key: &PublicKey,
        role: &str,
        host: Option<&str>,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let names = [role, METRICS_NAME].into_iter().chain(host).map(String::from);
        let mut subject = CertificateParams::new(Vec::from_iter(names))?;
        subject.not_after =
            date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + lifetime;
        subject.distinguished_name.push(DnType::CommonName, role);
        subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        subject.use_authority_key_identifier_extension = true;
        Ok(subject.signed_by(key, &Issuer::new(Self::description(), &self.0.0))?.pem())
    }
}
