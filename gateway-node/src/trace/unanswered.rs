//! The facts that this zone has sent, and to which no outcome has come back from their destination.

use std::collections::HashMap;
use std::ops::ControlFlow;

use bsfg_base::{Code, Refusal, unix_ms};
use bsfg_core::fact::Fact;
use bsfg_core::journal::{Item, Reader, Record};
use bsfg_core::route::LogName;
use bsfg_core::storage::StorageError;
use bsfg_core::zone::filter::Filter;
use bsfg_core::zone::siding::{is_siding, peer_of};
use bsfg_core::zone::since::offset_before;
use bsfg_core::zone::state::Moved;
use bsfg_core::{Offset, evidence};
use bsfg_proto::trace::TracedFact;
use bsfg_proto::{ListUnansweredRequest, ListUnansweredResponse};
use bsfg_zone::{Layout, Zone};
use itertools::Itertools;

use super::gather::Found;
use super::index::Key;
use super::search::{Place, Search};
use super::transport::Progress;
use super::{TURN, is_outcome};

/// How many sent facts one call looks at, and how many bytes of them. In JSON they take several
/// times as much.
const PAGE_FACTS_MAX: usize = 5000;
const PAGE_BYTES_MAX: usize = 1 << 20;

/// One page of them, log by log. It may be empty though more follow. It may block.
pub fn unanswered(
    zone: &Zone,
    stream: &str,
    request: &ListUnansweredRequest,
) -> Result<ListUnansweredResponse, Refusal> {
    let layout = zone.layout();
    layout.stream(stream)?;
    let invalid = |_| {
        Refusal::new(
            Code::InvalidOffset,
            "after: is not the `next` of a response",
        )
    };
    let (first_log, after): (Option<String>, Offset) = match &*request.after {
        "" => Default::default(),
        text => serde_json::from_str(text).map_err(invalid)?,
    };
    let _turn = TURN.lock();
    let mut page = Page {
        zone,
        layout: &layout,
        search: Search::open(zone)?,
        sent: Vec::new(),
        bytes: 0,
    };
    let mut next = String::new();
    // The inbox comes first, and then the outboxes by name.
    for index in 0..page.search.log_count() {
        let log = page.search.log(index);
        let (peer, is_asked) = (log.peer.clone(), log.stream == stream);
        let after = if peer == first_log { after } else { Offset(0) };
        if is_asked
            && peer >= first_log
            && let Some(reached) = page.gather(index, after, request)?
        {
            next = serde_json::to_string(&(peer, reached)).expect("plain data");
            break;
        }
    }
    page.strike_answered()?;
    let mut progress = Progress::new(zone, &page.search);
    let facts = page.sent.iter().map(|found| {
        let fact = TracedFact::new(&found.fact(), stream, progress.of(found));
        serde_json::to_string(&fact).expect("plain data")
    });
    Ok(ListUnansweredResponse {
        facts_json: facts.collect(),
        next,
    })
}

struct Page<'a> {
    zone: &'a Zone,
    layout: &'a Layout,
    search: Search,
    sent: Vec<Found>,
    bytes: usize,
}

