//! Gathers an instrument's bytes into lines, and notices those that cannot be trusted.

use crate::board::{Input, Port};

/// A garbled line may have lost its ending too, so it is answered after this much silence.
const GARBLED_SILENCE_MS: u64 = 250;

/// Why a line is refused unread.
#[derive(Clone, Copy)]
pub enum Spoilt {
    TooLong,
    Garbled,
}

pub struct Lines<'a> {
    pub buffer: &'a mut [u8],
    input: Input,
    len: usize,
    spoilt: Option<Spoilt>,
    heard_at_ms: u64,
}

pub enum Progress {
    Idle,
    Partial,
    /// The line's length in the buffer, without its ending.
    Line(Result<usize, Spoilt>),
}

impl<'a> Lines<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            buffer,
            input: Input::default(),
            len: 0,
            spoilt: None,
            heard_at_ms: 0,
        }
    }

    /// A line ends at CR or LF, so CRLF ends one and adds a blank one.
    pub fn poll<P: Port>(&mut self, port: &mut P, now_ms: u64) -> Result<Progress, P::Error> {
        let input = self.input.fill(port)?;
        if input.is_empty() {
            let is_over = matches!(self.spoilt, Some(Spoilt::Garbled))
                && now_ms.saturating_sub(self.heard_at_ms) >= GARBLED_SILENCE_MS;
            return Ok(if is_over {
                self.finish()
            } else {
                Progress::Idle
            });
        }
        self.heard_at_ms = now_ms;
        let ending = input.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
        let part = &input[..ending.unwrap_or(input.len())];
        // A port gives zero for a byte that it lost, and a glitch on the line reads as all ones.
        if part.iter().any(|byte| matches!(byte, 0 | 0xFE..)) {
            self.spoilt = Some(Spoilt::Garbled);
        }
        if let Some(room) = self.buffer[self.len..].get_mut(..part.len()) {
            room.copy_from_slice(part);
            self.len += part.len();
        } else {
            self.spoilt.get_or_insert(Spoilt::TooLong);
        }
        let taken = part.len() + usize::from(ending.is_some());
        self.input.consume(taken);
        Ok(if ending.is_some() {
            self.finish()
        } else {
            Progress::Partial
        })
    }

    fn finish(&mut self) -> Progress {
        let len = core::mem::take(&mut self.len);
        match self.spoilt.take() {
            // Noise on an idle line is no request. A reply would put the instrument one behind.
            Some(Spoilt::Garbled) if !self.buffer[..len].contains(&b'"') => Progress::Partial,
            spoilt => Progress::Line(spoilt.map_or(Ok(len), Err)),
        }
    }
}
