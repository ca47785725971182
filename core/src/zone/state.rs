//! The rows that the rules keep in a zone's table. Keys and values are postcard.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Host;
pub use crate::table::encode;
use crate::{
    checksum::crc32,
    position::{Offset, Position, Tag},
    route::LogName,
    storage::StorageError,
    table::{Damage, Rows},
};

pub const STREAM_BYTES_MAX: usize = 64;
pub const CONSUMER_BYTES_MAX: usize = 128;
const KEY_BYTES_MAX: usize =
    32 + STREAM_BYTES_MAX + crate::fact::ZONE_BYTES_MAX + CONSUMER_BYTES_MAX;
/// How far a link's epoch leaps at a restore. The restored logs may name later epochs than the table
/// does, but no link goes through this many while a backup is being made.
const EPOCHS_APART: u32 = 1 << 12;

/// The first byte of a key. A table has 126 and 127 for itself, and hosts number their rows from 128.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Kind {
    /// A [`Cursor`], by log and consumer. An outbox's peer is the consumer with the empty name.
    Cursor,
    /// A [`Pulled`], by peer.
    Pulled,
    /// A [`Moved`], by peer.
    Moved,
    /// A [`Held`](super::quarantine::Held), by peer and the source's position.
    Quarantine,
    /// What a peer made of a fact of ours: a [`Held`](super::quarantine::Held), keyed likewise.
    Verdict,
    /// The zone's one [`Rollbacks`], under no stream.
    Rollbacks,
    /// Present, under no stream, from the loss of rows until an operator has acknowledged that.
    Frozen,
    /// Present, under no stream, from a restore until the next start.
    Restored,
    /// A [`Reach`](crate::journal::Reach), by log.
    Reach,
    /// A [`Front`](crate::journal::Front), by log.
    Front,
    /// By log: the offset through which its sources are noted.
    Noted,
    /// By log and link: the source's offset of the last fact that the log is done with.
    Done,
    /// By log and peer: no later offset of that source has gone into the log.
    Fed,
    /// By log and last offset: the first offset of damage that has been reported.
    Hole,
    /// A [`Replay`](super::damage::Replay), by peer, then log, then the last offset of its hole.
    Replay,
    /// A [`Hold`](super::siding::Hold), by peer, then whether it is wide, then its flow's checksums.
    Hold,
    /// By peer: the serial of the last page that passed over held facts.
    AsideServed,
    /// By peer: the serial of the last such page of the peer's that is committed here.
    AsidePulled,
    /// A [`Discarded`](super::siding::Discarded), by siding and the offset before it.
    Discarded,
    /// By peer: the furthest position that it had confirmed, before its cursor went back.
    Delivered,
    /// A consumer's [`Settings`](super::consumer::Settings), keyed as its cursor is.
    Settings,
    /// By flow: how far this zone has signed it, as of its outbox's `Signed`.
    Chain,
    /// By outbox that has taken a manifest: the offset through which the chains cover it.
    Signed,
    /// By flow: which of its signed facts have yet to come.
    Ledger,
    /// By flow and first number: a manifest whose facts may yet come.
    Manifest,
}

/// A key, or the prefix of several: a kind and a stream, then a peer, then what the kind needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(heapless::Vec<u8, KEY_BYTES_MAX>);

impl Key {
    pub fn new(kind: Kind, stream: &str) -> Self {
        Self(heapless::Vec::new()).and((kind, stream))
    }

    /// The prefix of all rows of one kind.
    pub fn all(kind: Kind) -> Self {
        Self(heapless::Vec::new()).and(kind)
    }

    /// The prefix for one log. The inbox is filed under the empty name, which no zone has.
    pub fn of_log(kind: Kind, stream: &str, log: LogName<'_>) -> Self {
        Self::new(kind, stream).and(log.peer().unwrap_or_default())
    }

