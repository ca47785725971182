//! Hashing and checking that is done ahead of a commit, on another thread than the log's writer.

use std::sync::{Arc, OnceLock};

use bsfg_base::threads;
use bsfg_core::evidence::{Keys, Leaf, Manifest};
use bsfg_core::fact::Fact;
use bsfg_core::peer::Message;
use bsfg_core::peer::page::{Entries, Entry};
use bytes::Bytes;
use tokio::sync::Semaphore;

use super::Keyring;
use crate::Zone;

/// Less than this is as quickly done by the writer.
const BYTES_MIN: usize = 32 << 10;
/// With more pages than this under way, no core is idle.
static PAGES: Semaphore = Semaphore::const_new(2);

/// It may be empty, or unfinished. The core then does the work itself.
#[derive(Clone, Default)]
pub struct Groundwork(Option<Arc<OnceLock<Findings>>>);

/// Each is filed under the address of its bytes, in rising order.
struct Findings {
    /// Kept, so that no other bytes can come to have those addresses.
    _bytes: Bytes,
    keyring: Arc<Keyring>,
    leaves: Vec<(usize, Leaf)>,
    true_manifests: Vec<usize>,
}

fn address(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr()
}

impl Findings {
    fn new(bytes: &Bytes, keyring: &Arc<Keyring>) -> Self {
        Self {
            _bytes: bytes.clone(),
            keyring: keyring.clone(),
            leaves: Vec::new(),
            true_manifests: Vec::new(),
        }
    }

    fn add_leaf(&mut self, seed: &[u8; 32], fact: &Fact<'_>) {
        (self.leaves).push((address(fact.as_bytes()), Leaf::new(seed, fact)));
    }

    /// Each fact is taken for one that the last true manifest lists.
    fn of_page(page: &Bytes, keyring: &Arc<Keyring>, stream: &str) -> Self {
        let (mut found, mut seed) = (Self::new(page, keyring), None);
        let entries = Message::decode(page).map_or(&[][..], |(_, entries)| entries);
        let facts = Entries::<Entry<'_>>::new(entries).flatten();
        for fact in facts.filter_map(|entry| Fact::decode_stored(entry.fact()?).ok()) {
            let flow = (fact.from_zone(), fact.to_zone());
            match (Manifest::of(&fact), seed) {
                (Some(manifest), _) if manifest.is_true(&**keyring, stream, flow) => {
                    found.true_manifests.push(address(manifest.bytes));
                    seed = Some((manifest.proof.seed, flow));
                }
                (None, Some((seed, listed))) if listed == flow => found.add_leaf(seed, &fact),
                _ => {}
            }
        }
        found
    }
}

impl Groundwork {
    /// For the `facts` in `bytes` that are of the first one's flow. No other flow may have its seed.
    pub(crate) fn for_batch<'f>(
        keyring: &Arc<Keyring>,
        bytes: &'f Bytes,
        facts: impl Iterator<Item = Fact<'f>>,
    ) -> Self {
        let flow_of = |fact: &Fact<'f>| (fact.from_zone(), fact.to_zone());
        if bytes.len() < BYTES_MIN {
            return Self::default();
        }
        let mut facts = facts.peekable();
        let Some(flow) = (facts.peek().map(flow_of)).filter(|flow| keyring.signs_for(flow.1))
        else {
            return Self::default();
        };
        let (mut found, seed) = (Findings::new(bytes, keyring), keyring.random());
        (facts.filter(|fact| flow_of(fact) == flow)).for_each(|fact| found.add_leaf(&seed, &fact));
        Self(Some(Arc::new(found.into())))
    }

    fn findings(&self) -> Option<&Findings> {
        self.0.as_ref()?.get()
    }

    pub(crate) fn leaf(&self, fact: &Fact<'_>) -> Option<Leaf> {
        let leaves = &self.findings()?.leaves;
        let index = leaves.binary_search_by_key(&address(fact.as_bytes()), |(at, _)| *at);
        Some(leaves[index.ok()?].1)
    }

    /// A reload may have taken away the key that it was checked with.
    pub(crate) fn is_true(&self, keyring: &Arc<Keyring>, manifest: &Manifest<'_>) -> bool {
        self.findings().is_some_and(|found| {
            Arc::ptr_eq(&found.keyring, keyring)
                && (found.true_manifests.binary_search(&address(manifest.bytes))).is_ok()
        })
    }
}

impl Zone {
    /// Begins to check a peer's page that must wait for the commit of an earlier one.
    pub fn look_ahead(&self, stream: &str, page: &Bytes) -> Groundwork {
        let keyring = self.layout().keyring.clone();
        let is_worth_it = page.len() >= BYTES_MIN && keyring.trusts_any();
        let permit = is_worth_it.then(|| PAGES.try_acquire().ok()).flatten();
        Groundwork(permit.map(|permit| {
            let (findings, page, stream) =
                (Arc::new(OnceLock::new()), page.clone(), stream.to_owned());
            let shared = findings.clone();
            threads::spawn_blocking(move || {
                findings.get_or_init(|| Findings::of_page(&page, &keyring, &stream));
                drop(permit);
            });
            shared
        }))
    }
}
