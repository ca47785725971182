//! Proof, from origin to destination, that no fact was invented, changed or left out on the way.
//!
//! The origin's [`Signer`] writes a signed [`Manifest`] ahead of each run of a flow's facts, in their
//! commit. Relays carry it as any other fact. The destination's [`Judge`] lets in only what a manifest
//! lists, stores the proof in the facts' own records, and keeps a [`Ledger`] of what has yet to come.
//! `docs/reference/evidence-format.md` gives the bytes.

pub mod chain;
mod closing;
mod judge;
pub mod kept;
mod ledger;
mod manifest;
mod signer;
mod stored;

pub use closing::{Closing, content_digest};
pub use judge::Judge;
pub use ledger::{Ledger, Point, Span};
pub use manifest::{
    Hash, Header, Leaf, MANIFEST_BYTES_MAX, Manifest, PROOF_BYTES_MAX, Proof, SIGNATURE_BYTES_MAX,
    SUBJECT, Salt, Seed, Statement, leaf,
};
pub use signer::Signer;
pub use stored::proofs_before;

use crate::{fact::Fact, zone::Host};

/// The most facts in one manifest. All of them fit a quarantine, should it come late.
pub const FACTS_MAX: usize = 256;

/// A zone's own key, and those of the origins that it trusts.
pub trait Keys {
    /// Whether this zone signs what it sends to `to_zone`.
    fn signs_for(&self, to_zone: &str) -> bool;

    /// The SHA-256 of its public key.
    fn fingerprint(&self) -> Hash;

    /// Writes the signature to `out`, and gives its length.
    fn sign(&self, statement: &[u8], out: &mut [u8; SIGNATURE_BYTES_MAX]) -> Option<usize>;

    /// Bytes that nobody can guess.
    fn random(&self) -> Seed;

    fn trusts_any(&self) -> bool;

    /// The most specific of the trusted origins that `from_zone` lies in.
    fn origin_of(&self, from_zone: &str) -> Option<&str>;

    /// Whether the key that the statement names is one of `origin`'s, and has made the signature.
    fn verify(&self, origin: &str, statement: &Statement<'_>, signature: &[u8]) -> bool;

    /// The most facts that it lists in one manifest, up to [`FACTS_MAX`].
    fn facts_max(&self) -> usize {
        FACTS_MAX
    }
}

/// Whether it is a manifest or a closing, which no application is given.
pub fn is_hidden(fact: &Fact<'_>) -> bool {
    fact.evidence().is_some()
}

/// How many facts follow it, if it is a manifest.
pub(crate) fn facts_listed(fact: &Fact<'_>) -> Option<u64> {
    Some(Manifest::of(fact)?.span().len())
}

pub(crate) fn checks_any(host: &impl Host) -> bool {
    host.keys().is_some_and(Keys::trusts_any)
}
