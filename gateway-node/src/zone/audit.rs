//! Alerts and operators' changes, as facts in the audit stream of this zone and of `alerts_to`.

use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
use bsfg_core::log::Arrival;
use bsfg_core::zone::Host;
use itertools::Itertools;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Alert, Refusal, Zone, unix_ms};
use crate::store::random;

pub(super) const STREAM: &str = "audit";

impl Zone {
    /// Records what an operator did. Not even a full log turns that away, since the change may be
    /// the very one that empties it.
    pub fn audit_change(&self, predicate: &str, by: &str, object: &Value) {
        self.audit(&random::<16>(), predicate, Some(by), object, Arrival::Moved);
    }

    /// Its id comes from its content, so that a restart does not record an alert twice. If this
    /// returns false, it is worth trying again.
    pub(super) fn audit_alert(&self, alert: &Alert) -> bool {
        let object = json!(alert);
        self.audit(
            &Sha256::digest(object.to_string())[..16],
            "alert_raised",
            None,
            &object,
            Arrival::Local,
        )
    }

    fn audit(
        &self,
        id: &[u8],
        predicate: &str,
        by: Option<&str>,
        object: &Value,
        arrival: Arrival,
    ) -> bool {
        let (id, object) = (format!("bsfg-{}", hex::encode(id)), object.to_string());
        let (mut out, mut scratch) = (vec![0; FACT_BYTES_MAX], vec![0; FACT_BYTES_MAX]);
        let config = &self.layout().config;
        let subject = format!("zone:{}", config.zone);
        let mut is_final = true;
        for to_zone in [&config.zone].into_iter().chain(&config.alerts_to).unique() {
            let mut draft = Draft::new(&id, &subject, predicate, &object);
            (draft.from_zone, draft.to_zone) = (Some(&*config.zone), Some(&**to_zone));
            (draft.produced_at_unix_ms, draft.appended_by) = (Some(unix_ms()), by);
            let recorded = self.on_stream(STREAM, |host| {
                let fact = draft.encode(&mut out, &mut scratch)?;
                host.append(host.routes().route(&fact, None)?, &fact, arrival)?;
                host.commit().map_err(Refusal::from)
            });
            let Err(refusal) = recorded else { continue };
            is_final &= !matches!(refusal.code(), "storage_failed" | "stream_full");
            // An alert has been logged already.
            if by.is_some() {
                tracing::warn!(
                    ?to_zone,
                    predicate,
                    object,
                    "cannot append to the audit stream: {refusal}"
                );
            }
        }
        is_final
    }
}
