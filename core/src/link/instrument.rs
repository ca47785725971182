//! How a device's instrument port is set up.

use serde::{Deserialize, Serialize};

use crate::fact::ID_BYTES_MAX;

/// The settings of the serial line to an instrument. It has one stop bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Instrument<'a> {
    /// From 1,200 to 1,000,000.
    pub baud: u32,
    /// 8, or 7 with a parity bit.
    pub data_bits: u8,
    /// The bit that follows them.
    pub parity: Parity,
    /// Present if the instrument sends plain text in place of JSON requests.
    #[doc(hidden)]
    #[serde(borrow)]
    pub lines: Option<TextLines<'a>>,
}

/// The check bit of each character on a serial line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Parity {
    /// There is no such bit.
    #[default]
    None,
    /// It makes the number of ones even.
    Even,
    /// It makes the number of ones odd.
    Odd,
}

/// What a device makes of lines of plain text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextLines<'a> {
    pub subject: &'a str,
    pub predicate: &'a str,
    /// What to send in order to ask for a line. It is empty if the instrument sends unasked.
    pub poll: &'a [u8],
    pub poll_every_ms: u32,
    /// A longer silence within a line spoils it. In a block it follows all else, where earlier
    /// releases pass over it.
    #[serde(skip)]
    pub pause_max_ms: u32,
}

impl TextLines<'_> {
    /// Long enough for a balance that settles in mid-line.
    pub const PAUSE_MAX_MS: u32 = 10_000;
}

impl Default for Instrument<'_> {
    /// JSON requests at 115,200 baud, 8N1.
    fn default() -> Self {
        Self {
            baud: 115_200,
            data_bits: 8,
            parity: Parity::None,
            lines: None,
        }
    }
}

impl Instrument<'_> {
    /// Says which rule the settings break, if any.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), &'static str> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        require(
            (1_200..=1_000_000).contains(&self.baud),
            "an instrument's baud rate is 1200 to 1000000",
        )?;
        require(
            self.data_bits == 8 || (self.data_bits == 7 && self.parity != Parity::None),
            "an instrument has 8 data bits, or 7 with even or odd parity",
        )?;
        let Some(lines) = self.lines else {
            return Ok(());
        };
        let is_name = |name: &str| (1..=ID_BYTES_MAX).contains(&name.len());
        require(
            is_name(lines.subject) && is_name(lines.predicate),
            "an instrument's lines need a subject and a predicate",
        )?;
        require(
            lines.poll.is_empty() || lines.poll_every_ms >= 10,
            "an instrument is polled at most every 10 ms",
        )
    }
}
