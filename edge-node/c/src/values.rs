//! The other types of `bsfg.h`, and how they map to the node's.

use bsfg_edge::{Fetched, MountError, Refusal, Region};

use crate::board::CText;

#[repr(i32)]
pub enum Outcome {
    Ok = 0,
    Duplicate = 1,
    InvalidFact = -1,
    TooLarge = -2,
    ConflictingDuplicate = -3,
    StreamFull = -4,
    StorageFailed = -5,
    InvalidOffset = -6,
    TooLittleMemory = -7,
    BadProvisioning = -8,
    BadLayout = -9,
    NoRandomness = -10,
    OtherDevice = -11,
    OtherLayout = -12,
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::InvalidFact(error) if error.is_too_large() => Self::TooLarge,
            Refusal::ConflictingDuplicate { .. } => Self::ConflictingDuplicate,
            Refusal::StreamFull(_) => Self::StreamFull,
            Refusal::StorageFailed => Self::StorageFailed,
            Refusal::InvalidOffset { .. } => Self::InvalidOffset,
            _ => Self::InvalidFact,
        }
    }
}

impl From<MountError> for Outcome {
    fn from(error: MountError) -> Self {
        match error {
            MountError::Layout(_) => Self::BadLayout,
            MountError::NoRandomness => Self::NoRandomness,
            MountError::OtherDevice => Self::OtherDevice,
            MountError::OtherLayout => Self::OtherLayout,
            _ => Self::StorageFailed,
        }
    }
}

/// The outbox, the inbox and the table, each as its offset, its sectors' size and their number.
#[repr(C)]
pub struct Layout([[u32; 3]; 3]);

impl Layout {
    pub fn get(&self) -> bsfg_edge::Layout {
        let region =
            |[offset, sector_bytes, sectors]: [u32; 3]| Region::new(offset, sector_bytes, sectors);
        let [outbox, inbox, table] = self.0.map(region);
        bsfg_edge::Layout::new(outbox, inbox, table)
    }
}

#[repr(C)]
pub struct Draft {
    message_id: CText,
    subject: CText,
    predicate: CText,
    object_json: CText,
    to_zone: CText,
    correlation_id: CText,
    causation_id: CText,
    produced_at_unix_ms: u64,
    valid_for_ms: u64,
}

impl Draft {
    /// `None` if a field is not UTF-8. The node takes empty text for an absent field.
    pub fn get(&self) -> Option<bsfg_edge::Draft<'_>> {
        let mut draft = bsfg_edge::Draft::new(
            self.message_id.get()?,
            self.subject.get()?,
            self.predicate.get()?,
            self.object_json.get()?,
        );
        draft.to_zone = Some(self.to_zone.get()?);
        draft.correlation_id = Some(self.correlation_id.get()?);
        draft.causation_id = Some(self.causation_id.get()?);
        draft.produced_at_unix_ms = Some(self.produced_at_unix_ms).filter(|&ms| ms > 0);
        draft.valid_for_ms = Some(self.valid_for_ms).filter(|&ms| ms > 0);
        Some(draft)
    }
}

#[repr(C)]
pub struct Text {
    bytes: *const u8,
    len: usize,
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self {
            bytes: text.as_ptr(),
            len: text.len(),
        }
    }
}

impl Default for Text {
    fn default() -> Self {
        // Unlike that of an empty `str`, this pointer is one that C may read.
        Self {
            bytes: c"".as_ptr().cast(),
            len: 0,
        }
    }
}

#[repr(C)]
#[derive(Default)]
pub struct Item {
    offset: u64,
    gap_reason: Text,
    gap_first: u64,
    message_id: Text,
    from_zone: Text,
    subject: Text,
    predicate: Text,
    object_json: Text,
    correlation_id: Text,
    produced_at_unix_ms: u64,
    is_redelivered: bool,
}

impl Item {
    pub fn new(fetched: &Fetched<'_>, is_redelivered: bool) -> Option<Self> {
        match fetched {
            Fetched::Fact(offset, fact) => Some(Self {
                offset: offset.0,
                message_id: fact.message_id().into(),
                from_zone: fact.from_zone().into(),
                subject: fact.subject().into(),
                predicate: fact.predicate().into(),
                object_json: fact.object_json().into(),
                correlation_id: fact.correlation_id().map(Text::from).unwrap_or_default(),
                produced_at_unix_ms: fact.produced_at_unix_ms().unwrap_or(0),
                is_redelivered,
                ..Self::default()
            }),
            Fetched::Gap(offsets, reason) => Some(Self {
                offset: offsets.end().0,
                gap_reason: (*reason).into(),
                gap_first: offsets.start().0,
                ..Self::default()
            }),
            _ => None,
        }
    }
}

#[repr(C)]
pub struct Status {
    pub waiting: u64,
    pub unread: u64,
    pub is_linked: bool,
}
