//! Reports the holes that damage leaves in a log, and works out what to pull again.
//!
//! One link feeds every log of a stream, so a plain rewind would bring back old commands that the
//! healthy logs have trimmed. A replay is for the damaged log alone, and is bounded by the source's
//! offsets on either side of the hole.

use serde::{Deserialize, Serialize};

use super::{
    Finding, Host,
    holds::confirmed,
    siding::{is_siding, peer_of},
    state::{Key, Kind, Pulled},
    witness,
};
use crate::{
    evidence,
    journal::{Item, PulledFrom, Reach, Reader, View},
    position::{Gap, GapReason, Offset},
    route::{LogName, Peer, PeerKind, Routes},
    storage::StorageError,
    table::Rows,
};

/// How far the first search for a link's last fact before a hole goes back. Each next one goes twice as far.
const LOOK_BACK_FACTS: u64 = 256;

/// The offsets of a source that are still to be pulled again, for one hole in one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub after: Offset,
    /// Up to here only manifests are wanted, which the facts after it may need.
    pub manifests_through: Offset,
    pub through: Offset,
    /// The facts are still here, and only their artifacts are wanted.
    pub is_for_artifacts: bool,
}

impl Replay {
    pub fn prefix(stream: &str, peer: &str) -> Key {
        Key::new(Kind::Replay, stream).and(peer)
    }

    fn key((stream, log): (&str, LogName<'_>), peer: &str, hole: Offset) -> Key {
        Self::prefix(stream, peer).and((log.peer().unwrap_or_default(), hole))
    }

    /// Whether any link of the zone has one.
    pub fn any(rows: &dyn Rows) -> bool {
        let mut has_any = false;
        rows.scan(Key::all(Kind::Replay).as_bytes(), &mut |_, _| {
            has_any = true
        });
        has_any
    }

    /// The earliest of a link's replays, with its row's key.
    pub fn next(rows: &dyn Rows, stream: &str, peer: &str) -> Option<(Key, Self)> {
        let (prefix, mut next) = (Self::prefix(stream, peer), None::<(Key, Self)>);
        prefix.each(rows, |rest, replay: Self, _| {
            if next
                .as_ref()
                .is_none_or(|(_, next)| replay.after < next.after)
                && let Ok(rest) = postcard::from_bytes::<(&str, Offset)>(rest)
            {
                next = Some((prefix.clone().and(rest), replay));
            }
        });
        next
    }

    /// The log that the row with this key is for.
    pub fn log<'a>(key: &'a Key, stream: &str, peer: &str) -> LogName<'a> {
        let name = key.rest::<&str>(&Self::prefix(stream, peer));
        name.filter(|name| !name.is_empty()).into()
    }
}

/// Durably reports a gap that a reader has found in a log, if it is damage that is not yet known.
/// It comes before anyone is given the gap, since what they then confirm would not be pulled again.
///
/// It fails only if facts could be pulled again, and that could not be stored.
pub fn note(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    gap: Gap,
) -> Result<(), StorageError> {
    try_note(host, (stream, log), gap).map(drop)
}

/// As [`note`], and says whether all was stored.
fn try_note(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    gap: Gap,
) -> Result<bool, StorageError> {
    // A power cut can bring back part of a segment that was given up.
    let front = witness::of(host.rows(), stream, log).front;
    if gap.reason != GapReason::Damaged || front.is_some_and(|front| gap.last <= front.base.offset)
    {
        return Ok(true);
    }
    if !host.limits().is_gateway {
        return host.report(Finding::Damaged(log, gap)).map(|()| true);
    }
    let hole = Key::of_log(Kind::Hole, stream, log).and(gap.last);
    if hole
        .get(host.rows())
        .is_some_and(|first: Offset| first <= gap.first)
    {
        return Ok(true);
    }
    let has_replays = plan_replays(host, (stream, log), gap)?;
    let stored = (host.report(Finding::Damaged(log, gap)))
        .and_then(|()| hole.put(host, &gap.first))
        .and_then(|()| host.commit());
    match stored {
        Err(error) if has_replays => Err(error),
        stored => Ok(stored.is_ok()),
    }
}

