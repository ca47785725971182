//! What must be remembered of a journal somewhere else. A checksum cannot show that the end of a
//! segment is gone, or the whole of it.

use serde::{Deserialize, Serialize};

use super::View;
use crate::position::{LogId, Offset, Position};

/// How far a journal has been committed. It is stored after the commit, so it may trail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    pub head: Position,
    pub segments_end: u64,
    /// Every later record was pulled from a peer, which may be able to supply it again.
    pub local_through: Offset,
}

/// Where a journal begins. It is stored before anything is erased, so it may lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Front {
    pub segment: u64,
    pub base: Position,
    pub bytes_before: u64,
}

/// Whatever lies between the two ends, and cannot be found, has been lost to damage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Witness {
    pub front: Option<Front>,
    pub reach: Option<Reach>,
}

impl Witness {
    pub const NONE: Self = Self {
        front: None,
        reach: None,
    };

    /// The furthest that the journal is known to have got, if it has had a record.
    pub(super) fn furthest(&self) -> Option<Reach> {
        let reach = self.reach.unwrap_or_default();
        let furthest = match self.front {
            Some(front) if front.base.offset > reach.head.offset => Reach {
                head: front.base,
                segments_end: front.segment + 1,
                local_through: front.base.offset,
            },
            Some(front) => Reach {
                segments_end: reach.segments_end.max(front.segment + 1),
                ..reach
            },
            None => reach,
        };
        (furthest.head != Position::ORIGIN).then_some(furthest)
    }

    pub(super) fn log(&self) -> Option<LogId> {
        self.furthest().map(|reach| reach.head.log)
    }
}

impl View {
    pub fn reach(&self) -> Reach {
        Reach {
            head: self.head,
            segments_end: self.segments_end,
            local_through: self.local_through.min(self.head.offset),
        }
    }

    pub fn front(&self) -> Front {
        Front {
            segment: self.oldest_segment,
            base: self.base(),
            bytes_before: self.oldest.bytes_before,
        }
    }
}
