//! The entries of a page: a run of a log, as it goes over a link.

use core::marker::PhantomData;

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    fact::Fact,
    journal::{Item, Reader, Record},
    link::clock::{self, Dating},
    position::{Gap, GapReason, LogId, Offset, Position, Tag},
    route::DEVICE_FACT_BYTES_MAX,
    storage::StorageError,
    zone::siding::Serial,
    zone::state::Moved,
};

pub const PAGE_BYTES_MAX: usize = 4 << 20;
pub const PAGE_FACTS_MAX: usize = 10_000;
/// The most that an entry takes besides its fact.
pub const ENTRY_BYTES_MAX: usize = 20;

/// Bytes that break the protocol. The link is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl core::fmt::Display for Malformed {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("the peer sent a malformed message")
    }
}

impl core::error::Error for Malformed {}

/// Decodes a value from the front of `bytes`, in its shortest encoding only.
pub(crate) fn take<'a, T: Serialize + Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), Malformed> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Malformed)?;
    let size = postcard::serialize_with_flavor(&value, postcard::ser_flavors::Size::default());
    if size == Ok(bytes.len() - rest.len()) {
        Ok((value, rest))
    } else {
        Err(Malformed)
    }
}

/// Every entry ends in a position, so that a page can be committed in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry<'a> {
    Fact {
        tag: Tag,
        #[serde(serialize_with = "as_bytes")]
        fact: &'a [u8],
    },
    Gap {
        last: Offset,
        tag: Tag,
        reason: GapReason,
    },
    /// Facts that took another route. Nothing is missing.
    Moved { last: Offset },
    /// Facts of held flows, which come from a siding. The tag is the last one's. Since version 2.
    SetAside {
        count: u16,
        tag: Tag,
        serial: Serial,
    },
    /// A fact that this link, or one before it, has carried already. Since version 2.
    Redelivered {
        tag: Tag,
        #[serde(serialize_with = "as_bytes")]
        fact: &'a [u8],
    },
}

/// The same bytes as serde's default for a slice, but copied at once.
fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> Entry<'a> {
    pub fn fact(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Fact { fact, .. } | Self::Redelivered { fact, .. } => Some(fact),
            Self::Gap { .. } | Self::Moved { .. } | Self::SetAside { .. } => None,
        }
    }

    /// The entry's last offset, given the one before it.
    pub fn last(&self, after: Offset) -> Offset {
        match *self {
            Self::Fact { .. } | Self::Redelivered { .. } => after.next(),
            Self::Gap { last, .. } | Self::Moved { last, .. } => last,
            Self::SetAside { count, .. } => Offset(after.0.saturating_add(count.into())),
        }
    }

    pub fn end(&self, log: LogId, after: Offset) -> Position {
        let tag = match *self {
            Self::Fact { tag, .. }
            | Self::Redelivered { tag, .. }
            | Self::Gap { tag, .. }
            | Self::SetAside { tag, .. } => tag,
            Self::Moved { .. } => Tag::UNKNOWN,
        };
        Position::new(log, self.last(after), tag)
    }
}

/// Decodes the entries that follow a message. It ends after the first error.
#[derive(Clone)]
pub struct Entries<'a, T>(&'a [u8], PhantomData<T>);

impl<'a, T> Entries<'a, T> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes, PhantomData)
    }
}

impl<'a, T: Serialize + Deserialize<'a>> Iterator for Entries<'a, T> {
    type Item = Result<T, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = core::mem::take(&mut self.0);
        (!bytes.is_empty()).then(|| {
            let (entry, rest) = take(bytes)?;
            self.0 = rest;
            Ok(entry)
        })
    }
}

/// How the facts of a page are put to its receiver.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delivery {
    /// To one that takes marks, and that had once confirmed the outbox through this offset.
    pub marked_through: Option<Offset>,
    /// To a device, at this time by the gateway's clock.
    pub now_unix_ms: Option<u64>,
    /// From a device.
    pub dating: Option<Dating>,
}

/// Writes entries until it has `bytes_max` of them. The first may be larger.
pub struct PageWriter<'a> {
    out: &'a mut [u8],
    bytes_max: usize,
    bytes: usize,
    entries: usize,
    pub(crate) delivery: Delivery,
}

