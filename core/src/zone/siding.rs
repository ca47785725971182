//! Where a flow waits while the next zone cannot take it, so that the flows behind it go on.
//!
//! A siding is an outbox of its own, named `PEER//N`, which the peer pulls as a link of its own. It
//! pauses and resumes as any link does. While a flow has a [`Hold`], its facts still enter the peer's
//! outbox, and are copied to the siding as they come up to be served.

use core::fmt::Write;

use serde::{Deserialize, Serialize};

use super::{
    Alert, Event, Host, Role,
    state::{Cursor, Key, Kind, Rollbacks, waiting_after},
    witness,
};
use crate::{
    Refusal,
    checksum::crc32,
    fact::{Fact, ZONE_BYTES_MAX},
    journal::PulledFrom,
    log::{Appended, Arrival},
    position::{Gap, GapReason, Offset, Position},
    route::{LogName, lies_in},
    storage::StorageError,
    table::Rows,
};

/// For each peer in each stream. Past this many, flows share one.
pub const SIDINGS_MAX: u8 = 32;
/// Senders can invent names, so the flows between two configured zones take at most this many
/// sidings, and this many holds. The rest of their flows are then held as one.
const PAIR_SIDINGS_MAX: u32 = 24;
const PAIR_HOLDS_MAX: usize = 256;
/// No zone's name has it.
const MARK: &str = "//";
pub const NAME_BYTES_MAX: usize = ZONE_BYTES_MAX + MARK.len() + 2;

pub type Name = heapless::String<NAME_BYTES_MAX>;
/// An origin and a destination.
pub type Flow<'a> = (&'a str, &'a str);

pub fn name(peer: &str, slot: u8) -> Name {
    let mut name = Name::new();
    write!(name, "{peer}{MARK}{slot}").expect("the peer's name and the slot were checked");
    name
}

/// The peer that an outbox or a link of this name is for, and its slot if it is a siding.
pub fn split(name: &str) -> (&str, Option<u8>) {
    match name.split_once(MARK) {
        Some((peer, slot)) => (peer, slot.parse().ok()),
        None => (name, None),
    }
}

pub fn peer_of(name: &str) -> &str {
    split(name).0
}

pub fn is_siding(log: LogName<'_>) -> bool {
    log.peer().is_some_and(|name| split(name).1.is_some())
}

/// A flow that is set aside. In its row, the flow's names follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub slot: u8,
    /// The offset in the peer's outbox of the first fact that was set aside.
    pub since: Offset,
    /// Whether it is for every flow between zones that nest in those two.
    pub is_wide: bool,
}

/// Names a page that passed over held facts. The peer presents the last that it has committed,
/// which is how a restored zone learns of copies that it no longer has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serial {
    /// Drawn again after a rollback, so that no serial of one history passes for another's.
    run: u32,
    count: u32,
}

/// The serials that a peer has been served.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Served {
    pub last: Serial,
    /// Where the run before it ended. The peer may have yet to commit a page of the new one.
    before: Serial,
    /// The zone's, when the run began.
    rollbacks: Rollbacks,
}

/// The holds on the outbox to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Sidings<'a> {
    pub stream: &'a str,
    pub peer: &'a str,
}

