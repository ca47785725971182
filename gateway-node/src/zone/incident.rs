//! Things that happened once, and stay as alerts in the zone's table until they are acknowledged.

use bsfg_core::position::{Gap, GapReason, Offset, Position};
use bsfg_core::table::Rows;
use bsfg_core::zone::{self, Event, Role};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::table::{RowKind, encode};
use super::{SharedLog, Zone, unix_ms};

/// Past this many, the two oldest ranges of an incident are reported as one.
const RANGES_MAX: usize = 32;

/// The key of an incident's row. The same thing happening again adds to that row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Incident {
    pub code: String,
    pub stream: String,
    pub peer: String,
    pub what: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Details {
    pub since_unix_ms: u64,
    /// The offsets affected, in order, each as its first and last.
    ranges: Vec<(Offset, Offset)>,
    /// The positions that did not match: how many, and the last.
    mismatches: (u32, Position),
}

impl Incident {
    pub fn new(code: &str, stream: &str, peer: Option<&str>, what: String) -> Self {
        Self {
            code: code.into(),
            stream: stream.into(),
            peer: peer.unwrap_or_default().into(),
            what,
        }
    }

    pub fn key(&self) -> Vec<u8> {
        encode(&(RowKind::Incident, self))
    }

    pub fn all(rows: &dyn Rows) -> Vec<(Self, Details)> {
        let mut all = Vec::new();
        rows.scan(&encode(&RowKind::Incident), &mut |key, value| {
            all.extend(
                postcard::from_bytes(&key[1..])
                    .ok()
                    .zip(postcard::from_bytes(value).ok()),
            );
        });
        all
    }

    /// The row to store, unless it says all this already.
    fn update(
        &self,
        rows: &dyn Rows,
        change: impl FnOnce(&mut Details),
    ) -> Option<(Vec<u8>, Vec<u8>)> {
        let (key, mut stored) = (self.key(), None::<Details>);
        rows.scan(&key, &mut |_, value| {
            stored = postcard::from_bytes(value).ok()
        });
        let mut details = stored.clone().unwrap_or(Details {
            since_unix_ms: unix_ms(),
            ..Details::default()
        });
        change(&mut details);
        (stored.as_ref() != Some(&details)).then(|| (key, encode(&details)))
    }

    pub fn message(&self, details: &Details) -> String {
        let range = |&(first, last): &(Offset, Offset)| {
            if first == last {
                first.to_string()
            } else {
                format!("{first} to {last}")
            }
        };
        match (&details.ranges[..], details.mismatches.0) {
            ([], 0 | 1) => self.what.clone(),
            ([], times) => format!("{} ({times} times)", self.what),
            (ranges, _) => format!(
                "{}: offsets {}",
                self.what,
                ranges.iter().map(range).join(", ")
            ),
        }
    }
}

impl Details {
    pub fn ranges(&self) -> Vec<[u64; 2]> {
        self.ranges
            .iter()
            .map(|(first, last)| [first.0, last.0])
            .collect()
    }

    fn add(&mut self, first: Offset, last: Offset) {
        let sorted = self.ranges.drain(..).chain([(first, last)]).sorted();
        let joined = sorted.coalesce(|a, b| {
            if b.0 <= a.1.next() {
                Ok((a.0, a.1.max(b.1)))
            } else {
                Err((a, b))
            }
        });
        self.ranges = joined.collect();
        if self.ranges.len() > RANGES_MAX {
            self.ranges[1].0 = self.ranges[0].0;
            self.ranges.remove(0);
        }
    }
}

/// The row to store for what the core reports of a link.
pub(super) fn of_link(
    rows: &dyn Rows,
    stream: &str,
    alert: zone::Alert<'_>,
) -> Option<(Vec<u8>, Vec<u8>)> {
    let zone::Alert { peer, role, event } = alert;
    let incident = |code, what| Incident::new(code, stream, Some(peer), what);
    let log = match role {
        Role::Source => format!("the {stream} outbox to {peer:?}"),
        Role::Receiver => format!("the {stream} outbox of {peer:?}"),
    };
    match event {
        Event::Gap(Gap {
            first,
            last,
            reason,
        }) => {
            let what = format!("facts in {log} were not delivered ({})", reason.name());
            incident("gap", what).update(rows, |details| details.add(first, last))
        }
        Event::HistoryMismatch(position) => {
            let what =
                format!("{log} was restored, wiped or cloned, so what it retains is sent again");
            incident("history_mismatch", what).update(rows, |Details { mismatches, .. }| {
                *mismatches = (mismatches.0 + u32::from(mismatches.1 != position), position);
            })
        }
        Event::Quarantined(Position { offset, .. }, reason) if role == Role::Source => {
            let what = format!(
                "facts in {log} were quarantined there, not committed ({})",
                reason.name()
            );
            incident("quarantined_by_peer", what)
                .update(rows, |details| details.add(offset, offset))
        }
        // Our own quarantine is an alert for as long as it holds anything.
        Event::Quarantined(..) => None,
    }
}

impl Zone {
    /// Raises an alert that stays until it is acknowledged. On failed storage it is only logged.
    pub fn report(&self, code: &str, stream: &str, peer: Option<&str>, what: String) {
        self.store_incident(&Incident::new(code, stream, peer, what), |_| {});
    }

    /// Raises a gap that an application has come across. Merely reading from a trimmed offset is none.
    pub(super) fn report_gap(&self, log: &SharedLog, consumer: Option<&str>, gap: Gap) {
        let what = match (gap.reason, consumer) {
            (GapReason::Damaged, _) => format!("facts in {log} cannot be read (damaged)"),
            (_, Some(name)) => format!(
                "consumer {name:?} missed facts in {log} ({})",
                gap.reason.name()
            ),
            (_, None) => return,
        };
        let incident = Incident::new("gap", &log.stream, log.peer.as_deref(), what);
        self.store_incident(&incident, |details| details.add(gap.first, gap.last));
    }

    fn store_incident(&self, incident: &Incident, change: impl FnOnce(&mut Details)) {
        if let Some((key, value)) = incident.update(self.table.rows(), change)
            && self.table.store(&key, &value).is_err()
        {
            tracing::warn!(code = incident.code, "{}", incident.what);
        }
    }
}
