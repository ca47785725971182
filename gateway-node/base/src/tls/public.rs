//! TLS to other people's servers, such as brokers and databases.
//!
//! Plants have certificates that OpenSSL takes and the web's rules do not: of version 1, with only a
//! common name, or self-signed. They are taken here too, with their signature, dates and name checked.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::{ID_CE_NAME_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use super::ALL_SUITES;
use super::identity::{read_certificates, read_key};

/// Trusts the certificates in the file `ca`, and no others. `login` is a client's certificate and its key.
pub fn client(ca: Option<&Path>, login: Option<(&Path, &Path)>) -> Result<ClientConfig> {
    trusting(
        ca.map(read_certificates).transpose()?.unwrap_or_default(),
        login,
    )
}

pub fn trusting(
    trusted: Vec<CertificateDer<'static>>,
    login: Option<(&Path, &Path)>,
) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    ensure!(
        trusted.is_empty() || !roots.is_empty(),
        "none of the trusted certificates can be read"
    );
    let config = ClientConfig::builder_with_provider(ALL_SUITES.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, trusted }));
    let Some((cert, key)) = login else {
        return Ok(config.with_no_client_auth());
    };
    let key = ALL_SUITES.key_provider.load_private_key(read_key(key)?)?;
    let login = SingleCertAndKey::from(CertifiedKey::new(read_certificates(cert)?, key));
    Ok(config.with_client_cert_resolver(Arc::new(login)))
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
}

fn algorithms() -> &'static WebPkiSupportedAlgorithms {
    &ALL_SUITES.signature_verification_algorithms
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn has_extension(certificate: &Certificate, id: ObjectIdentifier) -> bool {
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    extensions.any(|extension| extension.extn_id == id)
}

fn key_of(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = parse(der)?.tbs_certificate.subject_public_key_info.to_der();
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn has_signed(
    signer: &CertificateDer<'_>,
    ways: &[&dyn SignatureVerificationAlgorithm],
    (message, signature): (&[u8], &[u8]),
) -> bool {
    key_of(signer).is_ok_and(|key| {
        let verify = |key: webpki::RawPublicKeyEntity<'_>| {
            (ways.iter()).any(|way| key.verify_signature(*way, message, signature).is_ok())
        };
        webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(verify)
    })
}

impl Verifier {
    /// Takes one that is itself trusted, or is of version 1 and signed by one that is.
    fn check_plain(&self, der: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
        let Certificate {
            tbs_certificate: fields,
            signature,
            ..
        } = parse(der)?;
        let signed = fields.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let vouches = |ca: &CertificateDer<'_>| {
            ca == der
                || (fields.version == Version::V1
                    && has_signed(ca, algorithms().all, (&signed, signature.raw_bytes())))
        };
        let [from, until] = [fields.validity.not_before, fields.validity.not_after]
            .map(|it| it.to_unix_duration().as_secs());
        match now.as_secs() {
            _ if !self.trusted.iter().any(vouches) => Err(CertificateError::UnknownIssuer),
            now if now < from => Err(CertificateError::NotValidYet),
            now if now > until => Err(CertificateError::Expired),
            _ => Ok(()),
        }
    }

    /// A common name counts only where there is no other, and no CA is limited to some names.
    fn has_common_name(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &str,
    ) -> bool {
        let is_unlimited =
            |ca| parse(ca).is_ok_and(|it| !has_extension(&it, ID_CE_NAME_CONSTRAINTS));
        parse(der).is_ok_and(|certificate| {
            let subject = &certificate.tbs_certificate.subject;
            let mut parts = subject.0.iter().flat_map(|part| part.0.iter());
            !has_extension(&certificate, ID_CE_SUBJECT_ALT_NAME)
                && parts.any(|it| {
                    it.oid == COMMON_NAME && it.value.value().eq_ignore_ascii_case(name.as_bytes())
                })
        }) && chain.iter().chain(&self.trusted).all(is_unlimited)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(der).ok();
        let by_the_rules = parsed.as_ref().map(|it| {
            verify_server_cert_signed_by_trust_anchor(it, &self.roots, chain, now, algorithms().all)
        });
        match by_the_rules {
            Some(Ok(())) => {}
            None | Some(Err(Error::InvalidCertificate(CertificateError::Other(_)))) => {
                self.check_plain(der, now)?
            }
            Some(Err(error)) => self.check_plain(der, now).map_err(|_| error)?,
        }
        let unnamed = Err(CertificateError::NotValidForName.into());
        match parsed.map_or(unnamed, |it| verify_server_name(&it, name)) {
            Err(error) if !self.has_common_name(der, chain, &name.to_str()) => Err(error),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(der).is_ok() {
            return verify_tls12_signature(message, der, signed, algorithms());
        }
        let ways = (algorithms().mapping.iter()).find(|(scheme, _)| *scheme == signed.scheme);
        match ways.is_some_and(|(_, ways)| has_signed(der, ways, (message, signed.signature()))) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match ParsedCertificate::try_from(der) {
            Ok(_) => verify_tls13_signature(message, der, signed, algorithms()),
            Err(_) => {
                verify_tls13_signature_with_raw_key(message, &key_of(der)?, signed, algorithms())
            }
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
