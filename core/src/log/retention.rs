//! When facts leave a log: after `keep`, or when it needs their room. They go a segment at a time.

use super::{Arrival, Context, IdIndex, Log};
use crate::{
    Fullness, Refusal,
    journal::{Item, Via},
    position::Offset,
    storage::{Storage, StorageError},
};

/// Bounds the work of a restart, which reads one segment.
const SEGMENT_BYTES_MAX: u64 = 16 << 20;
/// A segment spans at most this fraction of `max_bytes`, and of `keep`.
const SEGMENTS_MIN: u32 = 8;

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

/// Who still needs a log's facts. Only what is durable may count here.
pub trait Holds {
    /// The offset through which the log has consumers and all of them have confirmed.
    fn confirmed(&self) -> Offset;

    /// Whether the stored position of a pulled fact's link has passed it.
    fn has_passed(&self, via: Via) -> bool;

    /// Whether the fact here took another route, so that this copy will never be sent.
    fn is_moved(&self, _offset: Offset) -> bool {
        false
    }
}

impl<S: Storage, I: IdIndex> Log<S, I> {
    /// Trims the confirmed facts that are older than `keep`.
    pub fn expire(&mut self, context: &mut Context<'_>) -> Result<(), StorageError> {
        while self.trim_oldest(context, None)?.is_ok() {}
        Ok(())
    }

    /// Makes room now for `bytes` of facts to come. A device erases when a stall costs it nothing.
    pub fn reserve(&mut self, bytes: usize, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.make_room(bytes, Arrival::Local, context)
    }

    /// Leaves the active segment able to take a fact of `fact_bytes`, within the cap.
    pub(super) fn make_room(
        &mut self,
        fact_bytes: usize,
        arrival: Arrival,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let max_bytes = match arrival {
            Arrival::Moved => u64::MAX,
            Arrival::Local | Arrival::Pulled(_) => context.policy.max_bytes,
        };
        let cost = u64::from(self.journal.cost(fact_bytes));
        loop {
            let view = self.journal.staged();
            let is_empty = view.base().offset == view.head().offset && view.segments().count() < 2;
            let must_roll = !self.journal.fits(fact_bytes) || self.is_due_to_roll(context);
            let is_over = view.bytes() + cost > max_bytes && !is_empty;
            if is_over || (must_roll && !self.journal.has_free_segment()) {
                self.trim_oldest(context, Some(arrival))?
                    .map_err(Refusal::StreamFull)?;
            } else if must_roll {
                return Ok(self.roll()?);
            } else {
                return Ok(());
            }
        }
    }

    fn is_due_to_roll(&self, context: &Context<'_>) -> bool {
        let (view, policy) = (self.journal.staged(), context.policy);
        let bytes_max = SEGMENT_BYTES_MAX.min(policy.max_bytes / u64::from(SEGMENTS_MIN));
        let span_s = self.age_s(context).saturating_sub(self.active_since_s);
        view.head().offset > view.closed_through()
            && (u64::from(view.active_bytes()) >= bytes_max
                || policy
                    .keep_s
                    .is_some_and(|keep_s| span_s > keep_s / SEGMENTS_MIN))
    }

    pub(super) fn roll(&mut self) -> Result<(), StorageError> {
        self.journal.begin_segment()?;
        self.journal.commit()?;
        self.index.checkpoint(self.journal.view().head());
        Ok(())
    }

    /// Erases the oldest segment, for its age or for a `newcomer`'s sake, or says what holds it.
    fn trim_oldest(
        &mut self,
        context: &mut Context<'_>,
        newcomer: Option<Arrival>,
    ) -> Result<Result<(), Fullness>, StorageError> {
        let view = *self.journal.staged();
        let is_active = view.segments().count() < 2;
        let (last, age_s) = self.journal.oldest_ends(context.scratch)?;
        let is_empty = last == view.base().offset;
        let is_confirmed = is_empty || context.holds.confirmed() >= last;
        let kept_s = self.age_s(context).saturating_sub(age_s);
        let is_expired = is_empty || context.policy.keep_s.is_some_and(|keep_s| kept_s > keep_s);
        let may_go = match context.policy.when_full {
            WhenFull::DropOldest if newcomer.is_some() => true,
            WhenFull::DropConfirmed if newcomer.is_some() => is_confirmed,
            _ => is_confirmed && is_expired,
        };
        if !may_go || (is_active && is_empty) {
            return Ok(Err(if is_confirmed {
                Fullness::Kept
            } else {
                Fullness::Unconfirmed
            }));
        }
        if !self.is_settled(last, newcomer.and_then(Arrival::via), context)? {
            return Ok(Err(Fullness::Unsettled));
        }
        if is_active {
            self.roll()?;
        }
        self.journal.erase_oldest(context.scratch)?;
        self.index.trim(last);
        Ok(Ok(()))
    }

    /// Whether no source can send any fact up to `last` again, short of a restore. Trimming such
    /// a fact would let its second copy pass for a new one.
    fn is_settled(
        &mut self,
        last: Offset,
        newcomer: Option<Via>,
        context: &mut Context<'_>,
    ) -> Result<bool, StorageError> {
        let holds = context.holds;
        // A new fact at an offset that its source has used before: the source has lost the others.
        let is_lost =
            |via: Via| newcomer.is_some_and(|new| new.link == via.link && new.offset <= via.offset);
        let holds_back =
            |via: Option<Via>| via.filter(|&via| !is_lost(via) && !holds.has_passed(via));
        self.unsettled = holds_back(self.unsettled);
        if self.unsettled.is_some() {
            return Ok(false);
        }
        // Of a rising run of facts from one link, only the last needs asking about.
        let mut run: Option<Via> = None;
        let mut reader = self.journal.read_staged(context.scratch);
        while self.unsettled.is_none()
            && let Some(item) = reader.next_item()?.filter(|item| item.end().offset <= last)
        {
            if let Item::Record(record) = item
                && let Some(via) = record.stamp.via
            {
                let is_over = |run: &Via| run.link != via.link || is_lost(via);
                self.unsettled = holds_back(run.replace(via).filter(is_over));
            }
        }
        self.unsettled = self.unsettled.or(holds_back(run));
        Ok(self.unsettled.is_none())
    }
}
