//! The key that a zone signs with, and those of the origins that it trusts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bsfg_base::tls::signature::{PublicKey, SigningKey};
use bsfg_core::evidence::{Hash, Keys, SIGNATURE_BYTES_MAX, Seed, Statement};
use bsfg_core::route::lies_in;

use crate::config::Config;

#[derive(Default)]
pub struct Keyring {
    /// Read only if there is a zone to sign for.
    own: Option<SigningKey>,
    sign_for: Vec<String>,
    pub(super) trusted: BTreeMap<String, Vec<PublicKey>>,
}

impl Keyring {
    pub fn read(config: &Config) -> Result<Self> {
        let sign_for = config.evidence.sign_for.clone();
        let own = (!sign_for.is_empty()).then(|| SigningKey::read(&config.dir));
        let trusted = config.evidence.trust.iter().map(|(origin, certs)| {
            let keys: Result<_> = certs.0.iter().map(|path| PublicKey::read(path)).collect();
            let keys = keys.with_context(|| format!("the trusted origin {origin:?}"))?;
            Ok((origin.clone(), keys))
        });
        Ok(Self {
            own: own.transpose()?,
            sign_for,
            trusted: trusted.collect::<Result<_>>()?,
        })
    }

    pub(super) fn signs_any(&self) -> bool {
        self.own.is_some()
    }
}

impl Keys for Keyring {
    fn signs_for(&self, to_zone: &str) -> bool {
        self.sign_for.iter().any(|zone| lies_in(to_zone, zone))
    }

    fn fingerprint(&self) -> Hash {
        self.own.as_ref().map_or([0; _], |own| own.fingerprint.0)
    }

    fn sign(&self, statement: &[u8], out: &mut [u8; SIGNATURE_BYTES_MAX]) -> Option<usize> {
        let signature = self.own.as_ref()?.sign(statement)?;
        out.get_mut(..signature.len())?.copy_from_slice(&signature);
        Some(signature.len())
    }

    fn random(&self) -> Seed {
        bsfg_base::random()
    }

    fn trusts_any(&self) -> bool {
        !self.trusted.is_empty()
    }

    fn origin_of(&self, mut from_zone: &str) -> Option<&str> {
        while self.trusts_any() {
            if let Some((origin, _)) = self.trusted.get_key_value(from_zone) {
                return Some(origin);
            }
            from_zone = from_zone.rsplit_once('/')?.0;
        }
        None
    }

    fn verify(&self, origin: &str, statement: &Statement<'_>, signature: &[u8]) -> bool {
        let mut keys = self.trusted.get(origin).into_iter().flatten();
        let named = keys.find(|key| key.fingerprint.0 == statement.header.key);
        named.is_some_and(|key| key.has_signed(statement.bytes, signature))
    }
}
