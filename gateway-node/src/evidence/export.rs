//! Finds the proven facts that an export is to hold, and their proofs.

use std::ops::ControlFlow;

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::evidence::{Proof, is_hidden, proofs_before};
use bsfg_core::fact::Fact;
use bsfg_core::route::lies_in;
use bsfg_core::zone::since::offset_before;
use bsfg_proto::{ExportEvidenceRequest, ExportEvidenceResponse};
use bsfg_store::SharedLog;
use bsfg_zone::Zone;

use super::file;
use crate::trace::index::Key;
use crate::trace::{Search, TURN};

/// A page ends once its facts take this much. Each may have a proof of 10 KiB besides.
const PAGE_BYTES_MAX: usize = 4 << 20;
const PAGE_FACTS_MAX: usize = 2000;

/// One page, from one log. It may be empty though more follow. It may block.
pub fn export(
    zone: &Zone,
    request: &ExportEvidenceRequest,
) -> Result<ExportEvidenceResponse, Refusal> {
    let has_span = request.since_unix_ms.or(request.until_unix_ms).is_some();
    let key = match (&*request.correlation_id, &*request.subject) {
        ("", "") if has_span => None,
        ("", subject) if !subject.is_empty() => Some(Key::Subject.hash(subject)),
        (id, "") if !id.is_empty() && !has_span => Some(Key::Correlation.hash(id)),
        _ => {
            let why = "give a correlation_id alone, or else a subject, a span of time or both";
            return Err(Refusal::new(Code::InvalidFact, why));
        }
    };
    let invalid = |_| {
        Refusal::new(
            Code::InvalidOffset,
            "after: is not the `next` of a response",
        )
    };
    let (first_log, after): ((String, Option<String>), Offset) = match &*request.after {
        "" => Default::default(),
        text => serde_json::from_str(text).map_err(invalid)?,
    };
    let (_turn, layout) = (TURN.lock(), zone.layout());
    let (mut search, mut page) = (Search::open(zone)?, ExportEvidenceResponse::default());
    let name_of = |log: &SharedLog| (log.stream.clone(), log.peer.clone());
    let mut logs: Vec<_> = (0..search.log_count())
        .map(|it| (name_of(search.log(it)), it))
        .collect();
    logs.sort();
    for (name, index) in logs.into_iter().filter(|(name, _)| *name >= first_log) {
        let log = search.log(index);
        if !layout
            .routes(layout.stream(&log.stream)?)
            .ends_in(log.name())
        {
            continue;
        }
        let at = |unix_ms| log.read(|reader| offset_before(reader, unix_ms));
        let start = request
            .since_unix_ms
            .map(at)
            .transpose()?
            .unwrap_or_default();
        let start = start.max(if name == first_log { after } else { Offset(0) });
        let end = request
            .until_unix_ms
            .map(at)
            .transpose()?
            .unwrap_or(Offset(u64::MAX));

        let (mut found, mut bytes) = (Vec::new(), 0);
        search.scan(
            (index, start..end),
            key.map(|key| vec![key]),
            |fact, record| {
                if !is_chosen(request, &fact) {
                    return ControlFlow::Continue(());
                } else if record.stamp.marks.is_proven() {
                    found.push((record.position.offset, record.payload.to_vec()));
                    bytes += record.payload.len();
                } else {
                    page.unproven += u64::from(
                        !lies_in(fact.from_zone(), &layout.config.zone) && !is_hidden(&fact),
                    );
                }
                match found.len() < PAGE_FACTS_MAX && bytes < PAGE_BYTES_MAX {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            },
        )?;
        add_with_proofs(&mut page, search.log(index), &found)?;
        if let Some((last, _)) = found
            .last()
            .filter(|_| found.len() == PAGE_FACTS_MAX || bytes >= PAGE_BYTES_MAX)
        {
            page.next = serde_json::to_string(&(name, last)).expect("plain data");
            break;
        } else if page.records.len() >= PAGE_BYTES_MAX {
            page.next = serde_json::to_string(&(name, Offset(u64::MAX))).expect("plain data");
            break;
        }
    }
    Ok(page)
}

/// A closing goes only with its whole batch.
fn is_chosen(request: &ExportEvidenceRequest, fact: &Fact<'_>) -> bool {
    match (&*request.correlation_id, &*request.subject) {
        ("", subject) => !is_hidden(fact) && (subject.is_empty() || fact.subject() == subject),
        (id, _) => fact.correlation_id() == Some(id),
    }
}

fn add_with_proofs(
    page: &mut ExportEvidenceResponse,
    log: &SharedLog,
    found: &[(Offset, Vec<u8>)],
) -> Result<(), Refusal> {
    let mut stored = Vec::new();
    for (offset, bytes) in found {
        let fact = Fact::decode_stored(bytes)?;
        let lists = |proof: &Proof<'_>| proof.position(&fact).is_some();
        let is_another = !Proof::parse(&stored).is_some_and(|proof| lists(&proof));
        if is_another {
            log.read(|reader| {
                proofs_before(reader, *offset, |proof| proof.bytes.clone_into(&mut stored))
            })?;
        }
        let proof = Proof::parse(&stored).filter(lists).ok_or_else(|| {
            let id = fact.message_id();
            let why = format!("the proof of {id:?}, at offset {offset} of {log}, has just been trimmed or is damaged; see `bsfg verify`");
            Refusal::new(Code::StorageFailed, why)
        })?;
        if is_another {
            file::put_proof(&mut page.records, &proof);
        }
        file::put_fact(&mut page.records, &proof.salt(&fact), &fact);
        page.artifacts
            .extend(fact.artifacts().map(|digest| digest.to_string()));
        page.facts += u64::from(!is_hidden(&fact));
    }
    Ok(())
}
