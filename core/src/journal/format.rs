//! The bytes of a segment: its start block, twice, and then frames. See `docs/internals/formats.md`.

use sha2::{Digest, Sha256};

use crate::{
    checksum::crc32,
    position::{LogId, Offset, Position, Tag, field},
    storage::{Geometry, StorageError},
};

const MAGIC: [u8; 4] = *b"BSFG";
const VERSION: u8 = 1;
// Neither marker occurs in UTF-8, and each is far from both 0x00 and 0xFF.
const RECORD: u8 = 0xC0;
const SEAL: u8 = 0xC1;

pub(super) const START_BYTES: usize = 96;
pub(super) const HEADER_BYTES: usize = 16;
pub(super) const CRC_BYTES: usize = 4;
pub(super) const TAG_BYTES: usize = 8;
pub(super) const STAMP_BYTES_MAX: usize = 37;

/// The random values that a journal takes on with its first segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub log: LogId,
    /// Masks header checksums and never leaves the zone, so that no payload can pose as a frame.
    pub salt: u32,
}

impl From<[u8; 20]> for Identity {
    fn from(random: [u8; 20]) -> Self {
        Self {
            log: LogId(field(&random, 0)),
            salt: u32::from_le_bytes(field(&random, 16)),
        }
    }
}

/// The SHA-256 chain over a journal's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chain(pub [u8; 32]);

impl Chain {
    pub(super) fn genesis(log: LogId) -> Self {
        Self(Sha256::digest(log.0).into())
    }

    /// Takes in a record's stamp and payload.
    pub(super) fn extend(&mut self, offset: Offset, chained: &[u8]) -> Tag {
        let hash = Sha256::new()
            .chain_update(self.0)
            .chain_update(offset.0.to_le_bytes());
        self.0 = hash.chain_update(chained).finalize().into();
        Tag(field(&self.0, 0))
    }
}

/// What a segment must know of those before it, so that they can be erased.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Start {
    pub identity: Identity,
    /// The last offset before this segment. Later ones in earlier segments are a torn tail.
    pub after: Offset,
    pub tag: Tag,
    pub chain: Chain,
    pub bytes_before: u64,
    pub age_s: u32,
}

impl Start {
    pub fn position(&self) -> Position {
        Position::new(self.identity.log, self.after, self.tag)
    }

    pub fn encode(&self, segment: u64) -> [u8; START_BYTES] {
        let mut bytes = [0; START_BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4] = VERSION;
        bytes[12..28].copy_from_slice(&self.identity.log.0);
        bytes[28..32].copy_from_slice(&self.identity.salt.to_le_bytes());
        bytes[32..40].copy_from_slice(&self.after.0.to_le_bytes());
        bytes[40..48].copy_from_slice(&self.tag.0);
        bytes[48..80].copy_from_slice(&self.chain.0);
        bytes[80..88].copy_from_slice(&self.bytes_before.to_le_bytes());
        bytes[88..92].copy_from_slice(&self.age_s.to_le_bytes());
        let crc = crc32(&bytes[..92]) ^ segment as u32;
        bytes[92..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; START_BYTES], segment: u64) -> Result<Option<Self>, StorageError> {
        let crc = crc32(&bytes[..92]) ^ segment as u32;
        if bytes[..4] != MAGIC || bytes[92..] != crc.to_le_bytes() {
            return Ok(None);
        }
        if bytes[4] != VERSION {
            return Err(StorageError::NewerFormat);
        }
        Ok(Some(Self {
            identity: field::<20>(bytes, 12).into(),
            after: Offset(u64::from_le_bytes(field(bytes, 32))),
            tag: Tag(field(bytes, 40)),
            chain: Chain(field(bytes, 48)),
            bytes_before: u64::from_le_bytes(field(bytes, 80)),
            age_s: u32::from_le_bytes(field(bytes, 88)),
        }))
    }

    /// The addresses of the two copies.
    pub fn copies(geometry: &Geometry) -> [u32; 2] {
        [0, geometry.align(START_BYTES as u32)]
    }

    /// The address of a segment's first frame.
    pub fn frames_at(geometry: &Geometry) -> u32 {
        2 * geometry.align(START_BYTES as u32)
    }
}

/// Opens a frame: a record, or the bodiless seal that is written once a commit has been synced.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub at: u32,
    pub body_bytes: u32,
    /// A record's offset. In a seal, that of the next record.
    pub offset: Offset,
}

impl Header {
    pub fn is_seal(&self) -> bool {
        self.body_bytes == 0
    }

    /// The address of the next frame.
    pub fn end(&self, geometry: &Geometry) -> u32 {
        self.at + frame_bytes(geometry, self.body_bytes)
    }

