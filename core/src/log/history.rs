//! Whether a position that someone presents belongs to this log's history.

use crate::{
    journal::Reader,
    position::{Position, Tag},
    storage::StorageError,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// In the retained history, or just before it.
    Retained,
    /// Older than that, or at a damaged record, so that it cannot be checked.
    Unverifiable,
    /// From another history: this log was restored, wiped or cloned.
    Foreign,
}

pub fn standing(reader: &mut Reader<'_>, position: Position) -> Result<Standing, StorageError> {
    let (base, head) = (reader.view().base(), reader.view().head());
    if position == base {
        return Ok(Standing::Retained);
    }
    if position != Position::ORIGIN && (position.log != head.log || position.offset > head.offset) {
        return Ok(Standing::Foreign);
    }
    if position.offset < base.offset {
        return Ok(Standing::Unverifiable);
    }
    let ours = reader.position_at(position.offset)?;
    Ok(if ours == position {
        Standing::Retained
    } else if ours.tag == Tag::UNKNOWN || position.tag == Tag::UNKNOWN {
        Standing::Unverifiable
    } else {
        Standing::Foreign
    })
}
