//! Reads a ring that DMA fills, also while the processor is stalled, and tells where it lost input.
//!
//! A zero byte marks each such place. No JSON line or link frame can contain one, so a line that
//! lost a digit is never stored. This file touches no register, and the node's tests run it too.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// What a cell holds once it has been read. No text, and hardly any frame, has a run of these.
const SPENT: u8 = 0xff;
/// DMA cannot say how often it has gone round, but it has lapped the reader only if it has written
/// over this many cells behind it.
const GUARD_BYTES: usize = 8;

/// The hardware that fills the ring.
pub trait Source {
    /// The cell that it will write next.
    fn position(&self) -> usize;

    /// Whether any byte since the last call had an error of parity, framing, noise or overrun.
    fn take_error(&mut self) -> bool;
}

pub struct Receiver<'a> {
    cells: &'a [AtomicU8],
    /// The bits of a cell that are not its parity.
    data_mask: u8,
    next: usize,
    /// How many of the coming bytes may be the one that had an error.
    suspects: usize,
    /// Whether the line so far has its zero, or is the empty one within a CRLF.
    is_marked: bool,
    /// Whether a zero comes next.
    pub has_missed: bool,
}

impl<'a> Receiver<'a> {
    /// Call it before the source starts.
    pub fn new(cells: &'a [AtomicU8], data_bits: u8) -> Self {
        let mut receiver = Self {
            cells,
            data_mask: u8::MAX >> (8 - data_bits),
            next: 0,
            suspects: 0,
            is_marked: false,
            has_missed: false,
        };
        receiver.spend(GUARD_BYTES);
        receiver
    }

    /// Fills as much of `out` as it can without waiting, and says how much.
    pub fn read(&mut self, source: &mut impl Source, out: &mut [u8]) -> usize {
        // In this order no byte is given out before its error is known.
        let (start, end) = (self.next, source.position());
        if source.take_error() {
            self.suspects = self.distance(start, source.position());
            self.has_missed |= self.suspects == 0;
            self.is_marked = false;
        }
        let mut len = 0;
        while len < out.len()
            && let Some(byte) = self.next_byte(end)
        {
            out[len] = byte;
            len += 1;
        }

        let is_lapped = (self.cells_before(start, GUARD_BYTES)).any(|it| it.load(Relaxed) != SPENT);
        if is_lapped {
            (self.next, self.suspects, self.has_missed) = (source.position(), 0, true);
            self.spend(GUARD_BYTES);
            return self.read(source, out);
        }
        self.spend(self.distance(start, self.next));
        len
    }

    /// Every line that a suspect byte is in, or may have cut short, gets a zero.
    fn next_byte(&mut self, end: usize) -> Option<u8> {
        if core::mem::take(&mut self.has_missed) {
            return Some(0);
        }
        let byte =
            (self.next != end).then(|| self.cells[self.next].load(Relaxed))? & self.data_mask;
        let is_ending = matches!(byte, b'\r' | b'\n');
        if self.suspects > 0 {
            if !core::mem::replace(&mut self.is_marked, is_ending) && is_ending {
                return Some(0);
            }
            self.suspects -= 1;
            self.has_missed = self.suspects == 0;
        }
        self.next = (self.next + 1) % self.cells.len();
        Some(byte)
    }

    fn distance(&self, from: usize, to: usize) -> usize {
        (to + self.cells.len() - from) % self.cells.len()
    }

    fn cells_before(&self, end: usize, count: usize) -> impl Iterator<Item = &AtomicU8> {
        (1..=count).map(move |back| &self.cells[self.distance(back, end)])
    }

    /// Marks the last `count` cells as read.
    fn spend(&mut self, count: usize) {
        (self.cells_before(self.next, count)).for_each(|cell| cell.store(SPENT, Relaxed));
    }
}
