//! Evidence in a running zone: its keys and locks, how it begins, and what an operator is told.

mod begin;
mod groundwork;
mod heads;
mod keyring;
mod review;
mod standing;

use std::collections::HashMap;
use std::sync::Arc;

use bsfg_base::{Refusal, unix_ms};
use bsfg_core::evidence::{Keys, chain};
use bsfg_core::fact::Fact;
use bsfg_core::log::Room;
use bsfg_core::zone::siding::peer_of;
use bsfg_core::zone::{self, Host};
use bsfg_store::SharedLog;
use bsfg_store::table::RowMap;
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};

pub use self::groundwork::Groundwork;
pub(crate) use self::groundwork::Leaves;
pub use self::keyring::Keyring;
pub use self::standing::Standing;
use crate::{Appended, Layout, StreamHost, Zone};

/// A stream, an origin and a destination.
type FlowName = [String; 3];

/// One stream's. They are taken behind its gate, a peer's ledgers before the chains.
#[derive(Default)]
pub(crate) struct Locks {
    /// Held from a work's first signature to its end.
    pub signing: Mutex<()>,
    pub chains: RowMap,
    /// By the peer that delivers the flows. Its sidings are links of their own.
    ledgers: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

/// What a zone knows of evidence and does not store.
#[derive(Default)]
pub(crate) struct Watch {
    own_heads: Mutex<heads::Own>,
    heard_heads: Mutex<heads::Heard>,
    review: Mutex<review::Review>,
}

impl StreamHost<'_> {
    /// Keeps other work from judging the facts of this link's peer.
    pub(crate) fn lock_ledgers(&self, link: &str) -> Option<ArcMutexGuard<RawMutex, ()>> {
        let ledgers = &self.stream.gate.evidence.ledgers;
        let lock = || {
            ledgers
                .lock()
                .entry(peer_of(link).into())
                .or_default()
                .clone()
        };
        self.layout.keyring.trusts_any().then(|| lock().lock_arc())
    }
}

impl Zone {
    /// Durably appends a closing. It blocks.
    pub fn append_closing(&self, stream: &str, fact: &Fact<'_>) -> Result<Appended, Refusal> {
        self.on_stream(stream, |host| {
            let appended = zone::append(host, &host.routes(), fact);
            let appended = appended.map_err(|cause| host.explain(&cause, fact))?;
            host.commit()?;
            Ok(appended)
        })
    }

    /// The time from which on `log` retains every fact, or 0 if it has trimmed none. It blocks.
    pub fn whole_since_unix_ms(&self, log: &SharedLog) -> Result<u64, Refusal> {
        self.on_stream(&log.stream, |host| {
            let whole_for_s = host.write((log.name(), Room::AMPLE), |writer, context| {
                writer.log.whole_for_s(context)
            })?;
            Ok(whole_for_s.map_or(0, |it| unix_ms().saturating_sub(u64::from(it) * 1000)))
        })
    }

    /// Finds what a crash has torn, before any manifest is moved to another outbox.
    pub(crate) fn resume_chains(&self, layout: &Layout) {
        for (stream, log) in layout.logs() {
            let mut host = StreamHost::new(self, layout, stream);
            let _ = chain::keep(&mut host, &layout.routes(stream), log.name(), false);
        }
    }
}
