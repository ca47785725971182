//! An origin's word that a batch has these facts for one destination, and no others.
//!
//! It is a fact of the batch, so it is signed, found and exported as the others are.

use sha2::{Digest, Sha256};

use super::{
    Hash,
    manifest::{SUBJECT, carrier, id_of},
};
use crate::{
    fact::{Draft, Fact},
    table::encode,
    zone::{page::take, siding::Flow},
};

/// The first byte of a fact's evidence, where that is a closing.
const KIND: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closing {
    pub facts: u64,
    digest: Hash,
}

/// The same for a fact and for any retry of it.
pub fn content_digest(fact: &Fact<'_>) -> Hash {
    Sha256::digest(fact.envelope_and_content().1).into()
}

impl Closing {
    /// Of the facts with these [content digests](content_digest), which rise.
    pub fn over<'a>(digests: impl IntoIterator<Item = &'a Hash>) -> Self {
        let (mut facts, mut hasher) = (0, Sha256::new());
        for digest in digests {
            hasher.update(digest);
            facts += 1;
        }
        Self {
            facts,
            digest: hasher.finalize().into(),
        }
    }

    /// The closing that a fact carries.
    pub fn of(fact: &Fact<'_>) -> Option<Self> {
        let ((KIND, facts, digest), []) = take(fact.evidence()?).ok()? else {
            return None;
        };
        Some(Self { facts, digest })
    }

    /// Writes the fact that carries it to `out`. Closing the same facts again makes a duplicate.
    pub fn encode<'o>(
        &self,
        (flow, correlation_id): (Flow<'_>, &str),
        (by, unix_ms): (&str, u64),
        out: &'o mut [u8],
    ) -> Option<Fact<'o>> {
        let id = id_of(&self.digest);
        let object = heapless::format!(32; r#"{{"facts":{}}}"#, self.facts).ok()?;
        let mut draft = Draft::new(&id, SUBJECT, "closed", &object);
        draft.correlation_id = Some(correlation_id);
        (draft.appended_by, draft.produced_at_unix_ms) = (Some(by), Some(unix_ms));
        carrier(
            draft,
            flow,
            &[&encode(&(KIND, self.facts, self.digest))],
            out,
        )
    }
}
