//! What the core's rules ask of a zone.

use bsfg_core::{
    Refusal,
    fact::Fact,
    journal::Reader,
    log::{Appended, Arrival},
    route::LogName,
    storage::StorageError,
    table::Rows,
    zone::{Alert, Host, Limits},
};

use super::Zone;

/// Written for every alert, so that raising one can fail as it does on a real zone.
const ALERT_KEY: [u8; 1] = [128];

impl Host for Zone {
    fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        let slot = self.slot(log);
        self.logs[slot].log.read(&mut self.scratch, read)
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        let slot = self.slot(log);
        let (answer, broke_log) = self.change(slot, |log, context| {
            let was_sound = !log.is_failed();
            let answer = log.append(fact, arrival, context);
            (answer, was_sound && log.is_failed())
        });
        let (id, to) = (fact.message_id(), fact.to_zone());
        trace!(
            "{} {log:?}: {id} for {to}, {arrival:?}: {answer:?}",
            self.plan.name
        );
        self.logs[slot].is_staged = true;
        let place = (self.plan.name, self.logs[slot].name);
        if let Some(peer) = log.peer() {
            self.model.borrow_mut().history(place.0, place.1).moved =
                bsfg_core::zone::state::Moved::of(&self.rows, crate::STREAM, peer);
        }
        (self.model.borrow_mut()).appended(place, (fact, arrival), &answer, broke_log);
        self.observe(slot);
        answer
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.is_table_staged = true;
        (self.table).put(key, value, &mut self.rows, &mut self.scratch)
    }

    fn put_with(&mut self, key: &[u8], value: &[u8], fact: &[u8]) -> Result<(), StorageError> {
        self.put(key, &[value, fact].concat())
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        self.put(&ALERT_KEY, &[1])?;
        self.staged_alerts.push(Alert {
            peer: self.plan.neighbour(alert.peer).zone,
            role: alert.role,
            event: alert.event,
        });
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        // The rules may assume no order here, so the table goes first, which is the riskier one.
        if self.is_table_staged {
            self.table.commit(&mut self.rows, &mut self.scratch)?;
            self.is_table_staged = false;
        }
        for alert in self.staged_alerts.drain(..) {
            trace!("{}: {alert:?}", self.plan.name);
            self.model.borrow_mut().alerted(self.plan.name, alert);
            self.alerts.push(alert);
        }
        for slot in 0..self.logs.len() {
            if self.logs[slot].is_staged {
                self.logs[slot].log.commit()?;
                self.logs[slot].is_staged = false;
                self.observe(slot);
            }
        }
        Ok(())
    }

    fn limits(&self) -> Limits {
        self.plan.limits
    }
}
