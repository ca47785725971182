//! An application's named cursor on a log. Calls that change one log's cursors must not overlap.

use serde::{Deserialize, Serialize};

use super::{
    Host,
    filter::{FILTER_BYTES_MAX, Filter},
    since,
    state::{CONSUMER_BYTES_MAX, Cursor, Key, Kind, Moved},
};
use crate::{
    Refusal,
    log::{Standing, standing},
    position::{Offset, Position, Tag},
    route::LogName,
    storage::StorageError,
    table::Rows,
};

pub const CONSUMERS_MAX: usize = 1000;

/// How far an application says that it has got.
#[derive(Clone, Copy, Debug)]
pub enum Receipt {
    Offset(Offset),
    /// As a page gave it, so that it can be checked against the log's history.
    Position(Position),
    /// The part of that page which ends at this offset.
    Part(Position, Offset),
}

/// Where a new consumer begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Oldest,
    Now,
    /// By this zone's commit times.
    UnixMs(u64),
}

impl Start {
    /// The offset that it comes after.
    pub fn after(self, host: &mut impl Host, log: LogName<'_>) -> Result<Offset, StorageError> {
        host.read(log, |reader| match self {
            Self::Oldest => Ok(reader.view().base().offset),
            Self::Now => Ok(reader.view().head().offset),
            Self::UnixMs(unix_ms) => since::offset_before(reader, unix_ms),
        })
    }
}

/// What a consumer has besides its cursor. One without a row has the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings<'a> {
    filter: &'a [u8],
    /// The remote client that made it, or else empty.
    pub owner: &'a str,
    /// How long it may leave facts waiting before that is an alert.
    pub stalled_after_s: Option<u32>,
    /// Facts through this offset had been dealt with when it was added or rewound.
    pub history_through: Offset,
}

impl<'a> Settings<'a> {
    pub fn filter(&self) -> Filter<'a> {
        Filter(self.filter)
    }

    #[must_use]
    pub fn with_filter(self, Filter(filter): Filter<'a>) -> Self {
        Self { filter, ..self }
    }
}

/// Holds any settings: a filter, a client's name, their lengths, and two numbers.
pub type SettingsBuffer = [u8; FILTER_BYTES_MAX + 160];

#[derive(Clone, Copy, Debug)]
pub struct Consumer<'a> {
    stream: &'a str,
    log: LogName<'a>,
    name: &'a str,
}

impl<'a> Consumer<'a> {
    /// The empty name is an outbox's peer, whose cursor no application can move.
    pub fn new(stream: &'a str, log: LogName<'a>, name: &'a str) -> Result<Self, Refusal> {
        let is_valid = (1..=CONSUMER_BYTES_MAX).contains(&name.len());
        is_valid
            .then_some(Self { stream, log, name })
            .ok_or(Refusal::InvalidConsumer)
    }

    /// The peer of an outbox, for an operator to rewind.
    pub fn peer(stream: &'a str, peer: &'a str) -> Self {
        Self {
            stream,
            log: LogName::Outbox(peer),
            name: "",
        }
    }

    fn key(&self) -> Key {
        Cursor::key(self.stream, self.log, self.name)
    }

    /// The last offset confirmed. A consumer without one starts at the oldest retained fact.
    pub fn cursor(&self, rows: &dyn Rows) -> Option<Offset> {
        self.key()
            .get(rows)
            .map(|cursor: Cursor| cursor.position.offset)
    }

    /// Whether nothing has been confirmed since an operator moved the cursor back.
    pub fn is_rewound(&self, rows: &dyn Rows) -> bool {
        (self.key().get(rows)).is_some_and(|cursor: Cursor| cursor.is_rewound)
    }

    /// The furthest that any application has confirmed in its log.
    pub fn furthest(&self, rows: &dyn Rows) -> Offset {
        let mut furthest = Offset::default();
        Cursor::each(rows, self.stream, self.log, |name, cursor| {
            if !name.is_empty() {
                furthest = furthest.max(cursor.position.offset);
            }
        });
        furthest
    }

    fn settings_key(&self) -> Key {
        Key::of_log(Kind::Settings, self.stream, self.log).and(self.name)
    }

