//! The quarantine's calls, over what peers have sent and what connectors could not carry.

use std::collections::HashSet;

use bsfg_base::{Code, Refusal};
use bsfg_core::fact::{Fact, line};
use bsfg_proto::{QuarantineResponse, QuarantinedFact};
use bsfg_zone::connectors::Kept;
use bsfg_zone::{Quarantined, Zone};

/// Those with these ids, or all if there are none.
fn select(zone: &Zone, ids: &[String]) -> Result<(Vec<Quarantined>, Vec<Kept>), Refusal> {
    let (mut facts, mut messages) = (zone.quarantined(), zone.rejected());
    if !ids.is_empty() {
        let mut unknown: HashSet<_> = ids.iter().collect();
        facts.retain(|fact| unknown.remove(&fact.id));
        messages.retain(|kept| unknown.remove(&kept.id));
        if let Some(id) = unknown.iter().min() {
            let why = format!("nothing in quarantine has the id {id:?}");
            return Err(Refusal::new(Code::NotFound, why));
        }
    }
    Ok((facts, messages))
}

fn respond(facts: impl Iterator<Item = QuarantinedFact>) -> Result<QuarantineResponse, Refusal> {
    Ok(QuarantineResponse {
        facts: facts.collect(),
    })
}

pub fn list(zone: &Zone, ids: &[String]) -> Result<QuarantineResponse, Refusal> {
    let ((facts, messages), is_named) = (select(zone, ids)?, !ids.is_empty());
    let facts = facts.iter().map(|fact| QuarantinedFact {
        content: if is_named {
            content(fact)
        } else {
            String::new()
        },
        remedy: zone.remedy(fact).unwrap_or_default(),
        ..describe(fact)
    });
    let messages = messages.iter().map(|kept| QuarantinedFact {
        content: if is_named {
            zone.content_of(kept)
        } else {
            String::new()
        },
        ..describe_kept(kept)
    });
    respond(facts.chain(messages))
}

pub fn retry(zone: &Zone, ids: &[String], by: &str) -> Result<QuarantineResponse, Refusal> {
    let (facts, messages) = select(zone, ids)?;
    let facts = facts.iter().map(|fact| {
        let refusal = zone.retry_quarantined(fact, by).err();
        let refusal = refusal.map(|refusal| format!("{}: {refusal}", refusal.code()));
        QuarantinedFact {
            remedy: (refusal.as_ref().and_then(|_| zone.remedy(fact))).unwrap_or_default(),
            refusal: refusal.unwrap_or_default(),
            ..describe(fact)
        }
    });
    let mut staying = zone.retry_rejected(&messages, by)?;
    let messages = messages.iter().map(|kept| QuarantinedFact {
        refusal: staying.remove(&kept.id).unwrap_or_default(),
        ..describe_kept(kept)
    });
    respond(facts.chain(messages))
}

pub fn discard(
    zone: &Zone,
    ids: &[String],
    force: bool,
    by: &str,
) -> Result<QuarantineResponse, Refusal> {
    let (facts, messages) = select(zone, ids)?;
    if let (false, count @ 1..) = (force, facts.len() + messages.len()) {
        let why = format!("this discards {count} undelivered facts for good; use --force");
        return Err(Refusal::new(Code::NeedsForce, why));
    }
    (facts.iter()).try_for_each(|fact| zone.drop_quarantined(fact, by))?;
    zone.drop_rejected(&messages, by)?;
    respond((facts.iter().map(describe)).chain(messages.iter().map(describe_kept)))
}

fn describe(fact: &Quarantined) -> QuarantinedFact {
    QuarantinedFact {
        id: fact.id.clone(),
        stream: fact.stream.clone(),
        peer: fact.peer.clone(),
        offset: fact.position.offset.0,
        reason: fact.held.reason.name().into(),
        message_id: Fact::decode(&fact.bytes)
            .map_or("", |fact| fact.message_id())
            .into(),
        ..QuarantinedFact::default()
    }
}

fn describe_kept(kept: &Kept) -> QuarantinedFact {
    QuarantinedFact {
        id: kept.id.clone(),
        stream: kept.stream.clone(),
        connector: kept.connector.to_string(),
        offset: kept.number,
        reason: kept.reason.clone(),
        message_id: kept.message_id.clone(),
        ..QuarantinedFact::default()
    }
}

fn content(fact: &Quarantined) -> String {
    let mut text = String::new();
    match Fact::decode(&fact.bytes).map(|fact| line::write(&mut text, &fact, None, None)) {
        Ok(_) => text,
        Err(_) => hex::encode(&fact.bytes),
    }
}
