//! Whether a certificate chain stands for a given peer or client.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, TrustAnchor, UnixTime,
};
use webpki::{
    CertRevocationList, EndEntityCert, KeyUsage, OwnedCertRevocationList, RevocationCheckDepth,
    RevocationOptionsBuilder, UnknownStatusPolicy,
};

use super::PROVIDER;
use super::identity::{self, Fingerprint};

/// The certificates that the other end presented, its own first, and the part it played.
#[derive(Clone)]
pub struct Presented {
    pub chain: Vec<CertificateDer<'static>>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Dialler,
    Listener,
}

/// The ways in which one party is known. Any one of them is enough.
#[derive(Clone, Default)]
pub struct Trust {
    pub pins: Vec<Fingerprint>,
    pub name: Option<(ServerName<'static>, Arc<Authority>)>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum TrustError {
    #[error("the certificate is malformed")]
    Malformed,
    #[error("the key {0} is not trusted here")]
    Unknown(Fingerprint),
    #[error("the certificate for {0} has expired, by this machine's clock")]
    Expired(String),
    #[error("the certificate for {0} is not valid yet, by this machine's clock")]
    Early(String),
    #[error("the certificate for {0} is revoked")]
    Revoked(String),
    #[error("the revocation list is not from the CA that issued the certificate for {0}")]
    Unlisted(String),
    #[error("the site CA does not vouch for the certificate for {0} ({1})")]
    Invalid(String, webpki::Error),
}

impl From<&TrustError> for rustls::Error {
    /// Picks the TLS alert, which is all that the other end learns.
    fn from(error: &TrustError) -> Self {
        Self::InvalidCertificate(match error {
            TrustError::Malformed => CertificateError::BadEncoding,
            TrustError::Unknown(_) => CertificateError::ApplicationVerificationFailure,
            TrustError::Expired(_) | TrustError::Early(_) => CertificateError::Expired,
            TrustError::Revoked(_) => CertificateError::Revoked,
            TrustError::Unlisted(_) | TrustError::Invalid(..) => CertificateError::UnknownIssuer,
        })
    }
}

impl Trust {
    pub fn check(&self, presented: &Presented) -> Result<(), TrustError> {
        let (own, issuers) = presented.chain.split_first().ok_or(TrustError::Malformed)?;
        let key = Fingerprint::of(own).map_err(|_| TrustError::Malformed)?;
        if self.pins.contains(&key) {
            return Ok(());
        }
        let own = EndEntityCert::try_from(own).map_err(|_| TrustError::Malformed)?;
        let Some((name, authority)) = (self.name.as_ref())
            .filter(|(name, _)| own.verify_is_valid_for_subject_name(name).is_ok())
        else {
            return Err(TrustError::Unknown(key));
        };
        authority
            .verify(&own, issuers, presented.role)
            .map_err(|error| {
                let name = name.to_str().into_owned();
                match error {
                    webpki::Error::CertExpired { .. } => TrustError::Expired(name),
                    webpki::Error::CertNotValidYet { .. } => TrustError::Early(name),
                    webpki::Error::CertRevoked => TrustError::Revoked(name),
                    webpki::Error::UnknownRevocationStatus => TrustError::Unlisted(name),
                    other => TrustError::Invalid(name, other),
                }
            })
    }
}

/// The first of `parties` that the chain stands for, or else the most telling reason why not.
pub fn identify<'a, T>(
    parties: impl IntoIterator<Item = (T, &'a Trust)>,
    presented: &Presented,
) -> Result<T, TrustError> {
    let mut telling = None;
    for (party, trust) in parties {
        match trust.check(presented) {
            Ok(()) => return Ok(party),
            Err(TrustError::Unknown(_)) => {}
            Err(other) => telling = Some(other),
        }
    }
    Err(
        telling.unwrap_or_else(|| match presented.chain.first().map(Fingerprint::of) {
            Some(Ok(key)) => TrustError::Unknown(key),
            _ => TrustError::Malformed,
        }),
    )
}

/// The site's CA certificates and revocation lists.
pub struct Authority {
    anchors: Vec<TrustAnchor<'static>>,
    revocations: Vec<CertRevocationList<'static>>,
}

impl Authority {
    pub fn read(bundle: &Path, revocations: Option<&Path>) -> anyhow::Result<Self> {
        let anchors = identity::read_certificates(bundle)?
            .iter()
            .map(|der| Ok(webpki::anchor_from_trusted_cert(der)?.to_owned()))
            .collect::<Result<_, webpki::Error>>()
            .with_context(|| format!("{} holds a malformed certificate", bundle.display()))?;
        let revocations = revocations
            .map(read_revocations)
            .transpose()?
            .unwrap_or_default();
        Ok(Self {
            anchors,
            revocations,
        })
    }

    fn verify(
        &self,
        own: &EndEntityCert<'_>,
        issuers: &[CertificateDer<'_>],
        role: Role,
    ) -> Result<(), webpki::Error> {
        let usage = match role {
            Role::Dialler => KeyUsage::client_auth(),
            Role::Listener => KeyUsage::server_auth(),
        };
        let lists: Vec<_> = self.revocations.iter().collect();
        // The issuer's list must be among them, so that a wrong file cannot switch revocation off.
        // Lists for the CAs above it count where they are given.
        for (depth, unknown) in [
            (RevocationCheckDepth::EndEntity, UnknownStatusPolicy::Deny),
            (RevocationCheckDepth::Chain, UnknownStatusPolicy::Allow),
        ] {
            let revocation = RevocationOptionsBuilder::new(&lists).ok().map(|options| {
                options
                    .with_depth(depth)
                    .with_status_policy(unknown)
                    .build()
            });
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            own.verify_for_usage(
                algorithms,
                &self.anchors,
                issuers,
                UnixTime::now(),
                usage,
                revocation,
                None,
            )?;
        }
        Ok(())
    }
}

fn read_revocations(path: &Path) -> anyhow::Result<Vec<CertRevocationList<'static>>> {
    identity::read_pem::<CertificateRevocationListDer>(path, "X509 CRL")?
        .iter()
        .map(|der| OwnedCertRevocationList::from_der(der).map(Into::into))
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is not a version 2 revocation list", path.display()))
}