/// Reads the segments that are missing, cut short or without their start, and notes their gaps.
/// Damage inside any other is found when it is first read. It fails unless all were stored.
pub fn survey(host: &mut impl Host, stream: &str, log: LogName<'_>) -> Result<(), StorageError> {
    let view = host.view(log)?;
    for segment in view.segments() {
        let span = host.read(log, |reader| {
            if reader.looks_whole(segment)? {
                return Ok(None);
            }
            // Without its start block, a segment's gap seems to be at the end of the one before.
            let after = match segment
                .checked_sub(2)
                .filter(|&at| at >= view.segments().start)
            {
                Some(earlier) => reader.last_in(earlier)?,
                None => view.base().offset,
            };
            Ok(Some((after, reader.last_in(segment)?)))
        });
        // One that cannot be read is the host's to report, and must not hide the others.
        let Ok(Some((mut after, last))) = span else {
            continue;
        };
        while let Ok(Some(gap)) = host.read(log, |reader| next_gap(reader, after, last)) {
            if !try_note(host, (stream, log), gap)? {
                return Err(StorageError::Failed);
            }
            after = gap.last;
        }
    }
    Ok(())
}

fn next_gap(
    reader: &mut Reader<'_>,
    mut after: Offset,
    last: Offset,
) -> Result<Option<Gap>, StorageError> {
    reader.seek(after);
    while after < last
        && let Some(item) = reader.next_item()?
    {
        match item {
            Item::Gap(gap, _) => return Ok(Some(gap)),
            Item::Record(record) => after = record.position.offset,
        }
    }
    Ok(None)
}

/// Stages a replay for each link that may have put an unconfirmed fact in `gap`. Says whether any did.
fn plan_replays(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    gap: Gap,
) -> Result<bool, StorageError> {
    let row = |kind| Key::of_log(kind, stream, log);
    let noted: Offset = row(Kind::Noted).get(host.rows()).unwrap_or_default();
    if gap.last <= confirmed(host.rows(), stream, log).max(noted) {
        return Ok(false);
    }
    let (feeders, mut has_replays) = (row(Kind::Fed), false);
    let lead = u64::from(evidence::checks_any(host)) * evidence::FACTS_MAX as u64;
    let mut key = feeders.clone();
    while let Some(next) = feeders.next_under(host.rows(), &key) {
        key = next;
        let peer = key.rest(&feeders).unwrap_or_default();
        let link = Pulled::link(peer);
        let done: Offset = row(Kind::Done)
            .and(link)
            .get(host.rows())
            .unwrap_or_default();
        let fed: Offset = key.get(host.rows()).unwrap_or_default();
        let replay = host.read(log, |reader| {
            let after = last_before(reader, link, noted, gap.first)?.unwrap_or(done);
            let next = if after < fed {
                first_after(reader, link, gap.last)?
            } else {
                None
            };
            Ok(Replay {
                after: Offset(after.0.saturating_sub(lead)),
                manifests_through: after,
                through: next.map_or(fed, Offset::previous),
                is_for_artifacts: false,
            })
        })?;
        let may_have_manifests = lead > 0 && feeds_by_siding(host.rows(), &feeders, peer);
        if replay.manifests_through < replay.through || may_have_manifests {
            Replay::key((stream, log), peer, gap.last).put(host, &replay)?;
            has_replays = true;
        }
    }
    Ok(has_replays)
}

/// A flow can be set aside after its manifest has come by the peer's own outbox.
fn feeds_by_siding(rows: &dyn Rows, feeders: &Key, peer: &str) -> bool {
    let mut has_any = false;
    feeders.each(rows, |link, _: Offset, _| {
        let link = postcard::from_bytes::<&str>(link).unwrap_or(peer);
        has_any |= link != peer && peer_of(link) == peer;
    });
    has_any
}

fn via_of(item: &Item<'_>, link: u32) -> Option<PulledFrom> {
    match item {
        Item::Record(record) => record.stamp.via.filter(|via| via.link == link),
        Item::Gap(..) => None,
    }
}

/// The source's offset of the last fact from `link` that lies after `floor` and before `end`.
fn last_before(
    reader: &mut Reader<'_>,
    link: u32,
    floor: Offset,
    end: Offset,
) -> Result<Option<Offset>, StorageError> {
    let floor = floor.max(reader.view().base().offset);
    let (mut last, mut facts, mut found) = (end.previous(), LOOK_BACK_FACTS, None);
    while found.is_none() && last > floor {
        let after = floor.max(Offset(last.0.saturating_sub(facts)));
        reader.seek(after);
        while let Some(item) = reader.next_item()?.filter(|item| item.end().offset <= last) {
            found = via_of(&item, link).or(found);
        }
        (last, facts) = (after, facts.saturating_mul(2));
    }
    Ok(found.map(|via| via.offset))
}