impl Page<'_> {
    /// Adds what this zone has sent by one log. If the page fills, says at which offset.
    fn gather(
        &mut self,
        index: usize,
        after: Offset,
        request: &ListUnansweredRequest,
    ) -> Result<Option<Offset>, Refusal> {
        let (log, layout, terms) = (
            self.search.log(index),
            self.layout,
            request.filter.to_terms()?,
        );
        let (stream, peer) = (log.stream.clone(), log.peer.as_deref());
        let newest_unix_ms = unix_ms().saturating_sub(request.older_than_ms);
        let is_old = |record: &Record<'_>| {
            request.older_than_ms == 0 || record.stamp.committed_at_unix_ms <= Some(newest_unix_ms)
        };
        let end = match request.older_than_ms {
            0 => log.view().head().offset,
            _ => log.read(|reader| last_before(reader, newest_unix_ms))?,
        };
        let moved = peer
            .map(|peer| Moved::of(self.zone.rows(), &stream, peer))
            .unwrap_or_default();
        // A siding's facts are listed from their outbox, for as long as that retains them.
        let outbox = peer
            .filter(|_| is_siding(log.name()))
            .map(|it| LogName::Outbox(peer_of(it)));
        let outbox_base =
            outbox.and_then(|it| Some(layout.log(&stream, it).ok()?.view().base().offset));
        let is_copy = |record: &Record<'_>| {
            let source = record.stamp.via.map(|via| via.offset);
            moved.skips(record.position.offset.previous()).is_some()
                || outbox_base.is_some_and(|base| source > Some(base))
        };
        let is_own = |fact: &Fact<'_>| {
            let from = fact.from_zone();
            from == layout.config.zone
                || (layout.neighbours.iter()).any(|it| it.is_device && it.name == from)
        };
        let mut full_at = None;
        self.search.scan(
            (index, after..end),
            keys(&request.filter),
            |fact, record| {
                if Filter(&terms).matches(&fact)
                    && is_own(&fact)
                    && !is_outcome(fact.predicate())
                    && !evidence::is_hidden(&fact)
                    && is_old(record)
                    && !is_copy(record)
                {
                    (self.sent).push(Found::new(fact, &stream, Place::of(index, record)));
                    self.bytes += record.payload.len();
                }
                if self.sent.len() < PAGE_FACTS_MAX && self.bytes < PAGE_BYTES_MAX {
                    return ControlFlow::Continue(());
                }
                full_at = Some(record.position.offset);
                ControlFlow::Break(())
            },
        )?;
        Ok(full_at)
    }

    /// An answer may be for a device, or come in another stream, so every log is searched.
    fn strike_answered(&mut self) -> Result<(), Refusal> {
        let sent = self.sent.iter().map(Found::fact);
        let hashes = sent
            .clone()
            .map(|it| Key::Outcome.hash(it.message_id()))
            .unique()
            .collect_vec();
        let mut is_answered: HashMap<_, _> = sent.map(|it| (question(&it), false)).collect();
        for index in 0..self.search.log_count() {
            let whole = (index, Offset(0)..Offset(u64::MAX));
            self.search.scan(whole, Some(hashes.clone()), |fact, _| {
                if let Some(cause) = fact.causation_id().filter(|_| is_outcome(fact.predicate())) {
                    let answered = (cause.to_owned(), fact.from_zone().to_owned());
                    is_answered.entry(answered).and_modify(|it| *it = true);
                }
                ControlFlow::Continue(())
            })?;
        }
        self.sent
            .retain(|found| !is_answered[&question(&found.fact())]);
        Ok(())
    }
}

/// An offset past which no fact need be read to find those that were committed by `unix_ms`.
fn last_before(reader: &mut Reader<'_>, unix_ms: u64) -> Result<Offset, StorageError> {
    let (offset, later) = (
        offset_before(reader, unix_ms + 1)?,
        unix_ms + 1..=bsfg_base::unix_ms(),
    );
    reader.seek(offset);
    Ok(match reader.next_item()? {
        Some(Item::Record(next))
            if next
                .stamp
                .committed_at_unix_ms
                .is_some_and(|at| later.contains(&at)) =>
        {
            offset
        }
        // The clock has stepped back, so old facts may lie anywhere.
        _ => reader.view().head().offset,
    })
}

/// A fact's id, and the zone that is to answer it.
fn question(fact: &Fact<'_>) -> (String, String) {
    (fact.message_id().into(), fact.to_zone().into())
}

/// Keys of which every fact that matches has one, if the index has such.
fn keys(filter: &bsfg_proto::Filter) -> Option<Vec<u64>> {
    let is_exact = !filter.subject.iter().any(|it| it.contains(['*', '?']));
    let (key, texts) = match (&filter.subject[..], &filter.predicate[..]) {
        (subjects @ [_, ..], _) if is_exact => (Key::Subject, subjects),
        (_, predicates @ [_, ..]) => (Key::Predicate, predicates),
        _ => return None,
    };
    Some(texts.iter().map(|text| key.hash(text)).collect())
}