    /// A row that a crash has left without a cursor counts for nothing.
    pub fn settings<'b>(&self, rows: &dyn Rows, buffer: &'b mut SettingsBuffer) -> Settings<'b> {
        let mut bytes = 0;
        if self.cursor(rows).is_some() {
            rows.scan(self.settings_key().as_bytes(), &mut |_, row| {
                bytes = row.len().min(buffer.len());
                buffer[..bytes].copy_from_slice(&row[..bytes]);
            });
        }
        postcard::from_bytes(&buffer[..bytes]).unwrap_or_default()
    }

    /// Durably gives it these settings, and returns its cursor. Only a new one begins after `start`.
    pub fn add(
        &self,
        host: &mut impl Host,
        start: Receipt,
        settings: &Settings<'_>,
    ) -> Result<Offset, Refusal> {
        let cursor = self.cursor(host.rows());
        if cursor.is_none() && self.count(host) >= CONSUMERS_MAX {
            return Err(Refusal::TooManyConsumers);
        }
        self.resolve(host, start)?;
        // They go first, so that it never exists without its filter.
        let mut buffer: SettingsBuffer = [0; _];
        let row =
            postcard::to_slice(settings, &mut buffer).map_err(|_| Refusal::InvalidConsumer)?;
        host.put(self.settings_key().as_bytes(), row)?;
        host.commit()?;
        cursor.map_or_else(|| self.confirm(host, start), Ok)
    }

    /// Durably removes it.
    pub fn remove(&self, host: &mut impl Host) -> Result<(), StorageError> {
        self.key().remove(host)?;
        host.commit()?;
        self.settings_key().remove_all(host)?;
        host.commit()
    }

    /// Durably confirms everything through `receipt`, and returns the cursor. A consumer exists
    /// from its first confirmation, so confirming offset 0 adds one.
    pub fn confirm(&self, host: &mut impl Host, receipt: Receipt) -> Result<Offset, Refusal> {
        let cursor = self.cursor(host.rows());
        let (position, base) = self.resolve(host, receipt)?;
        let position = match cursor {
            Some(cursor) if position.offset <= cursor => return Ok(cursor),
            Some(_) => position,
            None if self.count(host) >= CONSUMERS_MAX => return Err(Refusal::TooManyConsumers),
            None if position == Position::ORIGIN => base,
            None => position,
        };
        Cursor::at(position).store(host, (self.stream, self.log), self.name)?;
        Ok(position.offset)
    }

    /// Durably moves the cursor back to `to`, or as near as the log retains, and returns it.
    pub fn rewind(&self, host: &mut impl Host, to: Offset) -> Result<Offset, Refusal> {
        let cursor = self.cursor(host.rows()).unwrap_or_default();
        let (position, base) = self.resolve(host, Receipt::Offset(to.min(cursor)))?;
        let position = if position.offset < base.offset {
            base
        } else {
            position
        };
        if position.offset >= cursor {
            return Ok(cursor);
        }
        // The peer will present this position. Were it tagged, a source restored to before a move
        // would take it for a confirmation of the facts that the peer only passed over.
        let moved = |peer| Moved::of(host.rows(), self.stream, peer).through.offset;
        let is_moved = self.name.is_empty() && self.log.peer().map(moved) >= Some(position.offset);
        let tag = if is_moved { Tag::UNKNOWN } else { position.tag };
        let rewound = Cursor {
            position: Position { tag, ..position },
            is_rewound: true,
        };
        rewound.store(host, (self.stream, self.log), self.name)?;
        Ok(position.offset)
    }

    /// The position that `receipt` means, and the log's base.
    fn resolve(
        &self,
        host: &mut impl Host,
        receipt: Receipt,
    ) -> Result<(Position, Position), Refusal> {
        host.read(self.log, |reader| {
            let (base, head) = (reader.view().base(), reader.view().head().offset);
            Ok(match receipt {
                Receipt::Offset(offset) if offset > head => Err(Refusal::InvalidOffset { head }),
                Receipt::Offset(offset) => Ok((reader.position_at(offset)?, base)),
                Receipt::Position(end) | Receipt::Part(end, _)
                    if standing(reader, end)? == Standing::Foreign =>
                {
                    Err(Refusal::HistoryMismatch)
                }
                Receipt::Position(end) => Ok((end, base)),
                Receipt::Part(end, offset) => {
                    Ok((reader.position_at(offset.min(end.offset))?, base))
                }
            })
        })?
    }

    fn count(&self, host: &impl Host) -> usize {
        let mut count = 0;
        Cursor::each(host.rows(), self.stream, self.log, |name, _| {
            count += usize::from(!name.is_empty())
        });
        count
    }
}