/// The source's offset of the first fact from `link` that lies after `after`.
fn first_after(
    reader: &mut Reader<'_>,
    link: u32,
    after: Offset,
) -> Result<Option<Offset>, StorageError> {
    reader.seek(after);
    while let Some(item) = reader.next_item()? {
        if let Some(via) = via_of(&item, link) {
            return Ok(Some(via.offset));
        }
    }
    Ok(None)
}

/// Durably asks again for the artifacts of the fact at `offset`, if that was pulled from a gateway.
/// Returns the key of the row, which goes once the source has answered.
pub fn replay_artifacts(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    offset: Offset,
) -> Result<Option<Key>, StorageError> {
    let via = host.read(log, |reader| {
        reader.seek(offset.previous());
        Ok(match reader.next_item()? {
            Some(Item::Record(record)) => record.stamp.via,
            _ => None,
        })
    })?;
    let (Some(via), feeders) = (via, Key::of_log(Kind::Fed, stream, log)) else {
        return Ok(None);
    };
    let mut key = None;
    feeders.each(host.rows(), |peer, _: Offset, _| {
        let peer = postcard::from_bytes::<&str>(peer)
            .ok()
            .filter(|peer| Pulled::link(peer) == via.link);
        key = peer
            .map(|peer| Replay::key((stream, log), peer, offset))
            .or(key.take());
    });
    let Some(key) = key else { return Ok(None) };
    key.put(
        host,
        &Replay {
            after: via.offset.previous(),
            manifests_through: Offset(0),
            through: via.offset,
            is_for_artifacts: true,
        },
    )?;
    host.commit().map(|()| Some(key))
}

/// Stages the safe guess about the sources of a log whose history the table has not followed: any
/// link may have fed it if it `is_new` to the table, and what was trimmed unnoted may have been
/// any link's latest. A record that is still there corrects the guess.
pub(super) fn assume_sources(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    base: Offset,
    is_new: bool,
) -> Result<(), StorageError> {
    let row = |kind| Key::of_log(kind, stream, log);
    let noted: Offset = row(Kind::Noted).get(host.rows()).unwrap_or_default();
    let links = Key::new(Kind::Pulled, stream);
    let mut key = links.clone();
    while let Some(next) = links.next_under(host.rows(), &key) {
        key = next;
        let peer: &str = key.rest(&links).unwrap_or_default();
        let pulled = Pulled::of(host.rows(), stream, peer).position.offset;
        if log.peer() == Some(peer_of(peer)) || is_siding(log) || pulled == Offset(0) {
            continue;
        }
        if is_new {
            row(Kind::Fed).and(peer).put(host, &pulled)?;
        }
        if base > noted {
            row(Kind::Done).and(Pulled::link(peer)).put(host, &pulled)?;
        }
    }
    Ok(())
}

/// Durably forgets the holes that have been trimmed.
pub fn forget_trimmed(
    host: &mut impl Host,
    stream: &str,
    log: LogName<'_>,
) -> Result<(), StorageError> {
    let holes = Key::of_log(Kind::Hole, stream, log);
    let mut key = holes.clone();
    while let Some(next) = holes.next_under(host.rows(), &key) {
        if next.rest(&holes) <= Some(host.view(log)?.base().offset) {
            next.remove(host)?;
        }
        key = next;
    }
    host.commit()
}

/// Whether every unconfirmed fact of a log that has got to `reach` came from a peer.
pub fn is_all_pulled(rows: &dyn Rows, (stream, log): (&str, LogName<'_>), reach: Reach) -> bool {
    !is_siding(log) && reach.local_through <= confirmed(rows, stream, log)
}

/// Whether a segment that the disk will not read, and that ends at offset `last`, should be given up
/// as damaged. So it should if it holds up facts, and every one of those can be asked for again.
/// A fact that was appended here or on a device cannot, so its log waits for an operator.
///
/// `view` must be of a log that has recovered. A witness may trail, and so would not do.
pub fn may_give_up(
    rows: &dyn Rows,
    routes: &Routes<'_, impl Peer>,
    log: LogName<'_>,
    view: &View,
    last: Offset,
) -> bool {
    let has_devices = (routes.peers.iter())
        .any(|peer| peer.kind() == PeerKind::Device && peer.carries(routes.stream));
    !has_devices
        && last > confirmed(rows, routes.stream, log)
        && is_all_pulled(rows, (routes.stream, log), view.reach())
}
