//! Things that happened once, and stay as alerts in the zone's table until they are acknowledged.

use bsfg_base::{Alert, AlertCode, unix_ms};
use bsfg_core::position::{Gap, Offset, Position};
use bsfg_core::route::LogName;
use bsfg_core::storage::StorageError;
use bsfg_core::table::{Damage, Rows};
use bsfg_core::zone::siding::peer_of;
use bsfg_core::zone::{self, Event, Finding, Role};
use bsfg_store::group::Round;
use bsfg_store::log::describe;
use bsfg_store::table::{SharedTable, encode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::Zone;
use crate::rows::RowKind;
use crate::sidings::name_flows;

/// Past this many, the two oldest ranges of an incident are reported as one.
const RANGES_MAX: usize = 32;
/// Past this many, an incident is taken to concern every flow of its link.
pub(crate) const FLOWS_MAX: usize = 32;
const NOT_DELIVERED: &str = "were not delivered";
const ROWS_LOST: &str = "data/state was damaged, so consumers, cursors or quarantined facts may be lost; \
    check `bsfg consumer list`, and acknowledge this alert to let logs be trimmed again";

/// The key of an incident's row. The same thing happening again adds to that row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Incident {
    pub code: AlertCode,
    pub stream: String,
    pub peer: String,
    pub what: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Details {
    pub since_unix_ms: u64,
    /// The offsets affected, in order, each as its first and last.
    ranges: Vec<(Offset, Offset)>,
    /// The positions that did not match: how many, and the last.
    mismatches: (u32, Position),
    /// It follows the rest in the row. Release 0.1.0 stored none.
    #[serde(skip)]
    extras: Extras,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extras {
    /// What to do about the latest occurrence.
    pub remedy: Option<String>,
    /// The only origins and destinations that are to be told of a gap.
    pub flows: Option<Vec<(String, String)>>,
}

/// A gap on a link that nobody has acknowledged.
pub(crate) struct LinkGap {
    pub stream: String,
    pub peer: String,
    /// Absent if it could be any flow's.
    pub flows: Option<Vec<(String, String)>>,
}

impl Incident {
    pub fn new(code: AlertCode, stream: &str, peer: Option<&str>, what: String) -> Self {
        Self {
            code,
            stream: stream.into(),
            peer: peer.unwrap_or_default().into(),
            what,
        }
    }

    /// Whether nothing is trimmed until this is acknowledged.
    pub fn freezes(&self) -> bool {
        self.what == ROWS_LOST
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
                    .zip(Details::decode(value)),
            );
        });
        all
    }

    pub fn alert(&self, details: &Details) -> Alert {
        Alert {
            id: Alert::id_of(&self.key()),
            ranges: details.ranges(),
            since_unix_ms: details.since_unix_ms,
            ..Alert::condition(
                self.code,
                &self.stream,
                Some(&self.peer),
                self.message(details),
            )
        }
    }

    fn message(&self, details: &Details) -> String {
        let range = |&(first, last): &(Offset, Offset)| {
            if first == last {
                first.to_string()
            } else {
                format!("{first} to {last}")
            }
        };
        let message = match (&details.ranges[..], details.mismatches.0) {
            ([], 0 | 1) => self.what.clone(),
            ([], times) => format!("{} ({times} times)", self.what),
            (ranges, _) => format!(
                "{}: offsets {}",
                self.what,
                ranges.iter().map(range).join(", ")
            ),
        };
        let Extras { remedy, flows } = &details.extras;
        let flows = flows.as_deref().filter(|flows| !flows.is_empty());
        let whose = flows.map(|flows| format!("they were facts{}", name_flows(flows)));
        [&message]
            .into_iter()
            .chain(&whose)
            .chain(remedy)
            .join("; ")
    }
}

impl Details {
    fn decode(row: &[u8]) -> Option<Self> {
        let (details, rest) = postcard::take_from_bytes(row).ok()?;
        Some(Self {
            extras: postcard::from_bytes(rest).unwrap_or_default(),
            ..details
        })
    }

