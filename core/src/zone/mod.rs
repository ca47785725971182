//! The rules that span a zone's logs and its table, over whatever [`Host`] keeps them.

mod append;
pub mod consumer;
pub mod damage;
pub mod fetch;
pub mod filter;
pub mod holds;
pub mod lease;
pub mod page;
pub mod quarantine;
pub mod reconfigure;
pub mod reroute;
pub mod siding;
pub mod since;
pub mod start;
pub mod state;
pub mod witness;

pub(crate) use append::Intake;
pub use append::{Batch, append};

use serde::{Deserialize, Serialize};

use crate::{
    Refusal,
    fact::Fact,
    journal::{Reader, TornTail, View},
    link::clock::Dating,
    log::{Appended, Arrival},
    position::{Gap, Position},
    route::LogName,
    storage::StorageError,
    table::{Damage, Rows},
};
use quarantine::Reason;

/// One stream of a zone, as a gateway, a device or the simulator keeps it.
///
/// `append`, `put`, `raise` and `report` only stage. Nothing staged counts until `commit` has succeeded,
/// and that must fail if any of it was lost, even to a failure that has since been recovered from.
pub trait Host {
    /// The committed rows of the zone's table.
    fn rows(&self) -> &dyn Rows;

    /// Reads the committed facts of a log. One that was never used is empty.
    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError>;

    /// The committed facts of a log, as of now.
    fn view(&mut self, log: LogName<'_>) -> Result<View, StorageError> {
        self.read(log, |reader| Ok(*reader.view()))
    }

    /// Calls [`Log::append`](crate::log::Log::append), with [`holds::LogHolds`] for its holds.
    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal>;

    /// Calls [`Table::put`](crate::table::Table::put).
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError>;

    /// Stages an alert for the operator. The same one may come again, after a crash or a retry.
    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError>;

    /// As [`raise`](Self::raise), for what is found in the zone's own storage.
    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError>;

    /// Commits every log that was appended to, and the table.
    fn commit(&mut self) -> Result<(), StorageError>;

    /// Stages a row of the quarantine, followed by the fact's bytes. A host that cannot keep those
    /// (a device) has [`Limits::quarantine_bytes_max`] zero, and is given none.
    fn put_with(&mut self, key: &[u8], value: &[u8], _fact: &[u8]) -> Result<(), StorageError> {
        self.put(key, value)
    }

    /// Whether the zone has the files that a fact lists. If so it must keep them until the commit.
    fn artifacts(&mut self, _fact: &Fact<'_>) -> Artifacts {
        Artifacts::Present
    }

    /// Whether any outbox of the stream has a [`siding`]. A device has none.
    fn has_sidings(&self) -> bool {
        false
    }

    /// Calls [`Log::reserve_for`](crate::log::Log::reserve_for), for a siding or a manifest's facts.
    fn reserve(&mut self, _: LogName<'_>, _bytes: usize, _: Arrival) -> Result<(), Refusal> {
        Ok(())
    }

    /// Calls [`Log::append_with`](crate::log::Log::append_with). A host without keys is given no proof.
    #[cfg(feature = "evidence")]
    fn append_proven(
        &mut self,
        _log: LogName<'_>,
        _fact: &Fact<'_>,
        _arrival: Arrival,
        _proven: crate::log::Proven<'_>,
    ) -> Result<Appended, Refusal> {
        Err(Refusal::Unproven)
    }

    /// A gateway's. A host without them neither signs nor checks, and carries manifests as any fact.
    #[cfg(feature = "evidence")]
    fn keys(&self) -> Option<&dyn crate::evidence::Keys> {
        None
    }

    /// As [`Log::lacks`](crate::log::Log::lacks).
    #[cfg(feature = "evidence")]
    fn lacks(&mut self, _log: LogName<'_>, _keys: &[&[u8]]) -> u32 {
        0
    }