    #[must_use]
    pub fn and(mut self, part: impl Serialize) -> Self {
        let used = self.0.len();
        let _ = self.0.resize(KEY_BYTES_MAX, 0);
        let added = postcard::to_slice(&part, &mut self.0[used..]).map(|added| added.len());
        let Ok(added) = added else {
            panic!("a name was let past its limit")
        };
        self.0.truncate(used + added);
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn get<V: DeserializeOwned>(&self, rows: &dyn Rows) -> Option<V> {
        let mut found = None;
        rows.scan(&self.0, &mut |_, value| {
            found = postcard::from_bytes(value).ok()
        });
        found
    }

    /// Visits the rows under this prefix: the rest of each key, its value, and any bytes after that.
    pub fn each<V: DeserializeOwned>(
        &self,
        rows: &dyn Rows,
        mut visit: impl FnMut(&[u8], V, &[u8]),
    ) {
        rows.scan(&self.0, &mut |key, value| {
            if let Ok((value, rest)) = postcard::take_from_bytes(value) {
                visit(&key[self.0.len()..], value, rest);
            }
        });
    }

    pub fn put(&self, host: &mut impl Host, value: &impl Serialize) -> Result<(), StorageError> {
        self.put_with(host, value, &[])
    }

    pub(crate) fn put_with(
        &self,
        host: &mut impl Host,
        value: &impl Serialize,
        fact: &[u8],
    ) -> Result<(), StorageError> {
        host.put_with(&self.0, &encode(value), fact)
    }

    pub fn remove(&self, host: &mut impl Host) -> Result<(), StorageError> {
        host.put(&self.0, &[])
    }

    /// The least key under this prefix that is greater than `after`. Unlike [`each`](Self::each),
    /// it lets the caller change the table between rows.
    pub fn next_under(&self, rows: &dyn Rows, after: &Self) -> Option<Self> {
        let mut next = None::<Self>;
        rows.scan(&self.0, &mut |key, _| {
            if key > after.as_bytes() && next.as_ref().is_none_or(|next| key < next.as_bytes()) {
                next = heapless::Vec::from_slice(key).ok().map(Self);
            }
        });
        next
    }

    /// What follows `prefix` in this key.
    pub fn rest<'a, T: Deserialize<'a>>(&'a self, prefix: &Self) -> Option<T> {
        postcard::from_bytes(self.0.strip_prefix(prefix.as_bytes())?).ok()
    }

    /// Stages the removal of this row, and of all under it.
    pub fn remove_all(&self, host: &mut impl Host) -> Result<(), StorageError> {
        let mut key = Self(heapless::Vec::new());
        while let Some(next) = self.next_under(host.rows(), &key) {
            next.remove(host)?;
            key = next;
        }
        Ok(())
    }
}

/// How far a consumer has confirmed a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub position: Position,
    /// An operator put it here, so a peer goes on from here whatever position it presents.
    pub is_rewound: bool,
}

impl Cursor {
    pub fn at(position: Position) -> Self {
        Self {
            position,
            is_rewound: false,
        }
    }

    pub fn key(stream: &str, log: LogName<'_>, consumer: &str) -> Key {
        Key::of_log(Kind::Cursor, stream, log).and(consumer)
    }

    /// Durably stores this cursor. How far its log has reached goes first, so that no cursor is
    /// ever past the end that a witness remembers.
    pub(crate) fn store(
        &self,
        host: &mut impl Host,
        (stream, log): (&str, LogName<'_>),
        consumer: &str,
    ) -> Result<(), StorageError> {
        let head = super::witness::note(host, stream, log)?;
        assert!(self.position.offset <= head, "no cursor passes the head");
        if let (Some(peer), "", true) = (log.peer(), consumer, host.limits().is_gateway) {
            let old = Self::of_peer(host.rows(), stream, peer).position;
            if old.offset
                > self
                    .position
                    .offset
                    .max(delivered(host.rows(), stream, peer).offset)
            {
                delivered_key(stream, peer).put(host, &old)?;
            }
        }
        Self::key(stream, log, consumer).put(host, self)?;
        host.commit()
    }

    /// The cursor of an outbox's own peer, which is a consumer from the start.
    pub fn of_peer(rows: &dyn Rows, stream: &str, peer: &str) -> Self {
        Self::key(stream, LogName::Outbox(peer), "")
            .get(rows)
            .unwrap_or_default()
    }

    /// Visits a log's stored cursors, with their consumers' names.
    pub fn each(
        rows: &dyn Rows,
        stream: &str,
        log: LogName<'_>,
        mut visit: impl FnMut(&str, Self),
    ) {
        Key::of_log(Kind::Cursor, stream, log).each(rows, |name, cursor, _| {
            if let Ok(name) = postcard::from_bytes(name) {
                visit(name, cursor);
            }
        });
    }
}

pub(crate) fn delivered_key(stream: &str, peer: &str) -> Key {
    Key::new(Kind::Delivered, stream).and(peer)
}

/// The position through which whatever is served to `peer` has reached it before.
pub(crate) fn delivered(rows: &dyn Rows, stream: &str, peer: &str) -> Position {
    delivered_key(stream, peer).get(rows).unwrap_or_default()
}

/// How far this zone has committed a peer's outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulled {
    pub position: Position,
    /// Changes whenever no fact pulled so far can come again, short of a restore.
    pub epoch: u32,
}