    pub fn encode(&self, segment: u64, salt: u32) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[0] = if self.is_seal() { SEAL } else { RECORD };
        bytes[1..4].copy_from_slice(&self.body_bytes.to_le_bytes()[..3]);
        bytes[4..12].copy_from_slice(&self.offset.0.to_le_bytes());
        let crc = header_crc(&bytes, segment, self.at) ^ salt;
        bytes[12..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// What the bytes say, and the salt under which they are a header at this address.
    pub fn decode(bytes: &[u8], segment: u64, at: u32) -> Option<(Self, u32)> {
        let body_bytes = u32::from_le_bytes(field(bytes, 0)) >> 8;
        if bytes[0] != if body_bytes == 0 { SEAL } else { RECORD } {
            return None;
        }
        let offset = Offset(u64::from_le_bytes(field(bytes, 4)));
        let salt = u32::from_le_bytes(field(bytes, 12)) ^ header_crc(bytes, segment, at);
        Some((
            Self {
                at,
                body_bytes,
                offset,
            },
            salt,
        ))
    }

    pub fn may_begin_with(byte: u8) -> bool {
        byte == RECORD || byte == SEAL
    }
}

/// Covers the address too, so that a stale or misplaced frame is no frame.
fn header_crc(header: &[u8], segment: u64, at: u32) -> u32 {
    let mut covered = [0; 24];
    covered[..12].copy_from_slice(&header[..12]);
    covered[12..20].copy_from_slice(&segment.to_le_bytes());
    covered[20..].copy_from_slice(&at.to_le_bytes());
    crc32(&covered)
}

/// Covers the offset too, so that a misplaced body cannot pass for another record's.
pub(super) fn body_crc(body: &[u8], offset: Offset) -> [u8; CRC_BYTES] {
    (crc32(body) ^ offset.0 as u32).to_le_bytes()
}

pub(super) fn frame_bytes(geometry: &Geometry, body_bytes: u32) -> u32 {
    let trailer = if body_bytes == 0 { 0 } else { CRC_BYTES as u32 };
    geometry.align(HEADER_BYTES as u32 + body_bytes + trailer)
}

/// What this zone knows of a record besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// For people, and for their searches by time.
    pub committed_at_unix_ms: Option<u64>,
    /// How long the log had been running. Retention counts this, which no clock step can move.
    pub age_s: u32,
    pub via: Option<PulledFrom>,
    pub marks: Marks,
}

/// What evidence has shown of a fact. They share a byte with how it came, above its two bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    const PROVEN: u8 = 4;
    const LATE: u8 = 8;
    /// A proof, behind its length in two bytes, lies between the stamp and the payload.
    const HAS_PROOF: u8 = 16;

    pub fn proven(is_late: bool, has_proof: bool) -> Self {
        Self(
            Self::PROVEN
                | (u8::from(is_late) * Self::LATE)
                | (u8::from(has_proof) * Self::HAS_PROOF),
        )
    }

    pub fn is_proven(self) -> bool {
        self.0 & Self::PROVEN != 0
    }

    /// Whether a fact that its origin signed after it came first.
    pub fn is_late(self) -> bool {
        self.0 & Self::LATE != 0
    }
}

impl Stamp {
    pub fn is_redelivered(&self) -> bool {
        self.via.is_some_and(|via| via.is_redelivered)
    }

    /// Writes it to `out`, and gives its length.
    pub(super) fn encode(&self, out: &mut [u8]) -> Option<usize> {
        let origin = u8::from(self.via.is_some()) + u8::from(self.is_redelivered());
        let fixed = (self.committed_at_unix_ms, self.age_s, origin | self.marks.0);
        let mut bytes = postcard::to_slice(&fixed, out).ok()?.len();
        if let Some(via) = self.via {
            let source = (via.link, via.epoch, via.offset);
            bytes += postcard::to_slice(&source, &mut out[bytes..]).ok()?.len();
        }
        Some(bytes)
    }

    fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let ((committed_at_unix_ms, age_s, flags), rest): ((_, _, u8), _) =
            postcard::take_from_bytes(bytes).ok()?;
        let marks = Marks(flags & (Marks::PROVEN | Marks::LATE | Marks::HAS_PROOF));
        let origin = flags ^ marks.0;
        let (via, rest) = match origin {
            0 => (None, rest),
            1 | 2 => {
                let ((link, epoch, offset), rest) = postcard::take_from_bytes(rest).ok()?;
                let via = PulledFrom {
                    link,
                    epoch,
                    offset,
                    is_redelivered: origin == 2,
                };
                (Some(via), rest)
            }
            _ => return None,
        };
        let stamp = Self {
            committed_at_unix_ms,
            age_s,
            via,
            marks,
        };
        Some((stamp, rest))
    }
}

/// Where a pulled record came from, so that it outlives the risk of being sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PulledFrom {
    /// The checksum of the peer's name.
    pub link: u32,
    /// The link's [epoch](crate::zone::state::Pulled::epoch).
    pub epoch: u32,
    /// Its offset at the source.
    pub offset: Offset,
    /// Whether this link, or one before it, had carried the fact already.
    pub is_redelivered: bool,
}

/// An intact record.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub position: Position,
    pub stamp: Stamp,
    /// If it is the first of a run of facts that one manifest proves. Otherwise it is empty.
    pub proof: &'a [u8],
    pub payload: &'a [u8],
    pub(super) chained: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) fn decode(log: LogId, offset: Offset, body: &'a [u8]) -> Option<Self> {
        let (tag, chained) = body.split_first_chunk()?;
        let (stamp, rest) = Stamp::decode(chained)?;
        let (proof, payload) = if stamp.marks.0 & Marks::HAS_PROOF == 0 {
            rest.split_at(0)
        } else {
            let (length, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u16::from_le_bytes(*length).into())?
        };
        Some(Self {
            position: Position::new(log, offset, Tag(*tag)),
            stamp,
            proof,
            payload,
            chained,
        })
    }
}