    /// The leaf of these very bytes under some seed, if the host has worked it out ahead. A seed
    /// that it chose itself is random, and for one flow alone.
    #[cfg(feature = "evidence")]
    fn leaf_ahead(&self, _fact: &Fact<'_>) -> Option<crate::evidence::Leaf> {
        None
    }

    /// Whether it has already found these very bytes [true](crate::evidence::Manifest::is_true),
    /// for this stream and the flow that carries them, and under the keys that it has now.
    #[cfg(feature = "evidence")]
    fn is_true_ahead(&self, _manifest: &crate::evidence::Manifest<'_>) -> bool {
        false
    }

    /// Memory for the stream's [chains](crate::evidence::chain), which no other work may have from
    /// now until this has ended. The host empties it whenever an append or a commit fails.
    #[cfg(feature = "evidence")]
    fn chains(&mut self) -> Option<&mut dyn crate::table::RowsMut> {
        None
    }

    /// Any number, but seldom the same one twice, also after a restore. Only sidings need it.
    fn random(&mut self) -> u32 {
        0
    }

    /// Calls [`Routes::configured`](crate::route::Routes::configured).
    fn configured<'z>(&self, zone: &'z str) -> &'z str {
        zone
    }

    /// The wall clock, by which facts expire. Without one, none does.
    fn unix_ms(&self) -> Option<u64> {
        None
    }

    /// For a device: what gives the facts of its outbox their times, as they are served.
    fn dating(&self) -> Option<Dating> {
        None
    }

    fn limits(&self) -> Limits;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artifacts {
    Present,
    /// Not here yet. For a pulled fact the host fetches them, and offers the page again.
    Absent,
    /// Not here, and there is no room for them now.
    NoRoom,
    /// The source cannot supply them.
    Lost,
}

/// Bounds on what one peer can make a zone keep in its table, for one stream.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub quarantine_facts_max: usize,
    /// Zero where facts are not kept, but returned to their source.
    pub quarantine_bytes_max: usize,
    /// How many of the peer's own verdicts are remembered.
    pub verdicts_max: usize,
    /// Whether the table has room for the rows that healing and restores need.
    pub is_gateway: bool,
}

impl Limits {
    pub const GATEWAY: Self = Self {
        quarantine_facts_max: 1000,
        quarantine_bytes_max: 4 << 20,
        verdicts_max: 10_000,
        is_gateway: true,
    };
    pub const DEVICE: Self = Self {
        quarantine_facts_max: 2,
        quarantine_bytes_max: 0,
        verdicts_max: 2,
        is_gateway: false,
    };
}

/// Something that happened on the link with `peer`, and that an operator must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alert<'a> {
    pub peer: &'a str,
    /// What this zone was on that link.
    pub role: Role,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Source,
    Receiver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// Offsets are the source's.
    Gap(Gap),
    /// The receiver presented this position, which the source's history does not have.
    HistoryMismatch(Position),
    /// The receiver could not append the fact at this position of the source.
    Quarantined(Position, Reason),
}

/// Something that is wrong with what this zone has stored, and that an operator must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding<'a> {
    TableDamaged(Damage),
    /// These facts cannot be read.
    Damaged(LogName<'a>, Gap),
    /// These facts were trimmed before the consumer of this name had them.
    Missed(LogName<'a>, &'a str, Gap),
    /// These facts were withheld from the consumer of this name, or else from the outbox's device.
    Expired(LogName<'a>, &'a str, Gap),
    /// A cursor was not of the log's history, and has gone back to its oldest fact.
    CursorReset(LogName<'a>),
    TornTail(LogName<'a>, &'a TornTail),
}

impl Finding<'_> {
    /// The code of its alert.
    pub const fn code(&self) -> &'static str {
        match self {
            Self::TableDamaged(_) => "state_damaged",
            Self::Damaged(..) | Self::Missed(..) => "gap",
            Self::Expired(..) => "expired",
            Self::CursorReset(_) => "history_mismatch",
            Self::TornTail(..) => "torn_tail",
        }
    }
}
