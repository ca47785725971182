//! Where a source goes on from, given the position that its receiver presents.

use crate::{
    journal::Reader,
    log::{Standing, standing},
    position::{Gap, GapReason, Position, Tag},
    route::PeerKind,
    storage::StorageError,
    zone::state::{Cursor, Moved},
};

pub(super) struct Start {
    pub position: Position,
    pub is_mismatch: bool,
    pub gap: Option<Gap>,
}

/// The position `is_foreign` if something besides the log shows that it is of another history.
pub(super) fn start(
    reader: &mut Reader<'_>,
    (presented, is_foreign): (Position, bool),
    (cursor, moved, has_gone_back): (Cursor, Moved, bool),
    kind: PeerKind,
) -> Result<Start, StorageError> {
    let base = reader.view().base();
    let found = match is_foreign {
        true => Standing::Foreign,
        false => match standing(reader, presented)? {
            // The end of another history's move has no tag, and neither has a damaged record.
            Standing::Retained if has_gone_back && presented.tag == Tag::UNKNOWN => {
                Standing::Unverifiable
            }
            found => found,
        },
    };
    // The receiver passed over facts that this zone, since restored, has no record of moving.
    let is_past_a_lost_move =
        presented.tag == Tag::UNKNOWN && presented.offset > moved.through.offset;
    // What the receiver is taken to have. Where its position cannot be checked, the cursor, which
    // was checked when it was stored, may vouch for it. A gap is thus over-reported, never under.
    let trusted = match found {
        Standing::Retained => presented,
        Standing::Unverifiable if presented == cursor.position => presented,
        // After a rollback it may be of another history, even if it is the end of this one's move.
        Standing::Unverifiable if is_past_a_lost_move || has_gone_back => Position::ORIGIN,
        Standing::Unverifiable if presented.offset > cursor.position.offset => cursor.position,
        Standing::Unverifiable | Standing::Foreign => Position::ORIGIN,
    };
    let had = moved.skips(trusted.offset).unwrap_or(trusted);

    let (mut position, mut reason) = (had, GapReason::Trimmed);
    if cursor.is_rewound && cursor.position.offset < position.offset {
        position = cursor.position;
    }
    // A replacement board must not carry out old commands.
    if kind == PeerKind::Device && cursor.position.offset > position.offset {
        (position, reason) = (cursor.position, GapReason::Skipped);
    }
    if position.offset < base.offset {
        (position, reason) = (base, GapReason::Trimmed);
    }
    Ok(Start {
        position,
        is_mismatch: found == Standing::Foreign,
        gap: Gap::between(had.offset, position.offset, reason),
    })
}
