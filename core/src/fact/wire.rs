//! The pieces of the binary encoding: varints and length-prefixed bytes as postcard
//! writes them, but with only the shortest spelling accepted.

use super::error::Reason;
use super::{FactError, ID_BYTES_MAX, ZONE_BYTES_MAX};

pub const VERSION: u8 = 1;

/// A text field: its name in errors and lines, and its limit.
#[derive(Clone, Copy)]
pub struct Text {
    pub name: &'static str,
    bytes_max: usize,
}

const fn text(name: &'static str, bytes_max: usize) -> Text {
    Text { name, bytes_max }
}

pub const APPENDED_BY: Text = text("appended_by", ID_BYTES_MAX);
pub const FROM_ZONE: Text = text("from_zone", ZONE_BYTES_MAX);
pub const TO_ZONE: Text = text("to_zone", ZONE_BYTES_MAX);
pub const MESSAGE_ID: Text = text("message_id", ID_BYTES_MAX);
pub const SUBJECT: Text = text("subject", ID_BYTES_MAX);
pub const PREDICATE: Text = text("predicate", ID_BYTES_MAX);
pub const OBJECT: Text = text("object", usize::MAX);

/// The extensions that hold text, under tags 1 to 4.
pub const OPTIONAL: [Text; 4] = [
    text("correlation_id", ID_BYTES_MAX),
    text("causation_id", ID_BYTES_MAX),
    text("object_schema", usize::MAX),
    text("object_media_type", usize::MAX),
];
pub const TAG_LABELS: u64 = 5;
pub const TAG_ARTIFACTS: u64 = 6;
pub const TAG_VALID_FOR: u64 = 7;
#[cfg(feature = "evidence")]
pub const TAG_EVIDENCE: u64 = 8;
pub const VALID_FOR: &str = "valid_for_ms";

impl Text {
    pub fn check(self, value: &str) -> Result<(), FactError> {
        match value.len() {
            0 => Err(Reason::MISSING.of(self.name)),
            len if len > self.bytes_max => {
                Err(Reason::exceeds(self.bytes_max, "bytes").of(self.name))
            }
            _ => Ok(()),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<&str, FactError> {
        let value = str::from_utf8(bytes).map_err(|_| Reason::NOT_UTF8.of(self.name))?;
        self.check(value)?;
        Ok(value)
    }

    pub fn read<'a>(self, reader: &mut Reader<'a>) -> Result<&'a str, FactError> {
        self.decode(reader.bytes().ok_or_else(|| malformed(self.name))?)
    }
}

pub fn malformed(field: &'static str) -> FactError {
    Reason::Invalid("is cut short or wrongly encoded").of(field)
}

/// The bytes not yet read.
#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                let padded = byte == 0 && shift > 0;
                let overflows = shift == 63 && byte > 1;
                return (!padded && !overflows).then_some(value);
            }
        }
        None
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.varint()?).ok()?;
        self.0.split_off(..len)
    }

    pub fn label(&mut self) -> Option<(&'a str, &'a str)> {
        let name = str::from_utf8(self.bytes()?).ok()?;
        Some((name, str::from_utf8(self.bytes()?).ok()?))
    }
}

pub fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Fills a buffer whose size is the limit on the fact.
pub struct Writer<'a> {
    pub out: &'a mut [u8],
    pub len: usize,
}

impl Writer<'_> {
    pub fn full(&self) -> FactError {
        Reason::exceeds(self.out.len(), "bytes").of("fact")
    }

    pub fn raw(&mut self, bytes: &[u8]) -> Result<(), FactError> {
        let Some(room) = self.out[self.len..].get_mut(..bytes.len()) else {
            return Err(self.full());
        };
        room.copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    pub fn varint(&mut self, mut value: u64) -> Result<(), FactError> {
        while value >= 0x80 {
            self.raw(&[value as u8 | 0x80])?;
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    pub fn str(&mut self, value: &str) -> Result<(), FactError> {
        self.varint(value.len() as u64)?;
        self.raw(value.as_bytes())
    }

    pub fn text(&mut self, field: Text, value: &str) -> Result<(), FactError> {
        field.check(value)?;
        self.str(value)
    }

    /// Puts a length in front of the `len` bytes that wait at the write position.
    pub fn prefix(&mut self, len: usize) -> Result<(), FactError> {
        let start = self.len + varint_len(len);
        if start + len > self.out.len() {
            return Err(self.full());
        }
        self.out.copy_within(self.len..self.len + len, start);
        self.varint(len as u64)?;
        self.len += len;
        Ok(())
    }
}
