//! Notes which of each source's facts a log is done with, so that healing never brings those back.

use heapless::Vec;

use super::{Context, IdIndex, Log};
use crate::{
    journal::{Item, PulledFrom},
    position::Offset,
    storage::{Storage, StorageError},
};

/// How many links are gathered before they are noted.
const LINKS_MAX: usize = 8;
/// Bounds the reading that one call of [`Log::note_confirmed`] does.
const STEP_FACTS_MAX: u64 = 20_000;
/// Fewer than this wait until the log is quiet, since a note writes as much as a small fact.
const BUSY_FACTS_MIN: u64 = 128;

impl<S: Storage, I: IdIndex> Log<S, I> {
    /// Notes some of the facts that have been confirmed since the last call, and says whether
    /// more remain.
    pub fn note_confirmed(
        &mut self,
        is_quiet: bool,
        context: &mut Context<'_>,
    ) -> Result<bool, StorageError> {
        let Some(noted) = context.holds.noted() else {
            return Ok(false);
        };
        let (confirmed, base) = (context.holds.confirmed(), self.view().base().offset);
        if !is_quiet && confirmed.since(noted) < BUSY_FACTS_MIN {
            return Ok(false);
        }
        let through = confirmed.min(Offset(noted.max(base).0.saturating_add(STEP_FACTS_MAX)));
        self.note_sources(through, context)?;
        Ok(through < confirmed)
    }

    /// Tells the holds of the last fact from each link, up to `through`.
    #[inline(never)]
    pub(super) fn note_sources(
        &mut self,
        through: Offset,
        context: &mut Context<'_>,
    ) -> Result<(), StorageError> {
        let Some(noted) = context.holds.noted() else {
            return Ok(());
        };
        let through = through.min(self.view().head().offset);
        let mut reached = noted.max(self.view().base().offset);
        while reached < through {
            let mut latest = Vec::<PulledFrom, LINKS_MAX>::new();
            let mut reader = self.journal.read_staged(context.scratch);
            reader.seek(reached);
            while reached < through
                && !latest.is_full()
                && let Some(item) = reader.next_item()?
            {
                reached = item.end().offset.min(through);
                if let Item::Record(record) = item
                    && let Some(via) = record.stamp.via
                {
                    latest.retain(|earlier| earlier.link != via.link);
                    let _ = latest.push(via);
                }
            }
            (context.holds).note_sources(reached, &latest, context.scratch)?;
        }
        context.holds.commit_notes(context.scratch)
    }
}
