//! Mutual TLS 1.3 for one handshake, with our own rule for whom to trust.

use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};

use super::PROVIDER;
use super::identity::Identity;
use super::trust::{Presented, Role, TrustError};
use crate::close::CloseReason;

type Rule = dyn Fn(&Presented) -> Result<(), TrustError> + Send + Sync;

/// One handshake's check of the other end. It keeps its verdict, which TLS would reduce to an alert.
pub struct Handshake {
    identity: Identity,
    rule: Box<Rule>,
    verdict: OnceLock<Result<Presented, TrustError>>,
}

impl Handshake {
    pub fn new(
        identity: &Identity,
        rule: impl Fn(&Presented) -> Result<(), TrustError> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            identity: identity.clone(),
            rule: Box::new(rule),
            verdict: OnceLock::new(),
        })
    }

    pub fn client(self: &Arc<Self>, protocols: &[&[u8]]) -> ClientConfig {
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider has TLS 1.3 suites")
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity.key.clone())));
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        config.resumption = Resumption::disabled();
        config
    }

    pub fn server(self: &Arc<Self>, protocols: &[&[u8]]) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider has TLS 1.3 suites")
            .with_client_cert_verifier(self.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity.key.clone())));
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        // A resumed session would skip the certificate check.
        config.send_tls13_tickets = 0;
        // Each connection has a configuration of its own, and would keep an empty cache.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config
    }

    /// Pairs the handshake's outcome with who was at the other end, or with our reason for refusing.
    pub fn conclude<T>(
        &self,
        outcome: Result<T, impl Into<CloseReason>>,
    ) -> Result<(T, Presented), CloseReason> {
        match (self.verdict.get(), outcome) {
            (Some(Err(error)), _) => Err(CloseReason::refused(error)),
            (_, Err(error)) => Err(error.into()),
            (Some(Ok(presented)), Ok(stream)) => Ok((stream, presented.clone())),
            (None, Ok(_)) => Err(CloseReason::refused("no certificate was presented")),
        }
    }

    fn judge(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        role: Role,
    ) -> Result<(), Error> {
        let chain = [own]
            .into_iter()
            .chain(issuers)
            .map(|der| der.clone().into_owned())
            .collect();
        let presented = Presented { chain, role };
        let verdict = (self.rule)(&presented).map(|()| presented);
        let outcome = verdict.as_ref().map(drop).map_err(Error::from);
        (self.verdict.set(verdict))
            .map_err(|_| Error::General("a handshake was used twice".into()))?;
        outcome
    }
}

impl std::fmt::Debug for Handshake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handshake").finish_non_exhaustive()
    }
}

/// The part that both verifier traits share: proof that the other end holds its certificate's key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &PROVIDER.signature_verification_algorithms;
            rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER
                .signature_verification_algorithms
                .supported_schemes()
        }
    };
}

impl ServerCertVerifier for Handshake {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.judge(own, issuers, Role::Listener)?;
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Handshake {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.judge(own, issuers, Role::Dialler)?;
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