    fn encode(&self) -> Vec<u8> {
        encode(&(self, &self.extras))
    }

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

impl Extras {
    fn and(self, later: Self) -> Self {
        let flows = (self.flows.zip(later.flows))
            .map(|(old, new)| old.into_iter().chain(new).unique().collect_vec());
        Self {
            remedy: later.remedy.or(self.remedy),
            flows: flows.filter(|flows| flows.len() <= FLOWS_MAX),
        }
    }
}

/// One occurrence of an incident.
pub(crate) struct Report {
    incident: Incident,
    range: Option<(Offset, Offset)>,
    mismatch: Option<Position>,
    extras: Extras,
}

impl Report {
    pub fn new(code: AlertCode, stream: &str, peer: Option<&str>, what: String) -> Self {
        Self {
            incident: Incident::new(code, stream, peer, what),
            range: None,
            mismatch: None,
            extras: Extras::default(),
        }
    }

    pub fn with(self, extras: Extras) -> Self {
        Self { extras, ..self }
    }

    pub fn about(mut self, zone: String) -> Self {
        self.incident.peer = zone;
        self
    }

    fn over(self, Gap { first, last, .. }: Gap) -> Self {
        Self {
            range: Some((first, last)),
            ..self
        }
    }

    /// For what the core reports of a link.
    pub fn of_link(
        stream: &str,
        zone::Alert { peer, role, event }: zone::Alert<'_>,
    ) -> Option<Self> {
        let report = |code, what| Self::new(code, stream, Some(peer_of(peer)), what);
        let log = match role {
            Role::Source => describe(stream, LogName::Outbox(peer)),
            Role::Receiver if peer != peer_of(peer) => {
                format!("a siding of the {stream} outbox of {:?}", peer_of(peer))
            }
            Role::Receiver => format!("the {stream} outbox of {peer:?}"),
        };
        Some(match event {
            Event::Gap(gap) => {
                let what = format!("facts in {log} {NOT_DELIVERED} ({})", gap.reason.name());
                report(AlertCode::Gap, what).over(gap)
            }
            Event::HistoryMismatch(position) => {
                let what = format!(
                    "{log} was restored, wiped or cloned, so what it retains is sent again"
                );
                Self {
                    mismatch: Some(position),
                    ..report(AlertCode::HistoryMismatch, what)
                }
            }
            Event::Quarantined(Position { offset, .. }, reason) if role == Role::Source => {
                let what = format!(
                    "facts in {log} were quarantined there, not committed ({})",
                    reason.name()
                );
                Self {
                    range: Some((offset, offset)),
                    ..report(AlertCode::QuarantinedByPeer, what)
                }
            }
            // Our own quarantine is an alert for as long as it holds anything.
            Event::Quarantined(..) => return None,
        })
    }

    /// For the `count` facts that went with the outbox to a peer that was removed.
    pub fn of_discard(
        (stream, peer): (&str, &str),
        count: u64,
        flows: Option<Vec<(String, String)>>,
    ) -> Self {
        let log = describe(stream, LogName::Outbox(peer));
        let what =
            format!("{count} facts in {log} {NOT_DELIVERED} (the peer was removed by force)");
        Self::new(AlertCode::Gap, stream, Some(peer_of(peer)), what).with(Extras {
            remedy: None,
            flows,
        })
    }

