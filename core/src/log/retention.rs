//! When facts leave a log: after `keep`, or when it needs their room. They go a segment at a time.

use super::{Arrival, Context, IdIndex, Log};
use crate::{
    Fullness, Refusal,
    journal::{Front, Item, PulledFrom},
    position::Offset,
    storage::{Storage, StorageError},
};

/// Bounds the work of a restart, which reads one segment.
const SEGMENT_BYTES_MAX: u64 = 16 << 20;
/// A segment spans at most this fraction of `max_bytes`, and of `keep`.
const SEGMENTS_MIN: u32 = 8;
/// The most that a manifest's facts take, unless there is only one. They enter a log, and leave it, together.
pub(crate) const RUN_BYTES_MAX: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long confirmed facts stay, in running time; `None` is forever.
    pub keep_s: Option<u32>,
    pub max_bytes: u64,
    pub when_full: WhenFull,
}

impl Policy {
    /// A device's: confirmed facts stay until the flash is needed.
    pub const DEVICE: Self = Self {
        keep_s: None,
        max_bytes: u64::MAX,
        when_full: WhenFull::DropConfirmed,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    DropConfirmed,
    Refuse,
    DropOldest,
}

/// What the disk allows a log, as [`room`](crate::room) decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// Whether the log may take the fact at hand.
    pub is_granted: bool,
    /// Whether the disk could hold it at all, if it took the reserve.
    pub fits: bool,
    pub segment_bytes_max: u64,
    /// The size of that fact's artifacts. They leave with its segment, and so count towards its size.
    pub artifact_bytes: u64,
}

impl Room {
    /// For a medium that no other log shares.
    pub const AMPLE: Self = Self {
        is_granted: true,
        fits: true,
        segment_bytes_max: u64::MAX,
        artifact_bytes: 0,
    };
}

/// A log's oldest segment, which may make way. Of two, the greater goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spare {
    is_confirmed: bool,
    kept_s: u32,
}

/// Who still needs a log's facts, and where the log notes what it lets go. Only what is durable
/// may count here.
pub trait Holds {
    /// The offset through which the log has consumers and all of them have confirmed.
    fn confirmed(&self) -> Offset;

    /// Whether the stored position of a pulled fact's link has passed it.
    fn has_passed(&self, via: PulledFrom) -> bool;

    /// Whether the fact here took another route, so that this copy will never be sent.
    fn is_moved(&self, _offset: Offset) -> bool {
        false
    }

    /// Whether consumers may have been lost, so that nothing can be trimmed.
    fn is_frozen(&self) -> bool {
        false
    }

    /// How far the sources of the log's facts are noted; `None` if no gateway feeds it.
    fn noted(&self) -> Option<Offset> {
        None
    }

    /// Stages the last fact from each of some links, of those up to `through`.
    fn note_sources(
        &mut self,
        _through: Offset,
        _latest: &[PulledFrom],
        _scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        Ok(())
    }

    fn has_front(&self) -> bool {
        true
    }

    /// Stages where the log begins.
    fn note_front(&mut self, _front: Front, _scratch: &mut [u8]) -> Result<(), StorageError> {
        Ok(())
    }

    fn commit_notes(&mut self, _scratch: &mut [u8]) -> Result<(), StorageError> {
        Ok(())
    }
}

impl<S: Storage, I: IdIndex> Log<S, I> {
    /// Trims the confirmed facts that are older than `keep`.
    pub fn expire(&mut self, context: &mut Context<'_>) -> Result<(), StorageError> {
        let view = self.view();
        if view.segments().is_empty() {
            return Ok(());
        }
        if !context.holds.has_front() {
            context.holds.note_front(view.front(), context.scratch)?;
            context.holds.commit_notes(context.scratch)?;
        }
        while self.trim_oldest(context, false, None)?.is_ok() {}
        Ok(())
    }

    /// For at least how long no fact has come that it no longer retains, if there is any such.
    pub fn whole_for_s(&self, context: &Context<'_>) -> Option<u32> {
        let trimmed_age_s = self.view().trimmed_age_s()?;
        // Ages are counted in whole seconds.
        Some(self.age_s(context).saturating_sub(trimmed_age_s + 1))
    }

    /// The oldest segment, if `when_full` lets it go.
    pub fn spare(&mut self, context: &mut Context<'_>) -> Option<Spare> {
        let (_, spare) = self.judge_oldest(context, true).ok()?.ok()?;
        Some(spare)
    }

