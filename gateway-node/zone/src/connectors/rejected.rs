//! The connectors' part of the quarantine.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bsfg_base::connector::REJECTED_BYTES_MAX;
use bsfg_base::{Code, Refusal};
use bsfg_store::table::encode;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::reports::Retry;
use super::{Name, brief, decoded};
use crate::Zone;
use crate::rows::RowKind;

/// For a local connector, or for all of one client's.
const COUNT_MAX: usize = 10_000;
const BYTES_MAX: usize = 2 * REJECTED_BYTES_MAX;
/// Fits in a row.
const PART_BYTES: usize = 128 << 10;
/// A retry is given up when its connector has answered for none for so long.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(20);

/// A message that a connector cannot carry.
pub struct Rejected {
    pub reason: String,
    pub message_id: String,
    pub content: String,
}

/// One that is in quarantine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// What the commands take. It follows from the content, so that none is kept twice.
    pub id: String,
    pub connector: Name,
    pub stream: String,
    /// Its place among that connector's.
    pub number: u64,
    pub reason: String,
    pub message_id: String,
    bytes: usize,
}

impl Kept {
    fn key(&self) -> Vec<u8> {
        encode(&(
            RowKind::Rejected,
            &self.connector,
            self.number.to_be_bytes(),
        ))
    }

    fn parts(&self) -> Vec<u8> {
        encode(&(RowKind::RejectedPart, &self.connector, &self.id))
    }
}

impl Zone {
    /// By connector, and in the order in which they came.
    pub fn rejected(&self) -> Vec<Kept> {
        self.rejected_under(&encode(&RowKind::Rejected))
    }

    pub(super) fn rejected_under(&self, prefix: &[u8]) -> Vec<Kept> {
        let rows = decoded::<(), Kept>(self.rows(), prefix);
        rows.into_iter().map(|((), kept)| kept).collect()
    }

    pub fn content_of(&self, kept: &Kept) -> String {
        let mut bytes = Vec::new();
        (self.rows()).scan(&kept.parts(), &mut |_, part| bytes.extend_from_slice(part));
        String::from_utf8_lossy(&bytes).into()
    }

    /// Durably quarantines messages, as far as there is room.
    pub fn keep_rejected(&self, name: &Name, messages: &[Rejected]) -> Result<(), Refusal> {
        let _writing = self.connectors.writing.lock();
        let stream = self.connector_row(name)?.stream;
        let there = self.rejected_under(&name.allowance(RowKind::Rejected));
        let mut bytes: usize = there.iter().map(|kept| kept.bytes).sum();
        let mut number = there.iter().map(|kept| kept.number).max().unwrap_or(0);
        let mut ids: HashSet<_> = there.into_iter().map(|kept| kept.id).collect();
        let (mut parts, mut heads, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
        for message in messages {
            let digest = Sha256::digest(encode(&(name, &message.content)));
            let id = hex::encode(&digest[..8]);
            if !ids.insert(id.clone()) {
                continue;
            }
            (bytes, number) = (bytes + message.content.len(), number + 1);
            if bytes > BYTES_MAX || ids.len() > COUNT_MAX {
                let why = "its quarantine is full; see `bsfg quarantine list`";
                outcome = Err(Refusal::new(Code::StreamFull, why));
                break;
            }
            let kept = Kept {
                id,
                connector: name.clone(),
                stream: stream.clone(),
                number,
                reason: brief(&message.reason),
                message_id: brief(&message.message_id),
                bytes: message.content.len(),
            };
            for (index, part) in (0..).zip(message.content.as_bytes().chunks(PART_BYTES)) {
                parts.push(([kept.parts(), vec![index]].concat(), part));
            }
            heads.push((kept.key(), encode(&kept)));
        }
        // A message counts only once all of it is there.
        self.store_rows(parts)?;
        self.store_rows(heads)?;
        outcome
    }

    /// Takes messages out of quarantine.
    pub(super) fn release_rejected(&self, all: &[Kept]) -> Result<(), Refusal> {
        let _writing = self.connectors.writing.lock();
        // Its number may have gone to another message since it was listed.
        let is_there = |kept: &&Kept| {
            self.rejected_under(&kept.key())
                .iter()
                .any(|it| it.id == kept.id)
        };
        let all: Vec<_> = all.iter().filter(is_there).collect();
        let mut keys: Vec<_> = all.iter().map(|kept| kept.key()).collect();
        for kept in all {
            (self.rows()).scan(&kept.parts(), &mut |key, _| keys.push(key.into()));
        }
        self.store_rows(keys.into_iter().map(|key| (key, [])))
    }

    pub fn drop_rejected(&self, all: &[Kept], by: &str) -> Result<(), Refusal> {
        all.chunk_by(|a, b| a.connector == b.connector)
            .try_for_each(|own| {
                self.audited(("quarantine_dropped", by), summary(own), |_| {
                    self.release_rejected(own)
                })
            })
    }

    /// Has each message's connector try it again, and waits for that. Gives why it stays, by its id.
    pub fn retry_rejected(
        &self,
        all: &[Kept],
        by: &str,
    ) -> Result<HashMap<String, String>, Refusal> {
        let mut staying = HashMap::new();
        for own in all.chunk_by(|a, b| a.connector == b.connector) {
            staying.extend(
                self.audited(("quarantine_retried", by), summary(own), |object| {
                    let staying = self.ask_to_retry(own);
                    object["staying"] = staying.len().into();
                    Ok(staying)
                })?,
            );
        }
        Ok(staying)
    }

    fn ask_to_retry(&self, own: &[Kept]) -> Vec<(String, String)> {
        let (name, mut all) = (&own[0].connector, self.connectors.live.lock());
        if let Some(live) = all.get_mut(name).filter(|live| live.is_alive()) {
            for kept in own {
                live.retries.entry(kept.id.clone()).or_insert(Retry::Asked);
            }
        }
        let (mut left, mut has_waited_out) = (usize::MAX, false);
        while let Some(live) = all.get(name) {
            let is_open = |kept: &&Kept| {
                matches!(
                    live.retries.get(&kept.id),
                    Some(Retry::Asked | Retry::Handed)
                )
            };
            let open = own.iter().filter(is_open).count();
            if open == 0 || (open == left && has_waited_out) {
                break;
            }
            left = open;
            has_waited_out = self
                .connectors
                .answered
                .wait_for(&mut all, ANSWER_TIME_MAX)
                .timed_out();
        }
        let mut outcome =
            |kept: &Kept| match all.get_mut(name).and_then(|it| it.retries.remove(&kept.id)) {
                Some(Retry::Done(refusal)) => refusal,
                _ => Some(format!(
                    "connector {:?} has not answered; it must be running",
                    name.to_string()
                )),
            };
        (own.iter())
            .filter_map(|kept| Some((kept.id.clone(), outcome(kept)?)))
            .collect()
    }
}

/// For the audit stream.
fn summary(own: &[Kept]) -> Value {
    const NAMED_MAX: usize = 20;
    let named = own.iter().take(NAMED_MAX);
    json!({
        "stream": own[0].stream,
        "connector": own[0].connector.to_string(),
        "count": own.len(),
        "messages": named.map(|it| json!({"message_id": it.message_id, "reason": it.reason})).collect_vec(),
    })
}
