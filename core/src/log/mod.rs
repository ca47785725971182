//! A log: a journal of facts with idempotent append, retention and history checks.

mod history;
mod index;
mod retention;
mod sources;

pub use history::{Standing, standing};
pub use index::{IdIndex, IndexCorrupt};
#[cfg(feature = "evidence")]
pub(crate) use retention::RUN_BYTES_MAX;
pub use retention::{Holds, Policy, Room, Spare, WhenFull};

use core::ops::RangeInclusive;

use crate::{
    Refusal, evidence,
    fact::Fact,
    journal::{
        Bookmark, Identity, Item, Journal, Marks, PulledFrom, Reader, Stamp, TornTail, View,
        Witness,
    },
    position::{Offset, Position},
    storage::{Storage, StorageError},
};

/// What a log needs from its surroundings in order to change.
pub struct Context<'a> {
    pub policy: Policy,
    pub holds: &'a mut dyn Holds,
    pub room: Room,
    /// The wall clock, where there is one.
    pub unix_ms: Option<u64>,
    /// A clock that never steps, from zero when the zone was started.
    pub uptime_s: u32,
    /// At least [`scratch_bytes`](crate::journal::scratch_bytes) for the largest fact.
    pub scratch: &'a mut [u8],
}

/// How a fact comes to a log.
#[derive(Clone, Copy, Debug)]
pub enum Arrival {
    /// From an application in this zone.
    Local,
    Pulled(PulledFrom),
    /// Pulled a second time, since its first copy was lost to damage.
    Healed,
    /// From elsewhere in this zone, where it was acknowledged already. Neither an earlier copy,
    /// which may have been passed over, nor `max_bytes` can turn it away.
    Moved,
    /// Copied to a siding from this place in the peer's outbox. Only a copy of the very same fact
    /// makes it a duplicate, and `max_bytes` cannot turn it away.
    SetAside(PulledFrom),
    /// It cannot be taken now, so it is only looked for.
    Repeated,
    /// It is known to be new, and room has been [reserved](Log::reserve_for) for it.
    Settled(Option<PulledFrom>),
}

/// What shows a fact to be its origin's.
#[derive(Clone, Copy, Debug)]
pub struct Proven<'a> {
    /// The same for all that `proof` covers.
    pub id: u64,
    pub proof: &'a [u8],
    pub is_late: bool,
}

impl Arrival {
    pub fn via(self) -> Option<PulledFrom> {
        match self {
            Self::Settled(via) => via,
            Self::Pulled(via) | Self::SetAside(via) => Some(via),
            Self::Local | Self::Healed | Self::Moved | Self::Repeated => None,
        }
    }
}

/// Where a fact is. It may be acknowledged once the log has committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub offset: Offset,
    pub duplicate: bool,
}

pub struct Log<S, I> {
    journal: Journal<S>,
    index: I,
    has_recovered: bool,
    /// Whether the index covers the whole journal.
    is_indexed: bool,
    /// The log's age when the zone was started.
    start_age_s: Option<u32>,
    /// The age of the first record in the active segment.
    active_since_s: u32,
    /// The size of the artifacts that the active segment's facts list, as far as is known.
    active_artifact_bytes: u64,
    /// The pulled fact that last held back the oldest segment.
    unsettled: Option<PulledFrom>,
    /// Where the last duplicate was. They tend to come in runs.
    bookmark: Option<Bookmark>,
    /// The proof that the record at this offset has, or shares with those just before it.
    proof: (u64, Offset),
    /// Where the facts of the last manifest would end. They stay in its segment, to be trimmed with it.
    run_through: Offset,
}

impl<S: Storage, I: IdIndex> Log<S, I> {
    /// A log that counts as failed until it has recovered. `fresh` must be random.
    pub fn new(storage: S, index: I, fresh: Identity) -> Self {
        Self {
            journal: Journal::new(storage, fresh),
            index,
            has_recovered: false,
            is_indexed: false,
            start_age_s: None,
            active_since_s: 0,
            active_artifact_bytes: 0,
            unsettled: None,
            bookmark: None,
            proof: (0, Offset(0)),
            run_through: Offset(0),
        }
    }

    /// Starts afresh from what is really stored. Staged facts may or may not be there afterwards,
    /// so whoever staged them must have been told of the failure. Until it
    /// [`is_readable`](Self::is_readable) the log looks empty.
    pub fn recover(
        &mut self,
        witness: Witness,
        scratch: &mut [u8],
    ) -> Result<Option<TornTail>, StorageError> {
        (self.is_indexed, self.bookmark, self.unsettled) = (false, None, None);
        (self.proof, self.run_through) = Default::default();
        let torn = self.journal.recover(witness, scratch)?;
        self.has_recovered = true;
        let view = self.journal.view();
        self.start_age_s.get_or_insert(view.age_s());
        let mut reader = self.journal.read_staged(scratch);
        reader.seek(view.closed_through());
        self.active_since_s = match reader.next_item()? {
            Some(Item::Record(record)) => record.stamp.age_s,
            _ => view.age_s(),
        };
        let checkpoint = self.index.resume(view.base().offset);
        self.index_from(checkpoint, scratch)?;
        Ok(torn)
    }