    /// Erases the oldest segment for its room, and says whether it could.
    pub fn make_way(&mut self, context: &mut Context<'_>) -> bool {
        self.trim_oldest(context, true, None) == Ok(Ok(()))
    }

    /// Makes room now for `bytes` of facts to come. A device erases when a stall costs it nothing.
    pub fn reserve(&mut self, bytes: usize, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.make_room(bytes, Arrival::Local, context)
    }

    /// As [`reserve`](Self::reserve), for facts that come as `arrival` does.
    pub fn reserve_for(
        &mut self,
        (bytes, arrival): (usize, Arrival),
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.run_through = Offset(0);
        self.make_room(bytes, arrival, context)
    }

    /// Leaves the active segment able to take a fact of `fact_bytes`, within the cap.
    pub(super) fn make_room(
        &mut self,
        fact_bytes: usize,
        arrival: Arrival,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let via = arrival.via();
        let is_exempt = matches!(arrival, Arrival::Moved | Arrival::SetAside(_));
        let mut max_bytes = if is_exempt {
            u64::MAX
        } else {
            context.policy.max_bytes
        };
        // A copy for a siding never takes the reserve: without room, its hold ends instead.
        let is_copy = matches!(arrival, Arrival::SetAside(_));
        if !context.room.is_granted && (is_copy || !self.may_take_reserve(via, context)) {
            return Err(Refusal::StreamFull(if context.holds.is_frozen() {
                Fullness::Frozen
            } else {
                Fullness::Disk
            }));
        }
        let cost = u64::from(self.journal.cost(fact_bytes));
        loop {
            let view = self.journal.staged();
            let is_empty = view.base().offset == view.head().offset && view.segments().count() < 2;
            let must_roll = !self.journal.fits(fact_bytes) || self.is_due_to_roll(context);
            let is_over = view.bytes() + cost > max_bytes && !is_empty;
            let is_stuck = must_roll && !self.journal.has_free_segment();
            if is_over || is_stuck {
                // The awaited fact passes the cap if it can, since those that wait for it may yet
                // be sent again. Where the medium ends, they have to go.
                match self.trim_oldest(context, true, via.filter(|_| is_stuck))? {
                    Err(Fullness::Unsettled) if !is_stuck && self.is_awaited(via) => {
                        max_bytes = u64::MAX
                    }
                    trimmed => trimmed.map_err(Refusal::StreamFull)?,
                }
            } else if must_roll {
                return Ok(self.roll()?);
            } else {
                return Ok(());
            }
        }
    }

    /// Whether the oldest segment cannot be trimmed until this pulled fact is in. Refusing it for
    /// want of room would then stop the link for good.
    fn is_awaited(&self, via: Option<PulledFrom>) -> bool {
        self.unsettled.is_some_and(|old| comes_first(via, old))
    }

    /// An awaited fact may. One that would overrun the disk waits until its link has stored the
    /// position before it, which may free room. A failed write would lose that position.
    fn may_take_reserve(&self, via: Option<PulledFrom>, context: &Context<'_>) -> bool {
        let is_next = |via: PulledFrom| {
            let offset = Offset(via.offset.0.saturating_sub(1));
            context.holds.has_passed(PulledFrom { offset, ..via })
        };
        self.is_awaited(via) && (context.room.fits || via.is_some_and(is_next))
    }

    fn is_due_to_roll(&self, context: &Context<'_>) -> bool {
        let (view, policy) = (self.journal.staged(), context.policy);
        let bytes_max = SEGMENT_BYTES_MAX.min(policy.max_bytes / u64::from(SEGMENTS_MIN));
        let bytes_max = bytes_max.min(context.room.segment_bytes_max);
        let span_s = self.age_s(context).saturating_sub(self.active_since_s);
        let bytes = u64::from(view.active_bytes()) + self.active_artifact_bytes;
        let is_in_run = view.head().offset < self.run_through
            && bytes < bytes_max.saturating_add(RUN_BYTES_MAX as u64);
        view.head().offset > view.closed_through()
            && !is_in_run
            && (bytes >= bytes_max
                || policy
                    .keep_s
                    .is_some_and(|keep_s| span_s > keep_s / SEGMENTS_MIN))
    }

