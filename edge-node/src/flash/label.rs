//! The label that opens a sector: which segment it holds, and which sectors the ring has retired.

use bsfg_core::checksum::crc32;

use super::UNIT_BYTES_MAX;

pub const LABEL_BYTES: usize = UNIT_BYTES_MAX;
/// The addresses of its two copies, and of the segment that follows them.
pub const LABELS_AT: [u32; 2] = [0, LABEL_BYTES as u32];
pub const SEGMENT_AT: u32 = 2 * LABEL_BYTES as u32;
pub const RETIRED_MAX: u32 = 8;
/// The number that no sector has, which is what blank flash reads as.
const VACANT: [u8; 2] = [0xff; 2];
pub const SECTORS_MAX: u32 = u16::from_le_bytes(VACANT) as u32;

#[derive(Clone, Copy)]
pub struct Label {
    pub segment: u64,
    pub retired: Retired,
}

/// The sectors of a region that are no longer used, by their place in it.
#[derive(Clone, Copy)]
pub struct Retired([[u8; 2]; RETIRED_MAX as usize]);

impl Label {
    pub fn encode(&self) -> [u8; LABEL_BYTES] {
        let mut bytes = [0; _];
        bytes[..8].copy_from_slice(&self.segment.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.check().to_le_bytes());
        bytes[16..].copy_from_slice(self.retired.0.as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; LABEL_BYTES]) -> Option<Self> {
        let label = Self {
            segment: u64::from_le_bytes(*bytes.first_chunk()?),
            retired: Retired(*bytes.as_chunks().0.last_chunk()?),
        };
        (label.encode() == *bytes && label.segment < u64::MAX).then_some(label)
    }

    /// Whether it can belong to the sector at `place`, in a ring of this many.
    pub fn suits(&self, place: u32, sectors: u32) -> bool {
        match self.retired.count() {
            0 => self.segment % u64::from(sectors) == u64::from(place),
            count => count + 2 <= sectors && self.retired.iter().all(|it| it < sectors),
        }
    }

    /// With none retired it is the segment's complement. Programming only clears bits and erasing
    /// only sets them, so neither can be cut short and leave the label of another segment.
    fn check(&self) -> u64 {
        let checksum = |retired: Retired| crc32(retired.0.as_flattened());
        !self.segment ^ u64::from(checksum(self.retired) ^ checksum(Retired::NONE))
    }
}

impl Retired {
    pub const NONE: Self = Self([VACANT; _]);

    fn iter(&self) -> impl Iterator<Item = u32> {
        let taken = self.0.iter().filter(|&&place| place != VACANT);
        taken.map(|&place| u16::from_le_bytes(place).into())
    }

    pub fn count(&self) -> u32 {
        self.below(SECTORS_MAX)
    }

    /// There must be room for it.
    pub fn add(&mut self, place: u32) {
        self.0[self.count() as usize] = (place as u16).to_le_bytes();
    }

    /// How many sectors in use come before the one at `place`.
    pub fn rank(&self, place: u32) -> u32 {
        place - self.below(place)
    }

    /// The sector in use that has this many before it.
    pub fn place(&self, rank: u32) -> u32 {
        let mut place = rank;
        while place != rank + self.below(place + 1) {
            place = rank + self.below(place + 1);
        }
        place
    }

    fn below(&self, place: u32) -> u32 {
        self.iter().filter(|&retired| retired < place).count() as u32
    }
}
