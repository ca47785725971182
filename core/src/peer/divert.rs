//! Takes the facts of held flows out of a page, at its source.

use super::page::{Entry, take};
use crate::{
    Refusal,
    fact::Fact,
    position::Offset,
    route::LogName,
    storage::StorageError,
    zone::{
        Host,
        siding::{Hold, Serial, Sidings},
    },
};

/// While flows are held, at least this much is read for a page, since little of it may be left.
pub(super) const READ_BYTES_MIN: usize = 256 << 10;

/// What is left of a page.
pub(super) struct Sifted {
    pub bytes: usize,
    pub reached: Offset,
    /// The offset of the last fact that was taken out.
    pub last_aside: Option<Offset>,
    /// The hold of the next fact, if there was no room for its copy.
    pub stuck: Option<Hold>,
}

/// Durably sets aside the flow of the fact after `after`. `spare` holds that fact.
pub(super) fn hold_next(
    host: &mut impl Host,
    sidings: Sidings<'_>,
    after: Offset,
    spare: &mut [u8],
) -> Result<(), Refusal> {
    let bytes = host.read(LogName::Outbox(sidings.peer), |reader| {
        reader.copy_at(after.next(), spare)
    })?;
    let fact = Fact::decode_stored(&spare[..bytes])?;
    Ok(sidings.hold(host, (fact.from_zone(), fact.to_zone()), after.next())?)
}

/// Durably copies the page's held facts to their sidings. It ends before one that cannot be copied.
pub(super) fn divert(
    host: &mut impl Host,
    sidings: Sidings<'_>,
    page: (&mut [u8], Offset, usize),
) -> Result<Sifted, StorageError> {
    let (holds, served) = (sidings.count(host.rows()), sidings.next_served(host));
    let (mut slots, mut stuck, mut has_failed) = (0, None, false);
    let sifted = sift(page, served.last, |fact, place| {
        let Some(hold) = sidings.hold_of(host.rows(), (fact.from_zone(), fact.to_zone())) else {
            return Some(false);
        };
        let copied = sidings.copy(host, hold.slot, fact, place);
        has_failed = matches!(copied, Err(Refusal::StorageFailed));
        slots |= u32::from(copied.is_ok()) << hold.slot;
        stuck = copied.is_err().then_some(hold);
        copied.ok().map(|_| true)
    });
    // After a failure some of what was staged may be lost, whatever a later commit says.
    if has_failed {
        return Err(StorageError::Failed);
    }
    if slots != 0 {
        sidings.commit_copies(host, (slots, served))?;
    }
    // A release that seemed to fail may turn out to have been stored.
    let is_steady = sidings.count(host.rows()) == holds;
    is_steady
        .then_some(Sifted { stuck, ..sifted })
        .ok_or(StorageError::Failed)
}

/// Leaves out of a replay the facts that went to a siding, which has replays of its own.
pub(super) fn omit(
    host: &impl Host,
    sidings: Sidings<'_>,
    page: &mut [u8],
    after: Offset,
) -> usize {
    let is_aside = |fact: &Fact<'_>, (offset, _)| {
        let hold = sidings.hold_of(host.rows(), (fact.from_zone(), fact.to_zone()));
        Some(hold.is_some_and(|hold| hold.since <= offset))
    };
    sift((page, after, usize::MAX), Serial::default(), is_aside).bytes
}

/// Rewrites the entries that follow `after` in place, with one entry for each run of facts that
/// `is_aside`, which is shorter than any of them. It ends at `bytes_max`, or where there is no answer.
/// That is asked of a fact with its offset, and whether it is redelivered.
fn sift(
    (entries, after, bytes_max): (&mut [u8], Offset, usize),
    serial: Serial,
    mut is_aside: impl FnMut(&Fact<'_>, (Offset, bool)) -> Option<bool>,
) -> Sifted {
    let mut sifted = Sifted {
        bytes: 0,
        reached: after,
        last_aside: None,
        stuck: None,
    };
    let (mut start, mut run) = (0, None);
    while let Ok((entry, rest)) = take::<Entry<'_>>(&entries[start..]) {
        let (end, last) = (entries.len() - rest.len(), entry.last(sifted.reached));
        let tag = match entry {
            Entry::Fact { tag, fact } | Entry::Redelivered { tag, fact }
                if let Ok(fact) = Fact::decode_stored(fact) =>
            {
                let is_redelivered = matches!(entry, Entry::Redelivered { .. });
                let Some(is_aside) = is_aside(&fact, (last, is_redelivered)) else {
                    break;
                };
                is_aside.then_some(tag)
            }
            _ => None,
        };
        if let Some(tag) = tag {
            let (at, count) = run.map_or((sifted.bytes, 1), |(at, count)| (at, count + 1));
            let entry = Entry::SetAside { count, tag, serial };
            let written = postcard::to_slice(&entry, &mut entries[at..end]);
            sifted.bytes = at + written.expect("a fact is longer").len();
            (run, sifted.last_aside) = (Some((at, count)), Some(last));
        } else if sifted.bytes == 0 || sifted.bytes + (end - start) <= bytes_max {
            entries.copy_within(start..end, sifted.bytes);
            (sifted.bytes, run) = (sifted.bytes + (end - start), None);
        } else {
            break;
        }
        (start, sifted.reached) = (end, last);
    }
    sifted
}
