//! Alerts and operators' changes, as facts in the audit stream of this zone and of `alerts_to`.

use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
use bsfg_core::log::Arrival;
use bsfg_core::storage::StorageError;
use bsfg_core::zone::Host;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::table::{RowKind, SharedTable, encode};
use super::{Alert, Refusal, Zone, unix_ms};
use crate::store::random;

pub(super) const STREAM: &str = "audit";

pub(super) type Id = [u8; 16];

/// A change, as the table keeps it until it is in the audit stream.
#[derive(Serialize, Deserialize)]
pub struct Change {
    id: Id,
    predicate: String,
    by: String,
    object: String,
    unix_ms: u64,
}

impl Change {
    pub fn new(predicate: &str, by: &str, object: &Value) -> Self {
        Self {
            id: random(),
            predicate: predicate.into(),
            by: by.into(),
            object: object.to_string(),
            unix_ms: unix_ms(),
        }
    }

    fn key(&self) -> Vec<u8> {
        encode(&(RowKind::Audit, self.id))
    }

    /// Durably leaves the change for a running zone's upkeep to record.
    pub fn store(&self, table: &SharedTable) -> Result<(), StorageError> {
        table.store(&self.key(), &encode(self))
    }
}

impl Zone {
    /// Makes an operator's change, and records it. `make` may add its results to the object.
    ///
    /// The intent is stored first. So if a crash or a failure of storage leaves it unknown whether
    /// the change was made, the audit stream has it all the same, marked as `interrupted`.
    pub fn audited<R>(
        &self,
        (predicate, by): (&str, &str),
        mut object: Value,
        make: impl FnOnce(&mut Value) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let mut intent = object.clone();
        intent["interrupted"] = true.into();
        let mut change = Change::new(predicate, by, &intent);
        self.auditing.lock().insert(change.id);
        // A change that needs the table fails by itself. A reload must work without it.
        let _ = change.store(&self.table);
        let outcome = make(&mut object);
        change.object = object.to_string();
        let _ = match &outcome {
            Ok(_) if !self.record(&change) => {
                tracing::warn!(
                    predicate,
                    object = change.object,
                    "cannot append to the audit stream yet"
                );
                change.store(&self.table)
            }
            Err(refusal) if refusal.code() == "storage_failed" => Ok(()),
            _ => self.table.store(&change.key(), &[]),
        };
        self.auditing.lock().remove(&change.id);
        outcome
    }

    /// Appends the changes and alerts that have yet to reach the audit stream, unless that would wait.
    pub(super) fn record_audits(&self) {
        let layout = self.layout();
        if layout
            .stream(STREAM)
            .is_ok_and(|audit| audit.logs().all(|log| !log.is_busy()))
        {
            self.record_changes();
            self.record_alerts();
        }
    }

    /// Appends the changes that wait in the table. The caller may not be at work on any stream.
    pub fn record_changes(&self) {
        let (mut changes, auditing) = (Vec::<Change>::new(), self.auditing.lock());
        (self.table.rows()).scan(&encode(&RowKind::Audit), &mut |_, value| {
            changes.extend(postcard::from_bytes(value).ok())
        });
        changes.retain(|change| !auditing.contains(&change.id));
        drop(auditing);
        changes.sort_by_key(|change| change.unix_ms);
        for change in changes.iter().take_while(|change| self.record(change)) {
            let _ = self.table.store(&change.key(), &[]);
        }
    }

    fn record(&self, change: &Change) -> bool {
        self.audit(
            (&change.id, &change.predicate),
            Some(&change.by),
            &change.object,
            change.unix_ms,
        )
    }

    /// Its id comes from its content, so that a restart does not record an alert twice. If this
    /// returns false, it is worth trying again.
    pub(super) fn audit_alert(&self, alert: &Alert) -> bool {
        let object = json!(alert).to_string();
        self.audit(
            (&Sha256::digest(&object)[..16], "alert_raised"),
            None,
            &object,
            unix_ms(),
        )
    }

    fn audit(
        &self,
        (id, predicate): (&[u8], &str),
        by: Option<&str>,
        object: &str,
        at_unix_ms: u64,
    ) -> bool {
        let id = format!("bsfg-{}", hex::encode(id));
        let (mut out, mut scratch) = (vec![0; FACT_BYTES_MAX], vec![0; FACT_BYTES_MAX]);
        let config = &self.layout().config;
        let subject = format!("zone:{}", config.zone);
        let mut is_final = true;
        for to_zone in [&config.zone].into_iter().chain(&config.alerts_to).unique() {
            let mut draft = Draft::new(&id, &subject, predicate, object);
            (draft.from_zone, draft.to_zone) = (Some(&*config.zone), Some(&**to_zone));
            (draft.produced_at_unix_ms, draft.appended_by) = (Some(at_unix_ms), by);
            let recorded = self.on_stream(STREAM, |host| {
                let fact = draft.encode(&mut out, &mut scratch)?;
                let log = host.routes().route(&fact, None)?;
                host.uses_reserve = true;
                match host.append(log, &fact, Arrival::Local) {
                    // An operator's change may be the very one that empties a full log.
                    Err(bsfg_core::Refusal::StreamFull(_)) if by.is_some() => {
                        host.append(log, &fact, Arrival::Moved)
                    }
                    appended => appended,
                }?;
                Ok(host.commit()?)
            });
            is_final &= !recorded
                .is_err_and(|refusal| matches!(refusal.code(), "storage_failed" | "stream_full"));
        }
        is_final
    }
}
