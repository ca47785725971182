//! Callers that break the rules: what they gain, and what they cost everybody else.

mod clients;
mod descriptors;
mod extremes;
mod peers;
mod strangers;

use std::net::Ipv4Addr;
use std::sync::Arc;

use bsfg_tests::harness::{PATIENCE, Zone, fact, lines, link, numbered};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::access::Gateway;

const MEMORY_BYTES_MAX: u64 = 128 << 20;

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .expect("timed out")
}

/// A running DMZ, an honest peer that is stopped, and a peer whose key the test will use.
fn site() -> (Gateway, Zone, Zone) {
    let (dmz, honest, rogue) = (
        Zone::listening("IDMZ"),
        Zone::new("Enterprise"),
        Zone::new("PlantA"),
    );
    link(&honest, &dmz);
    link(&rogue, &dmz);
    (Gateway::start(dmz), honest, rogue)
}

/// Fills a log with two full pages.
fn stock(gateway: &Zone, to: &str) {
    gateway.append(lines(numbered("big", 1..=40).iter().map(|id| {
        let mut fact = fact(id, to);
        fact["object"] = "x".repeat(200_000).into();
        fact
    })));
}

#[track_caller]
fn assert_small(gateway: &mut Zone) {
    let peak = gateway.gateway().peak_memory_bytes();
    println!("peak memory: {} MiB", peak >> 20);
    assert!(peak < MEMORY_BYTES_MAX, "{} MiB", peak >> 20);
}

/// TLS as `zone`, towards `listener`.
fn tls(zone: &Zone, listener: &Zone) -> rustls::ClientConfig {
    let certificate = |zone: &Zone| CertificateDer::from_pem_file(zone.cert()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate(listener)).unwrap();
    let key = PrivateKeyDer::from_pem_file(zone.dir.join("zone.key")).unwrap();
    #[expect(deprecated, reason = "it is the provider that the gateway uses")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let mut config = builder
        .with_client_auth_cert(vec![certificate(zone)], key)
        .unwrap();
    config.alpn_protocols = vec![b"bsfg".to_vec()];
    config
}

fn quic(zone: &Zone, listener: &Zone) -> quinn::Endpoint {
    let crypto = quinn::crypto::rustls::QuicClientConfig::try_from(tls(zone, listener)).unwrap();
    let mut endpoint = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    endpoint.set_default_client_config(quinn::ClientConfig::new(Arc::new(crypto)));
    endpoint
}
