//! The search for duplicates, in whatever RAM the board lends.

mod filters;
mod window;

use core::ops::RangeInclusive;

use bsfg_core::Offset;
use bsfg_core::log::{IdIndex, IndexCorrupt};
use filters::Filters;
use window::Window;

use crate::Layout;

/// A window of 16 facts. With less, an instrument's retry of its last line could be missed.
pub const WINDOWED_BYTES_MIN: usize = 80;

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum Index<'a> {
    Filters(Filters<'a>),
    Window(Window<'a>),
}

impl<'a> Index<'a> {
    /// The inbox's and the outbox's. The inbox is always searched whole, since a command that is
    /// missed would be carried out twice.
    pub fn both(bytes: &'a mut [u8], layout: &Layout) -> [Self; 2] {
        let Layout { inbox, outbox, .. } = layout;
        // Facts mostly leave a device, so the outbox gets twice its share.
        let shares = match layout.has_window {
            true => (1, 5),
            false => (
                inbox.kept_bytes(),
                inbox.kept_bytes() + 2 * outbox.kept_bytes(),
            ),
        };
        let (first, second) = bytes.split_at_mut((bytes.len() as u64 * shares.0 / shares.1) as _);
        [
            Self::Filters(Filters::new(first, inbox.segments_max)),
            match layout.has_window {
                true => Self::Window(Window::new(second)),
                false => Self::Filters(Filters::new(second, outbox.segments_max)),
            },
        ]
    }

    fn inner(&mut self) -> &mut dyn IdIndex {
        match self {
            Self::Filters(filters) => filters,
            Self::Window(window) => window,
        }
    }
}

impl IdIndex for Index<'_> {
    fn clear(&mut self) {
        self.inner().clear();
    }

    fn insert(&mut self, key: &[u8], offset: Offset, segment: u64) {
        self.inner().insert(key, offset, segment);
    }

    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt> {
        self.inner().candidates(key, visit)
    }

    fn window_segments(&self) -> u64 {
        match self {
            Self::Filters(filters) => filters.window_segments(),
            Self::Window(window) => window.window_segments(),
        }
    }

    fn trim(&mut self, through: Offset) {
        self.inner().trim(through);
    }
}
