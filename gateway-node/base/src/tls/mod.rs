//! TLS: a zone's key, whom it trusts, and the handshake that checks that.

pub mod handshake;
pub mod identity;
pub mod public;
pub mod signature;
pub mod trust;

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, ring};

/// Names the framing and the hello between gateways. The peer protocol's version is agreed inside it.
pub const PEER_PROTOCOL: &[u8] = b"bsfg";
/// HTTP/2 after one line from the gateway: empty, or why it refuses. Under plain TLS 1.3 a client
/// learns of a refusal only as a failed request, too late to try another address.
pub const GREETED_HTTP: &[u8] = b"bsfg-h2";

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds without cmake"
)]
static ALL_SUITES: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| ring::default_provider().into());

/// What our own two ends speak: TLS 1.3 only.
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let cipher_suites = vec![
        ring::cipher_suite::TLS13_AES_128_GCM_SHA256,
        ring::cipher_suite::TLS13_AES_256_GCM_SHA384,
        ring::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    Arc::new(CryptoProvider {
        cipher_suites,
        ..(**ALL_SUITES).clone()
    })
});
