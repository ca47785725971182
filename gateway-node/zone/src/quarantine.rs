//! An operator's view of the quarantine, and the two ways out of it.

use std::collections::BTreeMap;

use bsfg_base::{Code, Refusal};
use bsfg_core::fact::Fact;
use bsfg_core::position::Position;
use bsfg_core::table::Rows;
use bsfg_core::zone::Host;
use bsfg_core::zone::quarantine::{Held, Outcome, Quarantine};
use bsfg_core::zone::state::Kind;
use bsfg_store::table::encode;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Appended, StreamHost, Zone};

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

    /// The quarantined facts with these ids, or all if there are none.
    pub fn select_quarantined(&self, ids: &[String]) -> Result<Vec<Quarantined>, Refusal> {
        let mut all = self.quarantined();
        if let Some(unknown) = ids.iter().find(|&id| all.iter().all(|fact| fact.id != *id)) {
            return Err(Refusal::new(
                Code::NotFound,
                format!("nothing in quarantine has the id {unknown:?}"),
            ));
        }
        all.retain(|fact| ids.is_empty() || ids.contains(&fact.id));
        Ok(all)
    }

    /// Tries to append a quarantined fact under today's routes. If it cannot be, it stays.
    pub fn retry_quarantined(&self, fact: &Quarantined, by: &str) -> Result<Appended, Refusal> {
        self.release(("quarantine_retried", by), fact, |host| {
            let routes = host.routes();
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

impl Quarantined {
    fn quarantine(&self) -> Quarantine<'_> {
        Quarantine {
            stream: &self.stream,
            peer: &self.peer,
        }
    }
}