impl Pulled {
    pub fn key(stream: &str, peer: &str) -> Key {
        Key::new(Kind::Pulled, stream).and(peer)
    }

    /// A link's row, or the one that it starts with.
    pub fn of(rows: &dyn Rows, stream: &str, peer: &str) -> Self {
        // A restored zone's logs may name the first epochs of a link that its table does not know yet.
        let first = || Self::default().released(Rollbacks::of(rows));
        Self::key(stream, peer).get(rows).unwrap_or_else(first)
    }

    /// The same position, in an epoch far from any that the logs' records can name.
    #[must_use]
    pub(crate) fn released(self, Rollbacks(count): Rollbacks) -> Self {
        Self {
            epoch: self.epoch.wrapping_add(count.wrapping_mul(EPOCHS_APART)),
            ..self
        }
    }

    pub fn link(peer: &str) -> u32 {
        crc32(peer.as_bytes())
    }
}

/// Rises whenever the zone is known to have gone back to a copy of itself. After that, others may hold
/// positions that have its log ids but belong to a history which it has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollbacks(pub u32);

impl Rollbacks {
    pub fn key() -> Key {
        Key::new(Kind::Rollbacks, "")
    }

    pub fn of(rows: &dyn Rows) -> Self {
        Self::key().get(rows).unwrap_or_default()
    }

    /// Whether the zone has ever gone back, even if it could not yet store the count.
    pub fn has_any(rows: &dyn Rows) -> bool {
        Self::of(rows).0 > 0 || Self::is_uncounted(rows)
    }

    /// Whether it has gone back, and its links are yet to get their new epochs.
    pub(crate) fn is_uncounted(rows: &dyn Rows) -> bool {
        crate::backup::is_restored(rows) || Damage::of(rows) == Some(Damage::Lossy)
    }
}

/// The run of an outbox whose facts were appended again elsewhere, when routes changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moved {
    pub after: Offset,
    pub through: Position,
}

impl Moved {
    pub fn key(stream: &str, peer: &str) -> Key {
        Key::new(Kind::Moved, stream).and(peer)
    }

    pub fn of(rows: &dyn Rows, stream: &str, peer: &str) -> Self {
        Self::key(stream, peer).get(rows).unwrap_or_default()
    }

    /// The end of the run, if the fact after `offset` is in it. It has no tag, since it does not
    /// show that the facts arrived: a source restored to before the move must send them after all.
    pub fn skips(&self, offset: Offset) -> Option<Position> {
        let end = Position {
            tag: Tag::UNKNOWN,
            ..self.through
        };
        (self.after <= offset && offset < end.offset).then_some(end)
    }
}

/// The offset after which facts are waiting in the outbox to `peer`.
pub fn waiting_after(rows: &dyn Rows, stream: &str, peer: &str) -> Offset {
    let cursor = Cursor::of_peer(rows, stream, peer).position;
    Moved::of(rows, stream, peer)
        .skips(cursor.offset)
        .unwrap_or(cursor)
        .offset
}
