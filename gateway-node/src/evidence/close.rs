//! Tells each destination which facts a batch has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use bsfg_base::{Code, Refusal, unix_ms};
use bsfg_core::Offset;
use bsfg_core::evidence::{Closing, Hash, Keys, content_digest, is_hidden};
use bsfg_core::route::lies_in;
use bsfg_proto::{CloseBatchResponse, ClosedBatch};
use bsfg_zone::Zone;
use serde_json::json;

use super::file::FACTS_MAX;
use crate::trace::index::Key;
use crate::trace::{Search, TURN};

/// Holds any closing: two zones, a correlation id, a user's name and a digest.
const CLOSING_BYTES_MAX: usize = 2048;

/// What a batch has for one destination.
struct Sent {
    /// One that has carried a fact of it, and so can carry its closing.
    stream: String,
    digests: BTreeSet<Hash>,
}

/// It may block.
pub fn close(zone: &Zone, correlation_id: &str, by: &str) -> Result<CloseBatchResponse, Refusal> {
    let (sent, here) = (sent(zone, correlation_id)?, zone.name());
    if sent.is_empty() {
        let why = match zone.layout().config.evidence.sign_for.is_empty() {
            true => "this zone signs nothing; a batch is closed at its origin, after `bsfg evidence sign`".into(),
            false => format!("this zone retains no fact with the correlation id {correlation_id:?} for a destination that it signs for"),
        };
        return Err(Refusal::new(Code::NotFound, why));
    }
    let batches = sent.into_iter().map(|(to_zone, sent)| {
        let (closing, mut out) = (Closing::over(&sent.digests), [0; CLOSING_BYTES_MAX]);
        let fact = closing.encode(
            ((&here, &to_zone), correlation_id),
            (by, unix_ms()),
            &mut out,
        );
        let fact = fact.expect("its names have been in a fact already");
        let object =
            json!({ "correlation_id": correlation_id, "to_zone": to_zone, "facts": closing.facts });
        let append = |_: &mut _| zone.append_closing(&sent.stream, &fact);
        Ok(ClosedBatch {
            duplicate: zone
                .audited(("batch_closed", by), object, append)?
                .duplicate,
            to_zone,
            facts: closing.facts,
        })
    });
    Ok(CloseBatchResponse {
        batches: batches.collect::<Result<_, Refusal>>()?,
    })
}

/// By destination, from every stream.
fn sent(zone: &Zone, correlation_id: &str) -> Result<BTreeMap<String, Sent>, Refusal> {
    let (_turn, layout) = (TURN.lock(), zone.layout());
    let (mut search, mut sent, mut count) = (Search::open(zone)?, BTreeMap::new(), 0);
    for index in 0..search.log_count() {
        let (log, key) = (search.log(index), Key::Correlation.hash(correlation_id));
        let stream = layout.stream(&log.stream)?;
        if layout.routes(stream).ends_in(log.name()) {
            continue;
        }
        search.scan(
            (index, Offset(0)..Offset(u64::MAX)),
            Some(vec![key]),
            |fact, _| {
                if fact.correlation_id() == Some(correlation_id)
                    && lies_in(fact.from_zone(), &layout.config.zone)
                    && layout.keyring.signs_for(fact.to_zone())
                    && !is_hidden(&fact)
                {
                    let flow = sent.entry(fact.to_zone().into()).or_insert_with(|| Sent {
                        stream: stream.name.clone(),
                        digests: BTreeSet::new(),
                    });
                    count += u64::from(flow.digests.insert(content_digest(&fact)));
                }
                match count < FACTS_MAX {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            },
        )?;
    }
    let why = format!("a batch that is to be closed has fewer than {FACTS_MAX} facts");
    (count < FACTS_MAX)
        .then_some(sent)
        .ok_or(Refusal::new(Code::TooLarge, why))
}