    /// Begins a new segment if the newest can take no more. That closes off a torn tail or a lost
    /// end. It needs room, so it is no part of recovery: a full disk must still be trimmed.
    pub fn close_tail(&mut self) -> Result<(), StorageError> {
        let is_closed = !self.view().segments().is_empty() && !self.journal.fits(0);
        if is_closed && self.journal.has_free_segment() {
            self.roll()?;
        }
        Ok(())
    }

    /// Shows that the log can be written, by beginning a segment. That also leaves behind one that
    /// takes no more writes.
    pub fn probe(&mut self) -> Result<(), StorageError> {
        if self.is_failed() {
            return Err(StorageError::Failed);
        }
        self.roll()
    }

    /// Whether the log must [`recover`](Self::recover) before it takes a fact.
    pub fn is_failed(&self) -> bool {
        self.journal.is_failed() || !self.is_indexed
    }

    /// Whether its extent is known. It may be though recovery has failed, for want of an index.
    pub fn is_readable(&self) -> bool {
        self.has_recovered
    }

    /// The committed facts.
    pub fn view(&self) -> View {
        self.journal.view()
    }

    /// Reads the committed facts, where no other handle on the storage is to be had.
    pub fn read<R>(&mut self, scratch: &mut [u8], read: impl FnOnce(&mut Reader<'_>) -> R) -> R {
        read(&mut Reader::new(
            &self.journal.view(),
            self.journal.storage(),
            scratch,
        ))
    }

    pub fn storage(&mut self) -> &mut S {
        self.journal.storage()
    }

    /// Stages a fact, or finds that it is there already. Either way only a later, successful
    /// [`commit`](Self::commit) makes that true for good.
    pub fn append(
        &mut self,
        fact: &Fact<'_>,
        arrival: Arrival,
        context: &mut Context<'_>,
    ) -> Result<Appended, Refusal> {
        self.append_with((fact, None), arrival, context)
    }

    /// As [`append`](Self::append). A proof is stored once for each run of its facts in each
    /// segment, so it lasts exactly as long as they do.
    pub fn append_with(
        &mut self,
        (fact, proven): (&Fact<'_>, Option<Proven<'_>>),
        arrival: Arrival,
        context: &mut Context<'_>,
    ) -> Result<Appended, Refusal> {
        if self.is_failed() {
            return Err(Refusal::StorageFailed);
        }
        let bytes = fact.as_bytes();
        if !matches!(arrival, Arrival::Moved | Arrival::Settled(_)) {
            // A siding takes whatever its outbox took, so it may have two facts with one key.
            let is_exact = matches!(arrival, Arrival::SetAside(_));
            match self.find((fact, is_exact), context)? {
                Some((offset, true)) => {
                    return Ok(Appended {
                        offset,
                        duplicate: true,
                    });
                }
                Some((first, false)) => return Err(Refusal::ConflictingDuplicate { first }),
                None if matches!(arrival, Arrival::Repeated) => {
                    return Err(Refusal::StreamFull(crate::Fullness::Unconfirmed));
                }
                None => {}
            }
        }
        let listed = evidence::facts_listed(fact);
        if listed.is_some() {
            self.run_through = Offset(0);
        }
        if !matches!(arrival, Arrival::Settled(_)) {
            self.make_room(self.proof_due(proven).len() + bytes.len(), arrival, context)?;
        }
        let proof = self.proof_due(proven);
        let length = (proof.len() as u16).to_le_bytes();
        let length = if proof.is_empty() { &[][..] } else { &length };
        let marks = proven.map(|proven| Marks::proven(proven.is_late, !proof.is_empty()));
        let stamp = Stamp {
            committed_at_unix_ms: context.unix_ms,
            age_s: self.age_s(context),
            via: arrival.via(),
            marks: marks.unwrap_or_default(),
        };
        let offset = (self.journal).append(stamp, &[length, proof, bytes], context.scratch)?;
        if let Some(proven) = proven {
            self.proof = (proven.id, offset);
        }
        if let Some(listed) = listed {
            self.run_through = Offset(offset.0.saturating_add(listed));
        }
        self.active_artifact_bytes += context.room.artifact_bytes;
        let view = self.journal.staged();
        if offset == view.closed_through().next() {
            self.active_since_s = stamp.age_s;
        }
        self.index
            .insert(fact.key(), offset, view.segments().end - 1);
        Ok(Appended {
            offset,
            duplicate: false,
        })
    }

    /// As [`IdIndex::lacks`], of the staged facts too.
    pub fn lacks(&self, keys: &[&[u8]]) -> u32 {
        match self.is_failed() {
            true => 0,
            false => self.index.lacks(keys),
        }
    }

    /// Makes everything staged durable, in one sync.
    pub fn commit(&mut self) -> Result<(), StorageError> {
        self.journal.commit()
    }

    /// The proof that the next record must hold, which is none if it goes on a run.
    fn proof_due<'p>(&self, proven: Option<Proven<'p>>) -> &'p [u8] {
        let view = self.journal.staged();
        let head = view.head().offset;
        let is_due = |it: &Proven<'_>| self.proof != (it.id, head) || head == view.closed_through();
        proven.filter(is_due).map_or(&[], |proven| proven.proof)
    }

    fn age_s(&self, context: &Context<'_>) -> u32 {
        self.start_age_s
            .unwrap_or(0)
            .saturating_add(context.uptime_s)
    }

    /// The first retained fact with the key of `fact`, and whether it has the same content, which
    /// it must if the search `is_exact`.
    fn find(
        &mut self,
        (fact, is_exact): (&Fact<'_>, bool),
        Context { holds, scratch, .. }: &mut Context<'_>,
    ) -> Result<Option<(Offset, bool)>, StorageError> {
        for _ in 0..2 {
            let mut found = Ok(None);
            let (journal, bookmark) = (&mut self.journal, &mut self.bookmark);
            let answered = self.index.candidates(fact.key(), &mut |offsets| {
                let Ok(earlier) = found else { return };
                let here = search(
                    &mut journal.read_staged(scratch),
                    bookmark,
                    offsets,
                    (fact, is_exact),
                    &**holds,
                );
                found = here.map(|here| here.into_iter().chain(earlier).min());
            });
            match answered {
                Ok(()) => return found,
                Err(IndexCorrupt) => {
                    self.journal.commit()?;
                    self.index.clear();
                    self.index_from(Position::ORIGIN, scratch)?;
                }
            }
        }
        Err(StorageError::Failed)
    }

    /// Brings the index up to date from `checkpoint`, or from nothing if that is not of this log.
    fn index_from(&mut self, checkpoint: Position, scratch: &mut [u8]) -> Result<(), StorageError> {
        self.is_indexed = false;
        let mut reader = self.journal.read_staged(scratch);
        let mut reached = checkpoint;
        if standing(&mut reader, checkpoint)? != Standing::Retained {
            self.index.clear();
            reached = reader.view().base();
            self.index.trim(reached.offset);
        }
        let segments = reader.view().segments();
        let window_start = segments.end.saturating_sub(self.index.window_segments());
        let after = match window_start > segments.start {
            true => reader.last_in(window_start - 1)?,
            false => reached.offset,
        };
        reader.seek(after);
        let mut segment = None;
        while let Some((item, in_segment)) = reader.next_in_segment()? {
            if segment
                .replace(in_segment)
                .is_some_and(|before| before != in_segment)
            {
                self.index.checkpoint(reached);
            }
            reached = item.end();
            if let Some(fact) = stored_fact(&item) {
                self.index.insert(fact.key(), reached.offset, in_segment);
            }
        }
        self.is_indexed = true;
        Ok(())
    }
}

/// The fact in a log's record.
pub fn stored_fact<'a>(item: &Item<'a>) -> Option<Fact<'a>> {
    match item {
        Item::Record(record) => Fact::decode_stored(record.payload).ok(),
        Item::Gap(..) => None,
    }
}

fn search(
    reader: &mut Reader<'_>,
    bookmark: &mut Option<Bookmark>,
    offsets: RangeInclusive<Offset>,
    (fact, is_exact): (&Fact<'_>, bool),
    holds: &dyn Holds,
) -> Result<Option<(Offset, bool)>, StorageError> {
    let mut reached = offsets.start().previous();
    reader.resume(reached, *bookmark)?;
    while reached < *offsets.end()
        && let Some(item) = reader.next_item()?
    {
        reached = item.end().offset;
        if let Some(stored) = stored_fact(&item).filter(|stored| stored.key() == fact.key())
            && !holds.is_moved(reached)
            && let is_same = stored.same_content(fact)
            && (is_same || !is_exact)
        {
            *bookmark = reader.bookmark();
            return Ok(Some((reached, is_same)));
        }
    }
    Ok(None)
}