    pub(super) fn roll(&mut self) -> Result<(), StorageError> {
        self.journal.begin_segment()?;
        self.journal.commit()?;
        self.active_artifact_bytes = 0;
        self.index.checkpoint(self.journal.view().head());
        Ok(())
    }

    /// The last offset of the oldest segment if that may go, for its age or for its room. If not,
    /// what holds it.
    fn judge_oldest(
        &mut self,
        context: &mut Context<'_>,
        needs_room: bool,
    ) -> Result<Result<(Offset, Spare), Fullness>, StorageError> {
        if context.holds.is_frozen() {
            return Ok(Err(Fullness::Frozen));
        }
        let view = *self.journal.staged();
        let is_active = view.segments().count() < 2;
        let (last, age_s) = self.journal.oldest_ends(context.scratch)?;
        let is_empty = last == view.base().offset;
        let is_confirmed = is_empty || context.holds.confirmed() >= last;
        // Damage can set the log's clock back. What lies ahead of it was here before this run began.
        let kept_s = (self.age_s(context).checked_sub(age_s)).unwrap_or(context.uptime_s);
        let is_expired = is_empty || context.policy.keep_s.is_some_and(|keep_s| kept_s > keep_s);
        let may_go = match context.policy.when_full {
            WhenFull::DropOldest if needs_room => true,
            WhenFull::DropConfirmed if needs_room => is_confirmed,
            _ => is_confirmed && is_expired,
        };
        Ok(if may_go && !(is_active && is_empty) {
            Ok((
                last,
                Spare {
                    is_confirmed,
                    kept_s,
                },
            ))
        } else if is_confirmed {
            Err(Fullness::Kept)
        } else {
            Err(Fullness::Unconfirmed)
        })
    }

    /// Erases the oldest segment, or says what holds it.
    fn trim_oldest(
        &mut self,
        context: &mut Context<'_>,
        needs_room: bool,
        despite: Option<PulledFrom>,
    ) -> Result<Result<(), Fullness>, StorageError> {
        let last = match self.judge_oldest(context, needs_room)? {
            Ok((last, _)) => last,
            Err(fullness) => return Ok(Err(fullness)),
        };
        if !self.is_settled(last, despite, context)? {
            return Ok(Err(Fullness::Unsettled));
        }
        if self.journal.staged().segments().count() < 2 {
            self.roll()?;
        }
        self.note_sources(last, context)?;
        let holds = &mut *context.holds;
        self.journal
            .erase_oldest(context.scratch, &mut |front, scratch| {
                holds.note_front(front, scratch)?;
                holds.commit_notes(scratch)
            })?;
        self.index.trim(last);
        Ok(Ok(()))
    }

    /// Whether no source can send any fact up to `last` again, short of a restore. Trimming such
    /// a fact would let its second copy pass for a new one. Those that wait for `despite` do not count.
    fn is_settled(
        &mut self,
        last: Offset,
        despite: Option<PulledFrom>,
        context: &mut Context<'_>,
    ) -> Result<bool, StorageError> {
        let holds = &*context.holds;
        let is_lost = |via: PulledFrom| comes_first(despite, via);
        let holds_back =
            |via: Option<PulledFrom>| via.filter(|&via| !is_lost(via) && !holds.has_passed(via));
        self.unsettled = holds_back(self.unsettled);
        if self.unsettled.is_some() {
            return Ok(false);
        }
        // Of a rising run of facts from one link, only the last needs asking about.
        let mut run: Option<PulledFrom> = None;
        let mut reader = self.journal.read_staged(context.scratch);
        while self.unsettled.is_none()
            && let Some(item) = reader.next_item()?.filter(|item| item.end().offset <= last)
        {
            if let Item::Record(record) = item
                && let Some(via) = record.stamp.via
            {
                let is_over = |run: &PulledFrom| run.link != via.link || is_lost(via);
                self.unsettled = holds_back(run.replace(via).filter(is_over));
            }
        }
        self.unsettled = self.unsettled.or(holds_back(run));
        Ok(self.unsettled.is_none())
    }
}

/// Whether the link's position must pass a new fact before it can pass an `old` one: the source
/// has been restored, or the new fact was refused the last time that it was sent.
fn comes_first(new: Option<PulledFrom>, old: PulledFrom) -> bool {
    new.is_some_and(|new| new.link == old.link && new.offset <= old.offset)
}