impl<'a> PageWriter<'a> {
    pub fn new(out: &'a mut [u8], bytes_max: usize) -> Self {
        Self {
            out,
            bytes_max: bytes_max.min(PAGE_BYTES_MAX),
            bytes: 0,
            entries: 0,
            delivery: Delivery::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes
    }

    /// Adds an entry, if there is room for it.
    pub fn push(&mut self, entry: &impl Serialize) -> bool {
        let end = if self.entries == 0 {
            self.out.len()
        } else {
            self.bytes_max.min(self.out.len())
        };
        let room = self
            .out
            .get_mut(self.bytes..end)
            .filter(|_| self.entries < PAGE_FACTS_MAX);
        let Some(Ok(written)) = room.map(|room| postcard::to_slice(entry, room)) else {
            return false;
        };
        self.bytes += written.len();
        self.entries += 1;
        true
    }

    /// As [`fill`](Self::fill), from an outbox whose `moved` facts are passed over.
    pub(crate) fn fill_around(
        &mut self,
        reader: &mut Reader<'_>,
        moved: Moved,
        (after, last): (Offset, Offset),
        gap: &mut Option<Gap>,
    ) -> Result<Offset, StorageError> {
        if let Some(end) = moved.skips(after) {
            self.push(&Entry::Moved { last: end.offset });
            return Ok(end.offset);
        }
        reader.seek(after);
        let last = if after < moved.after {
            moved.after.min(last)
        } else {
            last
        };
        let reached = self.fill(reader, after, last, gap)?;
        if reached == after && after < last {
            return Err(StorageError::Failed);
        }
        Ok(reached)
    }

    /// Adds what `reader` has next, after `after` and through `last`, and returns the offset
    /// reached. A page ends with its first gap, which is noted in `gap`.
    pub(crate) fn fill(
        &mut self,
        reader: &mut Reader<'_>,
        mut after: Offset,
        last: Offset,
        gap: &mut Option<Gap>,
    ) -> Result<Offset, StorageError> {
        while after < last && gap.is_none() {
            let item = match reader.next_item() {
                Ok(Some(item)) => item,
                Err(error) if self.entries == 0 => return Err(error),
                // What comes before an unreadable segment is still sent.
                Ok(None) | Err(_) => break,
            };
            let Position { offset, tag, .. } = item.end();
            let (entry, missing) = match item {
                Item::Record(record) => self.entry(record),
                Item::Gap(gap, _) => {
                    let (last, reason) = (offset, gap.reason);
                    (Entry::Gap { last, tag, reason }, Some(gap))
                }
            };
            let has_room = match (entry, self.date_of(&item)) {
                (Entry::Fact { tag, fact }, Some(unix_ms)) => self.push_dated(tag, fact, unix_ms),
                _ => self.push(&entry),
            };
            if !has_room {
                break;
            }
            (after, *gap) = (offset, missing);
        }
        Ok(after)
    }

    /// A record's entry, and the gap that it is, if it is withheld.
    fn entry<'r>(&self, record: Record<'r>) -> (Entry<'r>, Option<Gap>) {
        let (Position { offset, tag, .. }, fact) = (record.position, record.payload);
        let has_expired = |now| Fact::decode_stored(fact).is_ok_and(|fact| fact.has_expired(now));
        let is_repeat = |through| offset <= through || record.stamp.is_redelivered();
        if self.delivery.now_unix_ms.is_some_and(has_expired) {
            // Every device knows this reason.
            let (last, reason) = (offset, GapReason::Skipped);
            let gap = Gap::between(offset.previous(), offset, GapReason::Expired);
            (Entry::Gap { last, tag, reason }, gap)
        } else if self.delivery.marked_through.is_some_and(is_repeat) {
            (Entry::Redelivered { tag, fact }, None)
        } else {
            (Entry::Fact { tag, fact }, None)
        }
    }

    /// When a device's record was appended, if that is known.
    fn date_of(&self, item: &Item<'_>) -> Option<u64> {
        let (Some(dating), Item::Record(record)) = (&self.delivery.dating, item) else {
            return None;
        };
        dating.unix_ms(record.position.offset, record.stamp.committed_at_unix_ms?)
    }

    /// Adds a device's fact, with this time unless it has one of its own.
    #[inline(never)]
    fn push_dated(&mut self, tag: Tag, fact: &[u8], unix_ms: u64) -> bool {
        let (mut buffer, mut fact) = ([0; DEVICE_FACT_BYTES_MAX], fact);
        if let Some(copy) = buffer.get_mut(..fact.len()) {
            copy.copy_from_slice(fact);
            let len = clock::date(&mut buffer, fact.len(), unix_ms);
            fact = &buffer[..len];
        }
        self.push(&Entry::Fact { tag, fact })
    }
}
