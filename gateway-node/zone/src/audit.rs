//! Alerts and operators' changes, as facts in the audit stream of this zone and of `alerts_to`.

use bsfg_base::{Code, Refusal, random, unix_ms};
use bsfg_core::evidence::Signer;
use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
use bsfg_core::log::Arrival;
use bsfg_core::storage::StorageError;
use bsfg_core::zone::Host;
use bsfg_store::table::{SharedTable, encode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Zone;
use crate::alerts::Notice;
use crate::rows::RowKind;

pub const STREAM: &str = bsfg_base::names::AUDIT_STREAM;

pub(crate) type Id = [u8; 16];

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
            Err(refusal) if refusal.code() == Code::StorageFailed => Ok(()),
            _ => self.table.store(&change.key(), &[]),
        };
        self.auditing.lock().remove(&change.id);
        outcome
    }

    /// Appends the changes and alerts that have yet to reach the audit stream, unless that would wait.
    pub(crate) fn record_audits(&self) {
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
        for change in changes.iter().filter(|change| self.record(change)) {
            let _ = self.table.store(&change.key(), &[]);
        }
    }

    /// This zone, and those in `alerts_to`.
    pub(crate) fn audit_zones(&self) -> Vec<String> {
        let config = &self.layout().config;
        let zones = [&config.zone].into_iter().chain(&config.alerts_to);
        zones.unique().cloned().collect()
    }

    fn record(&self, change: &Change) -> bool {
        let entry = Entry {
            id: &change.id,
            predicate: &change.predicate,
            by: Some(&change.by),
            object: &change.object,
            unix_ms: change.unix_ms,
        };
        let zones = self.audit_zones();
        zones
            .iter()
            .filter(|zone| !self.audit(&entry, zone))
            .count()
            == 0
    }

    /// Its id comes from its content, so that a restart does not record an alert twice.
    pub(crate) fn audit_alert(&self, notice: &Notice, to_zone: &str) -> bool {
        let (predicate, salt, alert) = match notice {
            Notice::Raised(alert) => ("alert_raised", "", alert),
            Notice::Cleared(alert) => ("alert_cleared", "cleared", alert),
        };
        let object = json!(alert).to_string();
        let entry = Entry {
            id: &Sha256::digest(format!("{salt}{object}"))[..16],
            predicate,
            by: None,
            object: &object,
            unix_ms: unix_ms(),
        };
        self.audit(&entry, to_zone)
    }

    /// If this returns false, it is worth trying again.
    fn audit(&self, entry: &Entry<'_>, to_zone: &str) -> bool {
        let (mut out, mut scratch) = (vec![0; FACT_BYTES_MAX], vec![0; FACT_BYTES_MAX]);
        let zone = self.name();
        let id = format!("bsfg-{}", hex::encode(entry.id));
        let subject = format!("zone:{zone}");
        let mut draft = Draft::new(&id, &subject, entry.predicate, entry.object);
        (draft.from_zone, draft.to_zone) = (Some(&*zone), Some(to_zone));
        (draft.produced_at_unix_ms, draft.appended_by) = (Some(entry.unix_ms), entry.by);
        let recorded = self.on_stream(STREAM, |host| {
            let fact = draft.encode(&mut out, &mut scratch)?;
            let log = host.routes().route(&fact, None)?;
            host.uses_reserve = true;
            let mut append = |arrival| {
                let (routes, entering) = (host.routes(), (log, &fact, arrival));
                (Signer::default().enter(host, &routes, entering, std::iter::empty()))
                    .unwrap_or_else(|| host.append(log, &fact, arrival))
            };
            match append(Arrival::Local) {
                // An operator's change may be the very one that empties a full log.
                Err(bsfg_core::Refusal::StreamFull(_)) if entry.by.is_some() => {
                    append(Arrival::Moved)
                }
                appended => appended,
            }?;
            Ok(host.commit()?)
        });
        !recorded
            .is_err_and(|refusal| matches!(refusal.code(), Code::StorageFailed | Code::StreamFull))
    }
}

/// What an audit fact says.
struct Entry<'a> {
    id: &'a [u8],
    predicate: &'a str,
    by: Option<&'a str>,
    object: &'a str,
    unix_ms: u64,
}
