//! The store as a [`Host`] of the zone's rules.

use bsfg_core::Refusal;
use bsfg_core::fact::Fact;
use bsfg_core::journal::Reader;
use bsfg_core::link::clock::Dating;
use bsfg_core::log::{Appended, Arrival};
use bsfg_core::route::LogName;
use bsfg_core::storage::StorageError;
use bsfg_core::table::Rows;
use bsfg_core::zone::{Alert, Artifacts, Event, Finding, Host, Limits};
use embedded_storage::nor_flash::NorFlash;

use super::{Store, slot};

impl<F: NorFlash> Host for Store<'_, F> {
    fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        self.logs[slot(log)].read(self.scratch, read)
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        if fact.as_bytes().len() > crate::FACT_BYTES_MAX {
            return Err(Refusal::TooLargeForDevice {
                bytes_max: crate::FACT_BYTES_MAX,
            });
        }
        let appended = self.change(log, |log, context| log.append(fact, arrival, context))?;
        self.is_staged[slot(log)] = true;
        Ok(appended)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.is_table_staged = true;
        self.table.put(key, value, &mut self.rows, self.scratch)
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        self.alert = Some(match alert.event {
            Event::Gap(_) => "gap",
            Event::HistoryMismatch(_) => "history_mismatch",
            Event::Quarantined(..) => "quarantined",
        });
        Ok(())
    }

    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError> {
        self.alert = Some(finding.code());
        if let Finding::Expired(_, _, gap) = finding {
            self.ledger.note_expired(gap);
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        self.needs_upkeep |= self.is_table_staged || self.is_staged != [false; 2];
        for (log, is_staged) in self.logs.iter_mut().zip(self.is_staged) {
            if is_staged {
                log.commit()?;
            }
        }
        if self.is_table_staged {
            self.table.commit(&mut self.rows, self.scratch)?;
        }
        (self.is_staged, self.is_table_staged) = ([false; 2], false);
        Ok(())
    }

    /// A file could never follow its fact over the link.
    fn artifacts(&mut self, fact: &Fact<'_>) -> Artifacts {
        if fact.artifacts().len() == 0 {
            Artifacts::Present
        } else {
            Artifacts::Lost
        }
    }

    /// The gateway's clock comes first, since it has judged the facts on their way here.
    fn unix_ms(&self) -> Option<u64> {
        self.clock.unix_ms(self.now_ms).or(self.board_unix_ms)
    }

    fn dating(&self) -> Option<Dating> {
        Some(self.clock.dating)
    }

    fn limits(&self) -> Limits {
        Limits::DEVICE
    }
}
