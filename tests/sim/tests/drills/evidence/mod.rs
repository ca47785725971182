//! A signs for C, which trusts it. B lies between them, and sometimes lies.

mod honest;
mod lies;

use std::collections::BTreeSet;

use bsfg_core::{
    Offset,
    evidence::{Ledger, Manifest, chain, kept::Kept, proofs_before},
    fact::Fact,
    journal::Item,
    log::{Arrival, WhenFull},
    route::LogName,
    zone::{Event, Host, Role, quarantine::Reason},
};
use bsfg_sim::{
    Line, Loss, STREAM, STREAMS, Target, World,
    plan::{Plan, fact},
};
use fastrand::Rng;

use crate::sites::*;

const TO_C: LogName<'static> = LogName::Outbox("C");

fn with_evidence(mut plan: Plan) -> Plan {
    match plan.name {
        "A" => plan.signs_for = vec!["C"],
        "C" => plan.trusts = vec![("A", 0)],
        _ => {}
    }
    plan
}

fn ledger(world: &mut World, zone: &'static str, stream: usize) -> Ledger {
    let (stream, flow, zone) = (STREAMS[stream], ("A", zone), world.zone(zone));
    Kept { stream, flow }.ledger(zone.rows(), zone)
}

/// Appends `count` facts in one commit, and gives their ids.
fn send_batch(world: &mut World, to: &'static str, count: usize) -> Vec<String> {
    let facts: Vec<_> = (0..count).map(|_| world.new_fact("A", to, 20)).collect();
    let batch: Vec<_> = facts.iter().map(Vec::as_slice).collect();
    assert!(world.append_all("A", &batch).iter().all(Result::is_ok));
    facts.iter().map(|bytes| id(bytes)).collect()
}

fn id(bytes: &[u8]) -> String {
    Fact::decode(bytes).unwrap().message_id().into()
}

fn is_manifest(bytes: &[u8]) -> bool {
    Manifest::of(&Fact::decode(bytes).unwrap()).is_some()
}

/// The ids that C retains, each with whether it is late. Every one must have its proof.
fn proven(world: &mut World) -> Vec<(String, bool)> {
    let read = world.zone("C").read(LogName::Inbox, |reader| {
        let mut records = Vec::new();
        while let Some(item) = reader.next_item()? {
            if let Item::Record(record) = item {
                let (offset, marks) = (record.position.offset, record.stamp.marks);
                records.push((offset, marks, record.payload.to_vec()));
            }
        }
        for (offset, marks, bytes) in &records {
            let (fact, mut is_listed) = (Fact::decode(bytes).unwrap(), false);
            proofs_before(reader, *offset, |it| {
                is_listed |= it.position(&fact).is_some()
            })?;
            assert!(marks.is_proven() && is_listed, "{fact:?}");
        }
        let marked = records
            .iter()
            .map(|(_, marks, it)| (id(it), marks.is_late()));
        Ok(marked.collect())
    });
    read.unwrap()
}

fn assert_no_alarm(world: &mut World, zone: &'static str) {
    settle(world);
    assert_eq!(ledger(world, zone, 0).owed(), 0);
    let events = events(world, zone, Role::Receiver);
    let is_alarm = |event: &Event| matches!(event, Event::Quarantined(..));
    assert!(!events.iter().any(is_alarm), "{events:?}");
}
