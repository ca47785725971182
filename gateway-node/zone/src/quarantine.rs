//! An operator's view of the quarantine, and the two ways out of it.

use std::collections::BTreeMap;

use bsfg_base::Refusal;
use bsfg_core::fact::Fact;
use bsfg_core::journal::Item;
use bsfg_core::position::Position;
use bsfg_core::route::LogName;
use bsfg_core::table::Rows;
use bsfg_core::zone::Host;
use bsfg_core::zone::quarantine::{Held, Outcome, Quarantine, Reason};
use bsfg_core::zone::state::Kind;
use bsfg_store::table::encode;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Appended, StreamHost, Zone, remedy};

#[derive(Clone, Debug)]
pub struct Quarantined {
    /// What the commands take.
    pub id: String,
    pub stream: String,
    pub peer: String,
    /// In the outbox that it came from.
    pub position: Position,
    pub held: Held,
    /// As it arrived, which may be no valid fact.
    pub bytes: Vec<u8>,
}

/// Visits each quarantined fact with its row's key, and its stream, peer and position.
pub fn each_kept(
    rows: &dyn Rows,
    mut visit: impl FnMut(&[u8], (&str, &str, Position), Held, &[u8]),
) {
    rows.scan(&encode(&Kind::Quarantine), &mut |key, value| {
        if let Ok(name) = postcard::from_bytes(&key[1..])
            && let Ok((
                held @ Held {
                    outcome: Outcome::Kept,
                    ..
                },
                fact,
            )) = postcard::take_from_bytes(value)
        {
            visit(key, name, held, fact);
        }
    });
}

impl Zone {
    /// By stream and peer, and in the order of each source.
    pub fn quarantined(&self) -> Vec<Quarantined> {
        let mut all = Vec::new();
        each_kept(
            self.table.rows(),
            |key, (stream, peer, position), held, fact| {
                let id = hex::encode(&Sha256::digest(key)[..6]);
                all.push(Quarantined {
                    id,
                    stream: stream.into(),
                    peer: peer.into(),
                    position,
                    held,
                    bytes: fact.into(),
                });
            },
        );
        all
    }

    /// The source's offsets of the quarantined facts, by stream and peer.
    pub fn quarantined_offsets(&self) -> BTreeMap<(String, String), Vec<u64>> {
        let mut offsets = BTreeMap::<_, Vec<_>>::new();
        each_kept(self.table.rows(), |_, (stream, peer, position), _, _| {
            offsets
                .entry((stream.into(), peer.into()))
                .or_default()
                .push(position.offset.0);
        });
        offsets
    }

    /// What would let a fact through, if its origin or its destination is what holds it.
    pub fn remedy(&self, fact: &Quarantined) -> Option<String> {
        self.remedy_of((&fact.stream, &fact.peer), fact.held, &fact.bytes)
    }

    /// The remedy of the first fact from `peer` that is held for its origin or its destination.
    pub(crate) fn first_remedy(&self, stream: &str, peer: &str) -> Option<String> {
        let mut first = None;
        Quarantine { stream, peer }.each(self.rows(), Kind::Quarantine, |_, held, fact| {
            if first.is_none()
                && held.outcome == Outcome::Kept
                && remedy::is_about_routes(held.reason)
            {
                first = Some((held, fact.to_vec()));
            }
        });
        let (held, fact) = first?;
        self.remedy_of((stream, peer), held, &fact)
    }

    fn remedy_of(&self, (stream, peer): (&str, &str), held: Held, fact: &[u8]) -> Option<String> {
        if held.is_outbound || !remedy::is_about_routes(held.reason) {
            return None;
        }
        let layout = self.layout();
        let routes = layout.routes(layout.stream(stream).ok()?);
        remedy::at_receiver(&routes, &Fact::decode(fact).ok()?, peer)
    }

    /// Tries to append a quarantined fact under today's routes. If it cannot be, it stays.
    pub fn retry_quarantined(&self, fact: &Quarantined, by: &str) -> Result<Appended, Refusal> {
        self.release(("quarantine_retried", by), fact, |host| {
            let (routes, _judging) = (host.routes(), host.lock_ledgers(&fact.peer));
            Ok(fact
                .quarantine()
                .retry(host, &routes, (fact.position, fact.held), &fact.bytes)?)
        })
    }

    pub fn drop_quarantined(&self, fact: &Quarantined, by: &str) -> Result<(), Refusal> {
        self.release(("quarantine_dropped", by), fact, |host| {
            fact.quarantine()
                .discard(host, (fact.position, fact.held))?;
            Ok(host.commit()?)
        })
    }

    fn release<R>(
        &self,
        what: (&str, &str),
        fact: &Quarantined,
        work: impl FnOnce(&mut StreamHost<'_>) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let decoded = Fact::decode(&fact.bytes).ok();
        let object = json!({
            "stream": fact.stream,
            "peer": fact.peer,
            "offset": fact.position.offset,
            "reason": fact.held.reason.name(),
            "message_id": decoded.map(|fact| fact.message_id()),
            "from_zone": decoded.map(|fact| fact.from_zone()),
        });
        let outcome = self.audited(what, object, |_| self.on_stream(&fact.stream, work))?;
        self.links.verdicts.send_replace(());
        Ok(outcome)
    }
}

impl StreamHost<'_> {
    /// What would let through the fact that `peer` has quarantined. The peer names only its
    /// position, so the fact is read from the outbox.
    pub(crate) fn remedy_at(&mut self, peer: &str, at: Position, reason: Reason) -> Option<String> {
        if !remedy::is_about_routes(reason) {
            return None;
        }
        let routes = self.routes();
        let remedy = self.read(LogName::Outbox(peer), |reader| {
            reader.seek(at.offset.previous());
            let Some(Item::Record(record)) = reader.next_item()? else {
                return Ok(None);
            };
            let fact = Fact::decode(record.payload).ok();
            let fact = fact.filter(|_| record.position.offset == at.offset);
            Ok(fact.and_then(|fact| remedy::at_source(&routes, &fact, peer, reason)))
        });
        remedy.ok()?
    }
}

impl Quarantined {
    fn quarantine(&self) -> Quarantine<'_> {
        Quarantine {
            stream: &self.stream,
            peer: &self.peer,
        }
    }
}
