//! Puts a piece of work's story together from the facts in this zone.
//!
//! `search` finds facts through the `index`, `gather` decides which belong, `order` arranges them,
//! and `story` adds where each has got to and what was made of it.

mod gather;
pub mod index;
mod order;
pub mod report;
mod search;
mod sequence;
mod story;
pub mod text;
mod transport;

use std::path::PathBuf;

use connectrpc::client::CallOptions;
use parking_lot::Mutex;

use self::gather::Selector;
pub use self::index::keep_up;
use self::search::Search;
use self::sequence::Pointer;
use crate::client::Client;
use crate::config::Config;
use crate::proto::TraceRequest;
use crate::zone::{Refusal, Zone, index_dir};

/// Room for the largest trace, whose JSON is several times the size of its facts.
const REPLY_BYTES_MAX: usize = 1 << 30;

pub struct Lineage {
    folder: PathBuf,
    /// Traces take turns, so that their memory is bounded.
    turn: Mutex<()>,
}

impl Lineage {
    pub fn new(config: &Config) -> Self {
        Self {
            folder: index_dir(config).join("lineage"),
            turn: Mutex::new(()),
        }
    }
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
            return Err(Refusal::new("invalid_fact", why));
        }
    };
    let pointer =
        Pointer::parse(&request.order_by).map_err(|why| Refusal::new("invalid_fact", why))?;
    let _turn = zone.lineage.turn.lock();
    let mut search = Search::open(zone)?;
    let gathered = gather::gather(&mut search, selector)?;
    let trace = story::tell(zone, &search, gathered, pointer.as_ref());
    Ok(serde_json::to_string(&trace).expect("plain data"))
}

/// Asks a gateway for a trace, as JSON.
pub async fn ask(client: &Client, request: TraceRequest) -> anyhow::Result<String> {
    let options = CallOptions::default().with_max_message_size(REPLY_BYTES_MAX);
    let response = client
        .operator()
        .trace_with_options(request, options)
        .await?;
    Ok(response.view().trace_json.to_owned())
}

/// Whether `order_by` is usable, or else why not.
pub fn check_pointer(order_by: &str) -> Result<(), &'static str> {
    Pointer::parse(order_by).map(drop)
}

/// The predicates with which applications say what they made of something.
fn is_outcome(predicate: &str) -> bool {
    matches!(
        predicate,
        "received_by" | "validated_by" | "accepted_by" | "rejected_by"
    )
}