    /// For what the core finds in the zone's own storage.
    pub fn of_finding(stream: &str, finding: Finding<'_>) -> Self {
        let code = AlertCode::from(finding.code().to_owned());
        let in_log = |log, what: &dyn Fn(String) -> String| {
            Self::new(
                code,
                stream,
                LogName::peer(log).map(peer_of),
                what(describe(stream, log)),
            )
        };
        match finding {
            Finding::TableDamaged(Damage::Harmless) => {
                let what = "data/state was damaged, and has been written again from memory; check the disk";
                Self::new(code, "", None, what.into())
            }
            Finding::TableDamaged(Damage::Lossy) => Self::new(code, "", None, ROWS_LOST.into()),
            Finding::Damaged(log, gap) => in_log(log, &|log| {
                format!("facts in {log} cannot be read (damaged)")
            })
            .over(gap),
            Finding::Missed(log, name, gap) => in_log(log, &|log| {
                format!(
                    "consumer {name:?} missed facts in {log} ({})",
                    gap.reason.name()
                )
            })
            .over(gap),
            Finding::Expired(log, reader, gap) => in_log(log, &|log| match reader {
                "" => format!("facts in {log} expired before the device took them"),
                _ => format!("facts in {log} expired before consumer {reader:?} confirmed them"),
            })
            .over(gap),
            Finding::CursorReset(log) => in_log(log, &|log| {
                format!(
                    "{log} has lost facts that were confirmed, so its consumers start again from the oldest"
                )
            }),
            Finding::TornTail(log, torn) => {
                let (segment, bytes) = (torn.segment, &torn.bytes);
                tracing::warn!(
                    segment,
                    ?bytes,
                    "{} keeps the bytes of an unfinished write",
                    describe(stream, log)
                );
                in_log(log, &|log| {
                    format!(
                        "{log} ended in an unfinished write, which was never acknowledged, and was cut there"
                    )
                })
            }
        }
    }

    /// Adds this to its incident's row.
    pub fn stage(&self, table: &SharedTable) -> Result<Round, StorageError> {
        table.update(&self.incident.key(), |stored| {
            let stored = stored.and_then(Details::decode);
            let mut details = stored.unwrap_or(Details {
                since_unix_ms: unix_ms(),
                extras: self.extras.clone(),
                ..Details::default()
            });
            if let Some((first, last)) = self.range {
                details.add(first, last);
            }
            if let Some(position) = self.mismatch {
                let (count, last) = details.mismatches;
                details.mismatches = (count + u32::from(last != position), position);
            }
            details.extras = details.extras.and(self.extras.clone());
            details.encode()
        })
    }
}

impl Zone {
    pub(crate) fn link_gaps(&self) -> impl Iterator<Item = LinkGap> {
        let incidents = Incident::all(self.table.rows()).into_iter();
        incidents
            .filter(|(it, _)| it.code == AlertCode::Gap && it.what.contains(NOT_DELIVERED))
            .map(|(it, details)| LinkGap {
                stream: it.stream,
                peer: it.peer,
                flows: details.extras.flows,
            })
    }

    /// The stream, the origin and the destination of facts whose expiry nobody has acknowledged.
    pub(crate) fn expired_flows(&self) -> impl Iterator<Item = [String; 3]> {
        let incidents = Incident::all(self.table.rows()).into_iter();
        let expired = incidents.filter(|(it, _)| it.code == AlertCode::Expired);
        let flows = expired.flat_map(|(it, details)| {
            let flows = details
                .extras
                .flows
                .unwrap_or_else(|| vec![(it.peer, self.name())]);
            flows
                .into_iter()
                .map(move |(from, to)| [it.stream.clone(), from, to])
        });
        flows.unique()
    }

    /// Raises an alert that stays until it is acknowledged, and says whether it is stored. On failed
    /// storage it is only logged.
    pub fn report(&self, code: AlertCode, stream: &str, peer: Option<&str>, what: String) -> bool {
        self.store_report(&Report::new(code, stream, peer, what))
    }

    pub(crate) fn store_report(&self, report: &Report) -> bool {
        let Incident { code, what, .. } = &report.incident;
        let stored = (report.stage(&self.table)).and_then(|round| self.table.commit(&round));
        stored
            .inspect_err(|_| tracing::warn!(code = <&str>::from(*code), "{what}"))
            .is_ok()
    }
}
