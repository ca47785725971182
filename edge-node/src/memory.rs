//! The memory that a node is lent.

use core::cell::RefCell;

use bsfg_core::{journal, link};

use crate::{FACT_BYTES_MAX, LINE_BYTES_MAX};

/// A node's buffers: about 5.5 KiB and the index. They start as zeros, so a `static` costs no flash.
///
/// `F` is the flash of a [`Device`](crate::Device), which it keeps here.
pub struct Memory<I, F = ()> {
    pub(crate) buffers: Buffers,
    pub(crate) index: I,
    pub(crate) flash: Option<RefCell<F>>,
}

pub struct Buffers {
    pub frames: [[u8; link::buffer_bytes(link::MESSAGE_BYTES_MAX)]; 2],
    pub line: [u8; LINE_BYTES_MAX],
    pub scratch: [u8; journal::scratch_bytes(FACT_BYTES_MAX)],
}

impl<I: AsMut<[u8]>, F> Memory<I, F> {
    /// `index` is for the search for duplicates.
    ///
    /// With [`Layout::new`](crate::Layout::new), two bytes for each fact that the flash can hold is
    /// ample; fewer, even none, is slower but never wrong. With
    /// [`Layout::spi_nor`](crate::Layout::spi_nor), each five bytes remember one of the latest facts.
    pub const fn new(index: I) -> Self {
        Self {
            buffers: Buffers {
                frames: [[0; _]; 2],
                line: [0; _],
                scratch: [0; _],
            },
            index,
            flash: None,
        }
    }
}
