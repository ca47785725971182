//! An application's named cursor on a log. Calls that change one log's cursors must not overlap.

use super::{
    Host,
    state::{CONSUMER_BYTES_MAX, Cursor, Key},
};
use crate::{
    Refusal,
    log::{Standing, standing},
    position::{Offset, Position},
    route::LogName,
    table::Rows,
};

pub const CONSUMERS_MAX: usize = 1000;

/// How far an application says that it has got.
#[derive(Clone, Copy, Debug)]
pub enum Receipt {
    Offset(Offset),
    /// As a page gave it, so that it can be checked against the log's history.
    Position(Position),
}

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

    pub fn key(&self) -> Key {
        Cursor::key(self.stream, self.log, self.name)
    }

    /// The last offset confirmed. A consumer without one starts at the oldest retained fact.
    pub fn cursor(&self, rows: &dyn Rows) -> Option<Offset> {
        self.key()
            .get(rows)
            .map(|cursor: Cursor| cursor.position.offset)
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
        let rewound = Cursor {
            position,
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
                Receipt::Position(position) => match standing(reader, position)? {
                    Standing::Foreign => Err(Refusal::HistoryMismatch),
                    Standing::Retained | Standing::Unverifiable => Ok((position, base)),
                },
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
