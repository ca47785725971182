//! An application's page, encoded for it as the log is read.

use bsfg_core::Offset;
use bsfg_core::position::Position;
use bsfg_core::zone::fetch::Fetched;
use bsfg_store::scratch::{PAGES, Scratch};

/// How a page's facts and gaps are written.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    pub put: fn(&mut Vec<u8>, &Fetched<'_>),
    /// At most a page's limit, with room for the largest fact after a page of gaps.
    pub bytes_max: usize,
}

pub struct Page {
    /// Borrowed, since the allocator would keep a freed page for each thread that ever read one.
    buffer: Scratch,
    len: usize,
    pub(super) has_gaps: bool,
    /// Where the page ends, even if it is empty.
    pub position: Position,
    pub head: Offset,
}

impl Page {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn encoded(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// Takes what `read` shows, up to the position that it returns. If that is too much once it is
    /// encoded, the page ends at the last fact that fits.
    pub(super) fn fill<E>(
        encoding: Encoding,
        head: Offset,
        read: impl FnOnce(&mut dyn FnMut(Fetched<'_>)) -> Result<Position, E>,
    ) -> Result<Self, E> {
        let (mut buffer, mut encoded) = (PAGES.take(), Vec::new());
        let (mut len, mut has_gaps, mut last_fact) = (0, false, None);
        let end = read(&mut |item| {
            encoded.clear();
            (encoding.put)(&mut encoded, &item);
            len += encoded.len();
            has_gaps |= matches!(item, Fetched::Gap(_));
            if len <= encoding.bytes_max {
                buffer[len - encoded.len()..len].copy_from_slice(&encoded);
                if let Fetched::Fact(record, _) = item {
                    last_fact = Some((len, record.position));
                }
            }
        })?;
        let (len, position) = if len <= encoding.bytes_max {
            (len, end)
        } else {
            last_fact.expect("the first fact fits")
        };
        Ok(Self {
            buffer,
            len,
            has_gaps,
            position,
            head: head.max(end.offset),
        })
    }
}
