//! Certificates and keys in files, which are read at each connection.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bsfg_base::os::files::write_durably;
use bsfg_base::os::{access, open};
use bsfg_base::unix_ms;
use opcua_crypto::{PrivateKey, X509};
use rcgen::{
    CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SanType,
    date_time_ymd,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Decode, Reader, SliceReader};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

const KEY_BITS: u32 = 2048;
const CERT_LIFETIME: Duration = Duration::from_hours(20 * 365 * 24);

pub struct Identity {
    pub cert: X509,
    pub key: PrivateKey,
}

/// Of a chain in DER.
pub fn first_cert(der: &[u8]) -> Option<X509> {
    let first = SliceReader::new(der).ok()?.tlv_bytes().ok()?;
    X509::from_der(first)
        .ok()
        .filter(|it| it.public_key().is_ok())
}

/// In PEM or in DER, whatever it is called.
pub fn read_cert(path: &Path) -> Result<X509> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let der = CertificateDer::from_pem_slice(&bytes).map_or(bytes, |it| it.to_vec());
    first_cert(&der)
        .with_context(|| format!("{} is no certificate with an RSA key", path.display()))
}

impl Identity {
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let (cert, name) = (read_cert(cert_file)?, key_file.display());
        let key = PrivateKey::from_pem(bsfg_base::text::read(key_file)?.as_bytes())
            .map_err(|_| anyhow!("{name} is no RSA key in PEM without a passphrase"))?;
        let certified = Certificate::from_der(&cert.to_der()?)?.tbs_certificate;
        if key.public_key_to_info().ok() != Some(certified.subject_public_key_info) {
            bail!("{name} is not the key of {}", cert_file.display());
        }
        Ok(Self { cert, key })
    }

    /// A server wants the client to call itself as its certificate does.
    pub fn application_uri(&self) -> Option<String> {
        let cert = Certificate::from_der(&self.cert.to_der().ok()?).ok()?;
        let (_, SubjectAltName(names)) = cert.tbs_certificate.get().ok()??;
        names.into_iter().find_map(|name| match name {
            GeneralName::UniformResourceIdentifier(uri) => Some(uri.to_string()),
            _ => None,
        })
    }
}

/// The input's certificate and key, which are made the first time. The zone's key is never used here.
pub fn own_files(stem: &str) -> Result<(PathBuf, PathBuf)> {
    let [cert_file, key_file] = ["der", "key"].map(|end| PathBuf::from(format!("{stem}.{end}")));
    // A check may run beside the gateway's own process.
    let folder = open::lock_of(Path::new("."))?;
    _ = folder.lock();
    if !cert_file.exists() {
        let key = PrivateKey::new(KEY_BITS).map_err(|why| anyhow!("{why}"))?;
        let key = key.to_der().map_err(|why| anyhow!("{why}"))?;
        let key = key.to_pem("PRIVATE KEY", LineEnding::LF)?;
        let cert = own_cert(stem)?.self_signed(&KeyPair::from_pem(&key)?)?;
        write_own(&key_file, key.as_bytes(), 0o600)?;
        write_own(&cert_file, cert.der(), 0o644)?;
    }
    Ok((cert_file, key_file))
}

fn own_cert(stem: &str) -> Result<CertificateParams> {
    use KeyUsagePurpose::{
        ContentCommitment, DataEncipherment, DigitalSignature, KeyCertSign, KeyEncipherment,
    };
    let host = opcua_crypto::hostname().unwrap_or("localhost".into());
    let mut cert = CertificateParams::default();
    cert.distinguished_name
        .push(DnType::CommonName, format!("BSFG {stem:.59}"));
    cert.distinguished_name
        .push(DnType::OrganizationName, "BSFG");
    cert.subject_alt_names = vec![
        SanType::URI(format!("urn:{host}:bsfg:{stem}").try_into()?),
        SanType::DnsName(host.try_into()?),
    ];
    // A PLC's clock may never have been set.
    cert.not_before = date_time_ymd(1990, 1, 1);
    cert.not_after = date_time_ymd(1970, 1, 1) + Duration::from_millis(unix_ms()) + CERT_LIFETIME;
    cert.is_ca = IsCa::ExplicitNoCa;
    cert.use_authority_key_identifier_extension = true;
    cert.key_usages = vec![
        DigitalSignature,
        ContentCommitment,
        KeyEncipherment,
        DataEncipherment,
        KeyCertSign,
    ];
    cert.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(cert)
}

/// What root makes in a check must stay readable for the gateway's own user.
pub fn write_own(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let written = write_durably(path, bytes, mode)
        .and_then(|()| access::give_to_owner_of(Path::new("."), path));
    written.with_context(|| format!("cannot write {}", path.display()))
}
