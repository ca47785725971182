//! Places in a log: the offset that orders it, and the position that also identifies its history.

use core::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de};

/// A fact's number in one log of one zone, from 1. Zero is the place before the first fact.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Offset(pub u64);

impl Offset {
    /// The offset after this one.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The offset before this one, or zero.
    #[must_use]
    pub const fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// How many offsets follow `earlier`, up to and including this one.
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The random name that a log is given with its first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LogId(#[serde(deserialize_with = "array")] pub [u8; 16]);

/// The first bytes of the SHA-256 chain at one record: enough to tell two histories apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tag(#[serde(deserialize_with = "array")] pub [u8; 8]);

impl Tag {
    /// Stands in for the tag of a record that is damaged or gone.
    pub const UNKNOWN: Self = Self([0; 8]);
}

/// An offset in one particular history of one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "[u8; 32]")]
pub struct Position {
    pub log: LogId,
    pub offset: Offset,
    pub tag: Tag,
}

impl Position {
    /// The place before the first fact, which every history shares.
    pub const ORIGIN: Self = Self {
        log: LogId([0; 16]),
        offset: Offset(0),
        tag: Tag::UNKNOWN,
    };

    pub fn new(log: LogId, offset: Offset, tag: Tag) -> Self {
        if offset.0 == 0 {
            Self::ORIGIN
        } else {
            Self { log, offset, tag }
        }
    }
}

/// Big-endian, so that the positions of one log sort by offset.
impl From<Position> for [u8; 32] {
    fn from(position: Position) -> Self {
        let mut bytes = [0; 32];
        bytes[..16].copy_from_slice(&position.log.0);
        bytes[16..24].copy_from_slice(&position.offset.0.to_be_bytes());
        bytes[24..].copy_from_slice(&position.tag.0);
        bytes
    }
}

impl From<[u8; 32]> for Position {
    fn from(bytes: [u8; 32]) -> Self {
        Self {
            log: LogId(field(&bytes, 0)),
            offset: Offset(u64::from_be_bytes(field(&bytes, 16))),
            tag: Tag(field(&bytes, 24)),
        }
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        array::<D, 32>(from).map(Self::from)
    }
}

/// serde's own code for an array is unrolled, which costs a device over a kilobyte of flash.
fn array<'de, D: Deserializer<'de>, const N: usize>(from: D) -> Result<[u8; N], D::Error> {
    struct Bytes<const N: usize>;

    impl<'de, const N: usize> de::Visitor<'de> for Bytes<N> {
        type Value = [u8; N];

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{N} bytes")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut seq: A) -> Result<[u8; N], A::Error> {
            let mut bytes = [0; N];
            for (at, byte) in bytes.iter_mut().enumerate() {
                let next = seq.next_element()?;
                *byte = next.ok_or_else(|| de::Error::invalid_length(at, &self))?;
            }
            Ok(bytes)
        }
    }

    from.deserialize_tuple(N, Bytes)
}

/// The `N` bytes at `at` of a fixed layout.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        <[u8; 32]>::from(*self)
            .iter()
            .try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Text that no log gave out as a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotAPosition;

impl fmt::Display for NotAPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a position is 64 hexadecimal digits, as a fetch returns it")
    }
}

impl core::error::Error for NotAPosition {}

impl FromStr for Position {
    type Err = NotAPosition;

    fn from_str(text: &str) -> Result<Self, NotAPosition> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| NotAPosition)?;
        Ok(bytes.into())
    }
}

/// A run of offsets whose facts will never be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub first: Offset,
    pub last: Offset,
    pub reason: GapReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GapReason {
    /// The log no longer retains them.
    Trimmed,
    /// Their stored bytes fail their checksums.
    Damaged,
    /// An earlier board of this device confirmed them, so they are not sent again.
    Skipped,
    /// They were past their `valid_for_ms`. No link carries this reason.
    Expired,
}

impl GapReason {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Trimmed => "trimmed",
            Self::Damaged => "damaged",
            Self::Skipped => "skipped",
            Self::Expired => "expired",
        }
    }
}

impl Gap {
    /// The offsets after `after`, through `last`, if there are any.
    pub fn between(after: Offset, last: Offset, reason: GapReason) -> Option<Self> {
        (after < last).then_some(Self {
            first: after.next(),
            last,
            reason,
        })
    }
}
