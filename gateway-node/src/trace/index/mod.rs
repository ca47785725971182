//! The lineage index: for each aligned span of a log, an immutable file that says in which blocks
//! of facts a key may be.
//!
//! It keeps nothing in RAM between traces, and shares no lock with the log's writer. Any file may
//! be missing or wrong: whoever needs it makes it again from the log.

mod chunk;
mod upkeep;

use std::hash::Hasher;
use std::path::{Path, PathBuf};

use bsfg_core::Offset;
use bsfg_core::fact::Fact;
use bsfg_core::journal::View;
use bsfg_store::{SharedLog, log_medium};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

pub use self::chunk::{BLOCK_FACTS, Chunk};
pub use self::upkeep::run_maintenance;
use super::is_outcome;

/// The largest keeps the files few, and the smallest keeps the unindexed end of a log short.
const SPAN_FACTS: [u64; 4] = [1 << 18, 1 << 15, 1 << 12, 1 << 9];

#[derive(Clone, Copy)]
pub enum Key {
    Message,
    Cause,
    Correlation,
    Subject,
    /// The subject and the cause of an outcome, so that outcomes are found without reading all
    /// else that is said of a busy subject.
    Outcome,
    Predicate,
}

impl Key {
    /// The hash needs no secret: keys that collide cost no more than one key used often.
    pub fn hash(self, text: &str) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(self as u64, 0);
        hasher.write(text.as_bytes());
        hasher.finish()
    }

    pub fn hashes_of(fact: &Fact<'_>, mut visit: impl FnMut(u64)) {
        let mut add = |key: Self, text: Option<&str>| {
            if let Some(text) = text {
                visit(key.hash(text));
            }
        };
        add(Self::Message, Some(fact.message_id()));
        add(Self::Cause, fact.causation_id());
        add(Self::Correlation, fact.correlation_id());
        add(Self::Subject, Some(fact.subject()));
        add(Self::Predicate, Some(fact.predicate()));
        if is_outcome(fact.predicate()) {
            add(Self::Outcome, Some(fact.subject()));
            add(Self::Outcome, fact.causation_id());
        }
    }
}

/// The `facts` offsets that follow `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub after: u64,
    pub facts: u64,
}

impl Span {
    pub fn last(self) -> Offset {
        Offset(self.after + self.facts)
    }

    pub fn path(self, folder: &Path) -> PathBuf {
        folder.join(format!("{}-{}.keys", self.after, self.last()))
    }

    /// Whether it is the end of a log, too short for a file.
    pub fn is_tail(self) -> bool {
        !SPAN_FACTS.contains(&self.facts)
    }

    /// Spans that between them hold all the retained facts, in order. Of the sizes that fit at each
    /// point, it takes the largest that is `preferred`, or else the largest.
    pub fn cover(view: &View, preferred: impl FnMut(Self) -> bool) -> Vec<Self> {
        cover(view.base().offset.0, view.head().offset.0, preferred)
    }
}

fn cover(base: u64, head: u64, mut preferred: impl FnMut(Span) -> bool) -> Vec<Span> {
    let (mut spans, mut after) = (Vec::new(), base - base % SPAN_FACTS[0]);
    while after < head {
        let sizes = SPAN_FACTS
            .into_iter()
            .filter(|&facts| after % facts == 0 && facts <= head - after);
        let mut fitting = sizes.map(|facts| Span { after, facts });
        let span = fitting
            .clone()
            .find(|&span| preferred(span))
            .or_else(|| fitting.next());
        let span = span.unwrap_or(Span {
            after,
            facts: head - after,
        });
        after += span.facts;
        if after > base {
            spans.push(span);
        }
    }
    spans
}

pub fn folder_of(lineage: &Path, log: &SharedLog) -> PathBuf {
    lineage.join(log_medium(&log.stream, log.name()).replace('/', "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_hold_every_retained_offset_once_whichever_files_exist() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let base = random.u64(..1 << 20) >> random.u32(..20);
            let head = base + 1 + (random.u64(..1 << 21) >> random.u32(..21));
            let spans = cover(base, head, |_| random.bool());
            let (last, whole) = spans.split_last().unwrap();
            assert!(spans[0].after <= base && base < spans[0].last().0);
            assert!(
                spans
                    .windows(2)
                    .all(|pair| pair[0].last().0 == pair[1].after)
            );
            assert!(whole.iter().all(|span| !span.is_tail()));
            assert_eq!(last.last().0, head);
        }
    }
}
