//! Puts a piece of work's story together from the facts in this zone.
//!
//! `search` finds facts through the `index`, `gather` decides which belong, `order` arranges them,
//! and `story` adds where each has got to and what was made of it.

mod gather;
pub mod index;
mod order;

mod search;
mod sequence;
mod story;
mod transport;
mod unanswered;

use std::path::PathBuf;

use bsfg_base::{Code, Refusal};
use bsfg_proto::TraceRequest;
use bsfg_zone::{Zone, index_dir};
use parking_lot::Mutex;

use self::gather::Selector;
pub use self::index::run_maintenance;
pub(crate) use self::search::Search;
use self::sequence::Pointer;
pub use self::unanswered::unanswered;

/// Traces take turns, so that their memory is bounded.
pub(crate) static TURN: Mutex<()> = Mutex::new(());

fn index_folder(zone: &Zone) -> PathBuf {
    index_dir(&zone.layout().config).join("lineage")
}

/// The trace as JSON. It may block.
pub fn query(zone: &Zone, request: &TraceRequest) -> Result<String, Refusal> {
    let selector = match (
        &*request.message_id,
        &*request.correlation_id,
        &*request.subject,
    ) {
        (id, "", "") if !id.is_empty() => Selector::Message(id),
        ("", id, "") if !id.is_empty() => Selector::Correlation(id),
        ("", "", subject) if !subject.is_empty() => Selector::Subject(subject),
        _ => {
            let why = "give exactly one of message_id, correlation_id and subject";
            return Err(Refusal::new(Code::InvalidFact, why));
        }
    };
    let pointer =
        Pointer::parse(&request.order_by).map_err(|why| Refusal::new(Code::InvalidFact, why))?;
    let _turn = TURN.lock();
    let mut search = Search::open(zone)?;
    let gathered = gather::gather(&mut search, selector)?;
    let trace = story::tell(zone, &search, gathered, pointer.as_ref());
    Ok(serde_json::to_string(&trace).expect("plain data"))
}

/// The predicates with which applications say what they made of something.
fn is_outcome(predicate: &str) -> bool {
    matches!(
        predicate,
        "received_by" | "validated_by" | "accepted_by" | "rejected_by"
    )
}
