//! Why a fact was refused: the field, and the reason or the limit.

use core::fmt;

/// Why some bytes, a line or a draft is not a fact. Its text names the field and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FactError {
    field: &'static str,
    reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
// A whole word for the tag lets a microcontroller move an error in words, which saves flash.
#[repr(u32)]
pub(super) enum Reason {
    Invalid(&'static str),
    Exceeds { limit: usize, unit: &'static str },
    Syntax { expected: &'static str, at: usize },
    Unknown(Excerpt),
    Repeated(Excerpt),
}

impl Reason {
    pub const NOT_UTF8: Self = Self::Invalid("is not UTF-8");
    pub const MISSING: Self = Self::Invalid("is required and cannot be empty");

    pub fn exceeds(limit: usize, unit: &'static str) -> Self {
        Self::Exceeds { limit, unit }
    }

    pub fn of(self, field: &'static str) -> FactError {
        FactError {
            field,
            reason: self,
        }
    }
}

impl FactError {
    /// Whether a limit was passed (`too_large`), as opposed to any other fault (`invalid_fact`).
    pub fn is_too_large(&self) -> bool {
        matches!(self.reason, Reason::Exceeds { .. })
    }

    /// The field at fault, or `fact` or `line` when it is the whole.
    pub fn field(&self) -> &'static str {
        self.field
    }
}

impl fmt::Display for FactError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.field)?;
        match &self.reason {
            Reason::Invalid(why) => f.write_str(why),
            Reason::Exceeds { limit, unit } => write!(f, "exceeds the limit of {limit} {unit}"),
            Reason::Syntax { expected, at } => {
                write!(f, "invalid JSON at byte {}: expected {expected}", at + 1)
            }
            Reason::Unknown(name) => write!(f, "unknown field `{}`", name.0),
            Reason::Repeated(name) => write!(f, "`{}` is given twice", name.0),
        }
    }
}

impl core::error::Error for FactError {}

/// The start of a name that a user wrote, safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Excerpt(heapless::String<40>);

impl Excerpt {
    pub fn new(name: impl Iterator<Item = char>) -> Self {
        let mut text = heapless::String::new();
        for c in name {
            let shown = if c.is_control() { '\u{fffd}' } else { c };
            let full = text.len() + shown.len_utf8() + '…'.len_utf8() > text.capacity();
            if text.push(if full { '…' } else { shown }).is_err() || full {
                break;
            }
        }
        Self(text)
    }
}
