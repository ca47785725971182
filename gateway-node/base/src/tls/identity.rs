//! A key and the certificate that carries it: making, reading and naming them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

use super::PROVIDER;
use crate::os::files::write_new;

/// The host name in every certificate made here, for stock TLS clients that insist on one.
pub const HOST_NAME: &str = "bsfg.internal";

pub fn host_name() -> ServerName<'static> {
    ServerName::try_from(HOST_NAME).expect("a valid host name")
}

/// The names of a certificate and its key in a zone's folder.
#[derive(Clone, Copy)]
pub struct Files {
    pub certificate: &'static str,
    pub key: &'static str,
}

pub const CURRENT: Files = Files {
    certificate: "zone.crt",
    key: "zone.key",
};
/// Present only while a key is being rotated.
pub const NEXT: Files = Files {
    certificate: "zone.next.crt",
    key: "zone.next.key",
};

impl Files {
    pub fn generate(self, dir: &Path, zone: &str) -> anyhow::Result<()> {
        let (certificate, key) = self_signed(zone)?;
        write_new(&dir.join(self.key), &key, 0o600)?;
        write_new(&dir.join(self.certificate), &certificate, 0o644)
    }
}

/// Writes a new `zone.crt` and `zone.key` into `dir`. An existing key is never overwritten.
pub fn generate(dir: &Path, zone: &str) -> anyhow::Result<()> {
    CURRENT.generate(dir, zone)
}

/// The zone's certificate, then its next one if there is one.
pub fn certificates(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let next = Some(dir.join(NEXT.certificate)).filter(|path| path.exists());
    [dir.join(CURRENT.certificate)].into_iter().chain(next)
}

/// A new client's certificate, and its credentials: its key and certificate, then the zone's.
pub fn issue_credentials(dir: &Path, client: &str) -> anyhow::Result<(String, String)> {
    let (certificate, key) = self_signed(client)?;
    let mut credentials = key + &certificate;
    for path in certificates(dir) {
        // Encoded anew, so that nothing else in that file is handed out.
        credentials += &to_pem(&read_certificates(&path)?[0]);
    }
    Ok((certificate, credentials))
}

pub fn to_pem(certificate: &CertificateDer<'_>) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.to_vec()), config)
}

/// A new certificate and its key, as PEM. It is trusted by pinning, so it does not expire.
fn self_signed(name: &str) -> anyhow::Result<(String, String)> {
    // Evidence signs each commit, and this curve does so many times faster than the library's default.
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::new([HOST_NAME.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

/// The zone or client that a certificate was made for, if BSFG made it. Any other names a host.
pub fn made_for(certificate: &CertificateDer<'_>) -> Option<String> {
    let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
    parsed.verify_is_valid_for_subject_name(&host_name()).ok()?;
    let fields = x509_cert::Certificate::from_der(certificate).ok()?;
    let (subject, issuer) = (
        fields.tbs_certificate.subject,
        fields.tbs_certificate.issuer,
    );
    let mut attributes = subject.0.iter().flat_map(|part| part.0.iter());
    let name = attributes.find(|attribute| attribute.oid == COMMON_NAME)?;
    let name = String::from_utf8_lossy(name.value.value());
    (subject == issuer).then(|| name.into_owned())
}

/// The SHA-256 of a certificate's public key, which is all that pinning looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of(certificate: &CertificateDer<'_>) -> Result<Self, webpki::Error> {
        let key = webpki::EndEntityCert::try_from(certificate)?.subject_public_key_info();
        Ok(Self(Sha256::digest(key).into()))
    }

    /// The key of the first certificate in a file. Any others are its issuers, and are not pinned.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::of(&read_certificates(path)?[0])
            .with_context(|| format!("{} is not an X.509 version 3 certificate", path.display()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

/// What this end presents in a handshake.
#[derive(Clone)]
pub struct Identity {
    pub key: Arc<CertifiedKey>,
    /// Known only to holders of the key, and the same after a restart.
    pub secret: [u8; 32],
}

impl Identity {
    pub fn read(dir: &Path, files: Files) -> anyhow::Result<Self> {
        let (certificate, key) = (&dir.join(files.certificate), &dir.join(files.key));
        Self::new(read_certificates(certificate)?, read_key(key)?).with_context(|| {
            format!(
                "cannot use {} with {}",
                certificate.display(),
                key.display()
            )
        })
    }

    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> anyhow::Result<Self> {
        let secret = Sha256::digest(key.secret_der()).into();
        match CertifiedKey::from_der(chain, key, &PROVIDER) {
            Ok(key) => Ok(Self {
                key: Arc::new(key),
                secret,
            }),
            Err(rustls::Error::InconsistentKeys(_)) => bail!("the certificate is for another key"),
            Err(error) => Err(error.into()),
        }
    }
}

/// Every certificate in a PEM file: at least one.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    read_pem(path, "CERTIFICATE")
}

pub fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    Ok(read_pem(path, "PRIVATE KEY")?.swap_remove(0))
}

/// Every section of one kind in a PEM file: at least one.
pub fn read_pem<T: PemObject>(path: &Path, label: &str) -> anyhow::Result<Vec<T>> {
    let name = path.display();
    let text = crate::text::decoded(
        std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?,
    );
    let sections: Vec<T> = T::pem_reader_iter(text)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{name} is not valid PEM"))?;
    ensure!(
        !sections.is_empty(),
        "{name} has no \"-----BEGIN {label}-----\" section; it must be unencrypted PEM, not DER or PKCS #12"
    );
    Ok(sections)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn new_key_is_private_and_never_overwritten() {
        let dir = tempfile::tempdir().unwrap();
        let key = dir.path().join("zone.key");
        generate(dir.path(), "Werk Süd/Linie 1").unwrap();
        assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let before = Identity::read(dir.path(), CURRENT).unwrap().secret;
        generate(dir.path(), "Other").unwrap_err();
        assert_eq!(Identity::read(dir.path(), CURRENT).unwrap().secret, before);
    }

    #[test]
    fn certificate_saved_on_windows_has_the_same_key() {
        let dir = tempfile::tempdir().unwrap();
        let (clean, saved) = (dir.path().join("clean"), dir.path().join("saved"));
        let (pem, _) = self_signed("PlantA").unwrap();
        std::fs::write(&clean, &pem).unwrap();
        std::fs::write(&saved, format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"))).unwrap();
        assert_eq!(
            Fingerprint::read(&saved).unwrap(),
            Fingerprint::read(&clean).unwrap()
        );
    }

    #[test]
    fn only_a_certificate_made_here_names_a_zone() {
        let (pem, _) = self_signed("Werk Süd/Linie 1").unwrap();
        let ours = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        assert_eq!(made_for(&ours).unwrap(), "Werk Süd/Linie 1");
        let other = rcgen::generate_simple_self_signed(["plant.example".to_owned()]).unwrap();
        assert_eq!(made_for(other.cert.der()), None);
    }

    #[test]
    fn certificate_for_another_key_is_named_as_such() {
        let (a, b) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        generate(a.path(), "A").unwrap();
        generate(b.path(), "B").unwrap();
        std::fs::copy(b.path().join("zone.key"), a.path().join("zone.key")).unwrap();
        let mixed = Identity::read(a.path(), CURRENT);
        assert!(format!("{:#}", mixed.err().unwrap()).contains("for another key"));
    }
}
