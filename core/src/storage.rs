//! The medium under a log: numbered segments of bytes that are written once and erased whole.
//!
//! The journal chooses every address, never writes a byte twice, and does all checksumming and
//! recovery. An implementation only moves bytes, under these assumptions:
//!
//! - A power cut may lose, tear or reorder what was written since the last [`Storage::sync`], but
//!   leaves earlier bytes alone, even in the same page or sector.
//! - A byte that was never written reads as [`Geometry::blank`].
//! - After any failure to change the medium, [`Storage::mount`] comes before the next write.

use core::{fmt, ops::Range};

/// Why the medium failed. An implementation reports the details in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StorageError {
    /// The medium failed, is full, or did not keep what was written.
    Failed,
    /// The medium holds a format newer than this release.
    NewerFormat,
}

impl fmt::Display for StorageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed => "storage failed",
            Self::NewerFormat => "storage was written by a newer release",
        })
    }
}

impl core::error::Error for StorageError {}

/// The shape of a medium. While the medium holds data, only `segments_max` may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Geometry {
    /// The most that one segment can hold.
    pub segment_bytes: u32,
    /// How many segments can exist at once; at least two.
    pub segments_max: u64,
    /// The address and length of every write are multiples of this.
    pub write_unit: u32,
    /// What a byte reads as until it is written.
    pub blank: u8,
    /// Whether bytes become durable in address order, before [`Storage::write`] returns.
    pub in_order: bool,
}

impl Geometry {
    /// Files or a database: segments grow as needed, and writes wait in a cache until a sync.
    pub const DISK: Self = Self {
        segment_bytes: 1 << 30,
        segments_max: u64::MAX,
        write_unit: 1,
        blank: 0,
        in_order: false,
    };

    /// NOR flash, with a segment in each of `sectors` sectors.
    pub const fn flash(segment_bytes: u32, sectors: u32, write_unit: u32) -> Self {
        Self {
            segment_bytes,
            segments_max: sectors as u64,
            write_unit,
            blank: 0xFF,
            in_order: true,
        }
    }

    pub(crate) const fn align(&self, bytes: u32) -> u32 {
        bytes.next_multiple_of(self.write_unit)
    }
}

/// The reading half of a medium.
pub trait Segments {
    /// The shape of this medium.
    fn geometry(&self) -> Geometry;

    /// Fills `buffer` from address `at`, unsynced writes included.
    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError>;

    /// An address from which the segment is blank.
    ///
    /// In the newest two segments of an [in-order](Geometry::in_order) medium it is the lowest such
    /// address, give or take a write unit. A half-programmed byte can read as blank, so in the
    /// newest read what follows several times.
    fn extent(&mut self, segment: u64) -> Result<u32, StorageError>;
}

/// A medium that a journal can write.
pub trait Storage: Segments {
    /// Settles the medium, so that whatever is read from now on is durable, and returns the run
    /// of segments that exist.
    fn mount(&mut self) -> Result<Range<u64>, StorageError>;

    /// Makes `segment` exist, blank. It follows the newest segment, or replaces it.
    fn create(&mut self, segment: u64) -> Result<(), StorageError>;

    /// Writes to the newest segment, beyond everything written there before.
    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError>;

    /// Makes every earlier `create` and `write` durable.
    fn sync(&mut self) -> Result<(), StorageError>;

    /// Passes earlier writes on as far as is cheap, so that they outlive this process, if not a
    /// power cut. Only a medium that buffers writes has anything to do.
    fn flush(&mut self) -> Result<(), StorageError> {
        Ok(())
    }

    /// Gives up the oldest segment. A power cut may bring it back, whole or in part.
    fn erase(&mut self, segment: u64) -> Result<(), StorageError>;
}

/// Checks an empty medium against the contract of [`Storage`], and panics where it falls short.
///
/// Call it from a test of your own implementation. It needs segments of at least 256 bytes.
pub fn check_conformance(storage: &mut impl Storage) -> Result<(), StorageError> {
    fn assert_reads(from: &mut impl Segments, segment: u64, at: u32, byte: u8) {
        let mut read = [!byte; 8];
        assert_eq!(from.read(segment, at, &mut read), Ok(()));
        assert_eq!(read, [byte; 8], "segment {segment} at {at}");
    }

    let geometry = storage.geometry();
    let run = geometry.align(8);
    assert!(storage.mount()?.is_empty(), "a new medium has no segments");
    for segment in 0..2 * geometry.segments_max.min(4) + 1 {
        let byte = 0x40 + segment as u8;
        let bytes = &[byte; 64][..run as usize];
        if segment >= 2 {
            storage.erase(segment - 2)?;
        }
        storage.create(segment)?;
        storage.write(segment, run, bytes)?;
        storage.sync()?;
        storage.create(segment)?;
        assert_reads(storage, segment, run, geometry.blank);

        storage.write(segment, 0, bytes)?;
        storage.write(segment, 2 * run, bytes)?;
        assert_reads(storage, segment, 2 * run, byte);
        storage.sync()?;

        let segments = storage.mount()?;
        assert_eq!(
            segments.end,
            segment + 1,
            "the newest segment after a mount"
        );
        assert!(
            segments.start <= segment.saturating_sub(1),
            "the older segment survives"
        );
        assert!(
            storage.extent(segment)? >= 3 * run,
            "the extent covers what was written"
        );
        for (at, expected) in [byte, geometry.blank, byte, geometry.blank]
            .into_iter()
            .enumerate()
        {
            assert_reads(storage, segment, at as u32 * run, expected);
        }
        if segment > 0 {
            assert_reads(storage, segment - 1, 0, byte - 1);
        }
        for revived in segments.start..segment.saturating_sub(1) {
            storage.erase(revived)?;
        }
    }
    Ok(())
}
