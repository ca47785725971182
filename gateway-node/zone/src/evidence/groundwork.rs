//! Hashing and checking that is done ahead of a commit, on another thread than the log's writer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use bsfg_base::threads;
use bsfg_core::evidence::{Keys, Leaf, Manifest, Seed};
use bsfg_core::fact::Fact;
use bsfg_core::peer::Message;
use bsfg_core::peer::page::{Entries, Entry};
use bytes::Bytes;

use super::Keyring;
use crate::Zone;

/// Less than this is as quickly done by the writer.
const BYTES_MIN: usize = 32 << 10;
/// A page has the whole of an earlier one's commit to be checked in, and must not slow that.
const NICENESS: i32 = 10;

/// The thread that checks pages. With one in hand and one waiting, it takes no more.
static CHECKER: LazyLock<SyncSender<Page>> = LazyLock::new(|| {
    let (sender, pages) = mpsc::sync_channel(1);
    let thread = std::thread::Builder::new().name("evidence".into());
    // Without it every page is turned away.
    let _ = thread.spawn(|| {
        threads::give_way(NICENESS);
        pages.into_iter().for_each(Page::check);
    });
    sender
});

struct Page {
    bytes: Bytes,
    keyring: Arc<Keyring>,
    stream: String,
    /// Gone once the page has been committed.
    findings: Weak<OnceLock<Findings>>,
}

impl Page {
    fn check(self) {
        if let Some(findings) = self.findings.upgrade() {
            findings.get_or_init(|| Findings::of_page(&self.bytes, &self.keyring, &self.stream));
        }
    }
}

/// It may be empty, or unfinished. The core then does the work itself.
#[derive(Clone, Default)]
pub struct Groundwork(Option<Arc<OnceLock<Findings>>>);

/// Each is filed under the place of its bytes, in rising order.
struct Findings {
    /// Kept, so that no other bytes can come to have their address.
    bytes: Bytes,
    keyring: Arc<Keyring>,
    leaves: Vec<(usize, Leaf)>,
    /// The leaf that was last asked for. They are mostly asked for in order.
    last: AtomicUsize,
    true_manifests: Vec<usize>,
}

impl Findings {
    fn new(bytes: &Bytes, keyring: &Arc<Keyring>) -> Self {
        Self {
            bytes: bytes.clone(),
            keyring: keyring.clone(),
            leaves: Vec::new(),
            last: AtomicUsize::new(0),
            true_manifests: Vec::new(),
        }
    }

    /// Past the end, for a part of other bytes.
    fn place(&self, part: &[u8]) -> usize {
        (part.as_ptr().addr()).wrapping_sub(self.bytes.as_ptr().addr())
    }

    fn leaf(&self, fact: &Fact<'_>) -> Option<Leaf> {
        let (place, next) = (self.place(fact.as_bytes()), self.last.load(Relaxed) + 1);
        let index = match self.leaves.get(next) {
            Some((at, _)) if *at == place => next,
            _ => (self.leaves.binary_search_by_key(&place, |(at, _)| *at)).ok()?,
        };
        self.last.store(index, Relaxed);
        Some(self.leaves[index].1)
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
                    found.true_manifests.push(found.place(manifest.bytes));
                    seed = Some((manifest.proof.seed, flow));
                }
                (None, Some((seed, listed))) if listed == flow => {
                    let place = found.place(fact.as_bytes());
                    found.leaves.push((place, Leaf::new(seed, &fact)));
                }
                _ => {}
            }
        }
        found
    }
}

/// The leaves of a batch, each made as its fact is encoded and so still in the processor's cache.
pub(crate) struct Leaves {
    keyring: Arc<Keyring>,
    /// That of the first fact to be signed. No other flow may have its seed.
    flow: Option<(String, String)>,
    seed: Seed,
    found: Vec<(usize, Leaf)>,
}

impl Leaves {
    /// For a batch of about that many facts and bytes, if it is worth it.
    pub(crate) fn new(keyring: &Arc<Keyring>, facts: usize, bytes: usize) -> Option<Self> {
        (bytes >= BYTES_MIN && keyring.signs_any()).then(|| Self {
            keyring: keyring.clone(),
            flow: None,
            seed: keyring.random(),
            found: Vec::with_capacity(facts),
        })
    }

    pub(crate) fn add(&mut self, place: usize, fact: &Fact<'_>) {
        let (from, to) = (fact.from_zone(), fact.to_zone());
        if self.flow.is_none() && self.keyring.signs_for(to) {
            self.flow = Some((from.into(), to.into()));
        }
        if (self.flow.as_ref()).is_some_and(|flow| (&*flow.0, &*flow.1) == (from, to)) {
            self.found.push((place, Leaf::new(&self.seed, fact)));
        }
    }

    /// `bytes` has each fact in its place.
    pub(crate) fn finish(self, bytes: &Bytes) -> Groundwork {
        let found = Findings {
            leaves: self.found,
            ..Findings::new(bytes, &self.keyring)
        };
        Groundwork(Some(Arc::new(found.into())))
    }
}

impl Groundwork {
    fn findings(&self) -> Option<&Findings> {
        self.0.as_ref()?.get()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.findings().is_none()
    }

    pub(crate) fn leaf(&self, fact: &Fact<'_>) -> Option<Leaf> {
        self.findings()?.leaf(fact)
    }

    /// A reload may have taken away the key that it was checked with.
    pub(crate) fn is_true(&self, keyring: &Arc<Keyring>, manifest: &Manifest<'_>) -> bool {
        self.findings().is_some_and(|found| {
            let place = found.place(manifest.bytes);
            Arc::ptr_eq(&found.keyring, keyring) && found.true_manifests.contains(&place)
        })
    }
}

impl Zone {
    /// Begins to check a peer's page that must wait for the commit of an earlier one.
    pub fn look_ahead(&self, stream: &str, page: &Bytes) -> Groundwork {
        let keyring = self.layout().keyring.clone();
        if page.len() < BYTES_MIN || !keyring.trusts_any() {
            return Groundwork::default();
        }
        let findings = Arc::default();
        let queued = CHECKER.try_send(Page {
            bytes: page.clone(),
            keyring,
            stream: stream.into(),
            findings: Arc::downgrade(&findings),
        });
        Groundwork(queued.ok().map(|()| findings))
    }
}