impl Sidings<'_> {
    fn prefix(&self) -> Key {
        Key::new(Kind::Hold, self.stream).and(self.peer)
    }

    /// Two flows may have the same key, so a row counts only for the names in it.
    fn key(&self, is_wide: bool, (from, to): Flow<'_>) -> Key {
        let sums = [from, to].map(|zone| crc32(zone.as_bytes()));
        self.prefix().and((is_wide, sums))
    }

    pub fn each(&self, rows: &dyn Rows, visit: impl FnMut(Flow<'_>, Hold)) {
        each_under(&self.prefix(), rows, visit);
    }

    pub fn count(&self, rows: &dyn Rows) -> usize {
        let mut count = 0;
        self.each(rows, |_, _| count += 1);
        count
    }

    pub fn hold_of(&self, rows: &dyn Rows, flow: Flow<'_>) -> Option<Hold> {
        let mut found = None;
        each_under(&self.key(false, flow), rows, |held, hold| {
            found = (held == flow).then_some(hold);
        });
        if found.is_none() {
            each_under(&self.prefix().and(true), rows, |held, hold| {
                if covers(held, flow) && found.is_none_or(|first: Hold| hold.since < first.since) {
                    found = Some(hold);
                }
            });
        }
        found
    }

    /// Whether a siding exists, and its peer has all that it holds.
    pub(crate) fn is_drained(&self, host: &mut impl Host, slot: u8) -> bool {
        let name = name(self.peer, slot);
        let head = host.view(LogName::Outbox(&name)).map(|it| it.head().offset);
        head.is_ok_and(|head| waiting_after(host.rows(), self.stream, &name) >= head)
    }

    /// A siding that exists, and that no flow is using.
    pub fn free_slot(&self, host: &mut impl Host) -> Option<u8> {
        let mut used = 0u32;
        self.each(host.rows(), |_, hold| used |= 1 << hold.slot);
        (0..SIDINGS_MAX).find(|&slot| used & 1 << slot == 0 && self.is_drained(host, slot))
    }

    /// Durably sets aside the flow whose fact at `since` is the first in the outbox that the peer lacks.
    pub(crate) fn hold(
        &self,
        host: &mut impl Host,
        flow: Flow<'_>,
        since: Offset,
    ) -> Result<(), StorageError> {
        if self.hold_of(host.rows(), flow).is_some() {
            return Ok(());
        }
        let pair = (host.configured(flow.0), host.configured(flow.1));
        let (mut holds, mut slots, mut is_wide) = (0, 0u32, false);
        self.each(host.rows(), |held, hold| {
            if covers(pair, held) {
                (holds, slots) = (holds + 1, slots | 1 << hold.slot);
            }
        });
        each_under(&self.key(false, flow), host.rows(), |_, _| is_wide = true);
        is_wide |= holds >= PAIR_HOLDS_MAX;
        let own = (slots.count_ones() < PAIR_SIDINGS_MAX).then(|| self.free_slot(host));
        let exists = |&slot: &u8| host.view(LogName::Outbox(&name(self.peer, slot))).is_ok();
        let slot = (own.flatten())
            .or(slots.checked_ilog2().map(|slot| slot as u8))
            .or_else(|| (0..SIDINGS_MAX).rfind(exists))
            .ok_or(StorageError::Failed)?;

        let (held, mut names) = (if is_wide { pair } else { flow }, [0; 2 * NAME_BYTES_MAX]);
        let names = postcard::to_slice(&held, &mut names).expect("room for two names");
        let hold = Hold {
            slot,
            since,
            is_wide,
        };
        self.key(is_wide, held).put_with(host, &hold, names)?;
        host.commit()
    }

    /// Stages a copy of the outbox's fact at `offset`, unless the siding has one.
    pub(crate) fn copy(
        &self,
        host: &mut impl Host,
        slot: u8,
        fact: &Fact<'_>,
        (offset, is_redelivered): (Offset, bool),
    ) -> Result<Appended, Refusal> {
        let via = PulledFrom {
            link: 0,
            epoch: Rollbacks::of(host.rows()).0,
            offset,
            is_redelivered,
        };
        let siding = name(self.peer, slot);
        host.append(LogName::Outbox(&siding), fact, Arrival::SetAside(via))
    }

    /// Whether the outbox can no longer come to the fact that was copied `via` it, short of a restore.
    /// Until then the copy must stay, or a second one would pass for a new fact.
    pub(super) fn has_passed(&self, rows: &dyn Rows, via: PulledFrom) -> bool {
        via.epoch != Rollbacks::of(rows).0
            || waiting_after(rows, self.stream, self.peer) >= via.offset
    }

    /// Durably ends every hold whose siding has drained, or `only` one. The peer must have confirmed
    /// the outbox past every fact that they have set aside.
    pub(crate) fn release(
        &self,
        host: &mut impl Host,
        only: Option<Hold>,
    ) -> Result<(), StorageError> {
        let (holds, mut key) = (self.prefix(), self.prefix());
        while let Some(next) = holds.next_under(host.rows(), &key) {
            let hold: Option<Hold> = next.get(host.rows());
            if hold.is_none_or(|hold| {
                only.is_none_or(|only| only == hold) && self.is_drained(host, hold.slot)
            }) {
                next.remove(host)?;
            }
            key = next;
        }
        host.commit()
    }

    fn serial_key(&self) -> Key {
        Key::new(Kind::AsideServed, self.stream).and(self.peer)
    }

    fn served(&self, rows: &dyn Rows) -> Served {
        self.serial_key().get(rows).unwrap_or_default()
    }

    /// What will have been served after the next page that passes over facts.
    pub(crate) fn next_served(&self, host: &mut impl Host) -> Served {
        let (mut served, rollbacks) = (self.served(host.rows()), Rollbacks::of(host.rows()));
        if served.rollbacks != rollbacks || matches!(served.last.count, 0 | u32::MAX) {
            let run = host.random();
            served = Served {
                last: Serial { run, count: 0 },
                before: served.last,
                rollbacks,
            };
        }
        served.last.count += 1;
        served
    }

    /// Whether the peer has passed over facts that this zone, since restored, may have no copies
    /// of. If so the run ends, since the zone may not know that it has gone back.
    pub(crate) fn is_foreign(&self, host: &mut impl Host, presented: Serial) -> bool {
        let Served { last, before, .. } = self.served(host.rows());
        let is_within = |end: Serial| presented.run == end.run && presented.count <= end.count;
        let is_foreign = presented.count > 0 && !is_within(last) && !is_within(before);
        if is_foreign && last.count > 0 {
            // A zone that cannot write must still drain.
            let _ = self.serial_key().remove(host).and_then(|()| host.commit());
        }
        is_foreign
    }

    /// Makes the copies in the `slots` that are set durable, and only then the next serial.
    pub(crate) fn commit_copies(
        &self,
        host: &mut impl Host,
        (slots, served): (u32, Served),
    ) -> Result<(), StorageError> {
        host.commit()?;
        // They are the only ones that will be sent, so their loss must show.
        for slot in (0..SIDINGS_MAX).filter(|slot| slots & 1 << slot != 0) {
            witness::note(host, self.stream, LogName::Outbox(&name(self.peer, slot)))?;
        }
        self.serial_key().put(host, &served)?;
        host.commit()
    }
}

