//! Finds frames in one segment, through a window that the caller lends.

use core::ops::Range;

use super::format::{CRC_BYTES, HEADER_BYTES, Header, START_BYTES, Start, body_crc};
use crate::storage::{Geometry, Segments, StorageError};

/// A look-up reads this little; a scan doubles it until the window is full.
const READ_BYTES_MIN: usize = 1024;
/// A half-programmed marker reads as blank at most once in 64 reads.
const MARKER_READS: usize = 16;

pub(super) struct Scanner<'a> {
    source: &'a mut dyn Segments,
    pub geometry: Geometry,
    pub salt: u32,
    segment: u64,
    /// No frame begins at or past this address.
    pub limit: u32,
    window: &'a mut [u8],
    /// The addresses that the window holds.
    loaded: Range<u32>,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a mut dyn Segments, salt: u32, window: &'a mut [u8]) -> Self {
        let geometry = source.geometry();
        Self {
            source,
            geometry,
            salt,
            segment: 0,
            limit: 0,
            window,
            loaded: 0..0,
        }
    }

    /// Turns to `segment`, as far as `limit` or else its extent.
    pub fn enter(&mut self, segment: u64, limit: Option<u32>) -> Result<(), StorageError> {
        let limit = limit.map_or_else(|| self.source.extent(segment), Ok)?;
        (self.segment, self.loaded) = (segment, 0..0);
        self.limit = limit.min(self.geometry.segment_bytes);
        Ok(())
    }

    /// Whichever copy of a segment's start block is intact.
    pub fn start(&mut self, segment: u64) -> Result<Option<Start>, StorageError> {
        let mut bytes = [0; START_BYTES];
        for at in Start::copies(&self.geometry) {
            self.source.read(segment, at, &mut bytes)?;
            if let Some(start) = Start::decode(&bytes, segment)? {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// The first header at or after `from`, stepping over whatever is none.
    pub fn next_header(&mut self, from: u32) -> Result<Option<Header>, StorageError> {
        let mut at = from;
        while at < self.limit {
            match self.unsalted_header(at)? {
                Some((header, salt)) if salt == self.salt => return Ok(Some(header)),
                _ => at += self.geometry.write_unit,
            }
            // A look-up lands in the middle of a record, and most bytes there can be no marker.
            if self.geometry.write_unit == 1 && self.loaded.contains(&at) {
                let rest = &self.window[(at - self.loaded.start) as usize..self.loaded.len()];
                let marker = rest.iter().position(|&byte| Header::may_begin_with(byte));
                at += marker.unwrap_or(rest.len()) as u32;
            }
        }
        Ok(None)
    }

    /// What would be a header at `at` under some salt, with that salt.
    pub fn unsalted_header(&mut self, at: u32) -> Result<Option<(Header, u32)>, StorageError> {
        if at + HEADER_BYTES as u32 > self.geometry.segment_bytes {
            return Ok(None);
        }
        let bytes = self.load(at, HEADER_BYTES)?;
        let header = Header::decode(&self.window[bytes], self.segment, at);
        Ok(header.filter(|(header, _)| header.end(&self.geometry) <= self.geometry.segment_bytes))
    }

    /// Where in the window a frame's body is, if it is intact; and where to look for the next
    /// frame. A torn frame's length cannot be trusted, since later frames may lie within it.
    pub fn body(&mut self, header: Header) -> Result<(Option<Range<usize>>, u32), StorageError> {
        let end = header.end(&self.geometry);
        if header.is_seal() {
            return Ok((Some(0..0), end));
        }
        let body_bytes = header.body_bytes as usize;
        let loaded = self.load(header.at + HEADER_BYTES as u32, body_bytes + CRC_BYTES)?;
        let (body, crc) = self.window[loaded.clone()].split_at(body_bytes);
        Ok(if body_crc(body, header.offset) == crc {
            (Some(loaded.start..loaded.start + body_bytes), end)
        } else {
            (None, header.at + self.geometry.write_unit)
        })
    }

    pub fn window(&self, range: Range<usize>) -> &[u8] {
        &self.window[range]
    }

    /// Whether a frame was ever begun at `at`.
    pub fn is_begun(&mut self, at: u32) -> Result<bool, StorageError> {
        let mut marker = [self.geometry.blank];
        for _ in 0..MARKER_READS {
            if marker[0] == self.geometry.blank && at < self.geometry.segment_bytes {
                self.source.read(self.segment, at, &mut marker)?;
            }
        }
        Ok(marker[0] != self.geometry.blank)
    }

    /// The address after the last byte that is not blank, and at least `from`.
    pub fn written_end(&mut self, from: u32) -> Result<u32, StorageError> {
        let (mut at, mut end) = (from, from);
        while at < self.limit {
            let bytes = self.window.len().min((self.limit - at) as usize);
            let loaded = self.load(at, bytes)?;
            let blank = self.geometry.blank;
            if let Some(last) = self.window[loaded].iter().rposition(|&byte| byte != blank) {
                end = at + last as u32 + 1;
            }
            at += bytes as u32;
        }
        Ok(end)
    }

    /// Brings `bytes` bytes at `at` into the window, and says where they are.
    fn load(&mut self, at: u32, bytes: usize) -> Result<Range<usize>, StorageError> {
        if at < self.loaded.start || at + bytes as u32 > self.loaded.end {
            if bytes > self.window.len() {
                return Err(StorageError::Failed);
            }
            let is_scan = self.loaded.start <= at && at <= self.loaded.end + HEADER_BYTES as u32;
            let ahead = READ_BYTES_MIN.max(if is_scan { 2 * self.loaded.len() } else { 0 });
            let left = self.limit.saturating_sub(at) as usize;
            let read = ahead.min(left).min(self.window.len()).max(bytes);
            self.loaded = 0..0;
            self.source
                .read(self.segment, at, &mut self.window[..read])?;
            self.loaded = at..at + read as u32;
        }
        let start = (at - self.loaded.start) as usize;
        Ok(start..start + bytes)
    }
}
