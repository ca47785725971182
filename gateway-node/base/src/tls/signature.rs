//! Signatures outside a handshake, with a zone's own key and by the algorithms of TLS 1.3.

use std::path::Path;

use anyhow::Context;
use rustls::SignatureScheme;
use rustls::pki_types::CertificateDer;
use rustls::sign::Signer;
use webpki::EndEntityCert;

use super::PROVIDER;
use super::identity::{self, CURRENT, Fingerprint, Identity};

/// One for each kind of key, so a signature need not say which it is.
const SCHEMES: [SignatureScheme; 4] = [
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::ED25519,
    SignatureScheme::RSA_PSS_SHA256,
];

pub struct SigningKey {
    signer: Box<dyn Signer>,
    pub fingerprint: Fingerprint,
}

impl SigningKey {
    /// The key of the zone in `dir`.
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let Identity { key, .. } = Identity::read(dir, CURRENT)?;
        Ok(Self {
            signer: (key.key.choose_scheme(&SCHEMES)).context("zone.key cannot sign evidence")?,
            fingerprint: Fingerprint::of(&key.cert[0])?,
        })
    }

    pub fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        self.signer.sign(message).ok()
    }
}

#[derive(Clone)]
pub struct PublicKey {
    certificate: CertificateDer<'static>,
    pub fingerprint: Fingerprint,
}

impl PublicKey {
    /// That of the first certificate in a file.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::of(identity::read_certificates(path)?.swap_remove(0))
            .with_context(|| format!("{} is not an X.509 version 3 certificate", path.display()))
    }

    pub fn of(certificate: CertificateDer<'static>) -> anyhow::Result<Self> {
        Ok(Self {
            fingerprint: Fingerprint::of(&certificate)?,
            certificate,
        })
    }

    /// The zone that its certificate was made for, if BSFG made it.
    pub fn made_for(&self) -> Option<String> {
        identity::made_for(&self.certificate)
    }

    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let Ok(certificate) = EndEntityCert::try_from(&self.certificate) else {
            return false;
        };
        let known = PROVIDER.signature_verification_algorithms.mapping.iter();
        // The first algorithm of a scheme is the one that TLS 1.3 means by it.
        let ours = known.filter(|(scheme, _)| SCHEMES.contains(scheme));
        (ours.filter_map(|(_, algorithms)| algorithms.first()))
            .any(|&algorithm| (certificate.verify_signature(algorithm, message, signature)).is_ok())
    }
}