fn each_under(prefix: &Key, rows: &dyn Rows, mut visit: impl FnMut(Flow<'_>, Hold)) {
    prefix.each(rows, |_, hold, names| {
        if let Ok(flow) = postcard::from_bytes(names) {
            visit(flow, hold);
        }
    });
}

fn covers(outer: Flow<'_>, flow: Flow<'_>) -> bool {
    lies_in(flow.0, outer.0) && lies_in(flow.1, outer.1)
}

/// The siding that `fact` would go on to from `log`.
pub(crate) fn slot_for(
    host: &impl Host,
    (stream, log): (&str, LogName<'_>),
    fact: &Fact<'_>,
) -> Option<u8> {
    let peer = log.peer().filter(|_| host.has_sidings())?;
    let hold = Sidings { stream, peer }.hold_of(host.rows(), (fact.from_zone(), fact.to_zone()));
    hold.map(|hold| hold.slot)
}

/// The name of that siding.
pub fn siding_for(host: &impl Host, log: (&str, LogName<'_>), fact: &Fact<'_>) -> Option<Name> {
    Some(name(log.1.peer()?, slot_for(host, log, fact)?))
}

/// Whether no flow of the outbox `log` is held in this siding any more.
pub(super) fn is_released(host: &impl Host, (stream, log): (&str, LogName<'_>), slot: u8) -> bool {
    let (peer, mut is_used) = (log.peer().unwrap_or_default(), false);
    Sidings { stream, peer }.each(host.rows(), |_, hold| is_used |= hold.slot == slot);
    !is_used
}

/// Stages a new fact, unless its flow's siding is full. That is what passes a hold one hop back.
pub(crate) fn enter(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    fact: &Fact<'_>,
    arrival: Arrival,
) -> Result<Appended, Refusal> {
    if let Some(siding) = siding_for(host, (stream, log), fact)
        && let Err(full @ Refusal::StreamFull(_)) = host.reserve(
            LogName::Outbox(&siding),
            fact.as_bytes().len(),
            Arrival::Local,
        )
    {
        return match host.append(log, fact, Arrival::Repeated) {
            Err(Refusal::StreamFull(_)) => Err(full),
            known => known,
        };
    }
    host.append(log, fact, arrival)
}

/// A run of a siding that an operator has discarded. Its peer is given a gap in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discarded {
    pub after: Offset,
    pub through: Position,
}

impl Discarded {
    pub fn each(rows: &dyn Rows, stream: &str, siding: &str, mut visit: impl FnMut(Self)) {
        let runs = Key::new(Kind::Discarded, stream).and(siding);
        runs.each(rows, |_, run, _| visit(run));
    }

    /// The gap that a peer who has got to `offset` is given, and where it ends.
    pub(crate) fn after(
        rows: &dyn Rows,
        (stream, siding): (&str, &str),
        offset: Offset,
    ) -> Option<(Gap, Position)> {
        let mut end = None::<Position>;
        Self::each(rows, stream, siding, |run| {
            if run.after <= offset && end.is_none_or(|end| end.offset < run.through.offset) {
                end = Some(run.through);
            }
        });
        Gap::between(offset, end?.offset, GapReason::Skipped).zip(end)
    }
}

/// The offset after which an outbox or a siding has facts that its peer is still to be sent.
pub fn sendable_after(rows: &dyn Rows, stream: &str, name: &str) -> Offset {
    let after = waiting_after(rows, stream, name);
    Discarded::after(rows, (stream, name), after).map_or(after, |(_, end)| end.offset)
}

/// Durably gives up what waits in a siding, which is a gap, and says how many facts that is.
pub fn discard(host: &mut impl Host, stream: &str, siding: &str) -> Result<u64, StorageError> {
    let log = LogName::Outbox(siding);
    let (view, cursor) = (
        host.view(log)?,
        Cursor::of_peer(host.rows(), stream, siding),
    );
    let (after, through) = (cursor.position.offset, view.head());
    let sent = sendable_after(host.rows(), stream, siding).max(view.base().offset);
    if let Some(gap) = Gap::between(sent, through.offset, GapReason::Skipped) {
        witness::note(host, stream, log)?;
        let key = Key::new(Kind::Discarded, stream).and((siding, after));
        key.put(host, &Discarded { after, through })?;
        host.raise(Alert {
            peer: siding,
            role: Role::Source,
            event: Event::Gap(gap),
        })?;
        host.commit()?;
    }
    Ok(through.offset.since(sent))
}
