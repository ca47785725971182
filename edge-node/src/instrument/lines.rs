//! Gathers an instrument's bytes into lines, and notices those that cannot be trusted.

/// A garbled line may have lost its ending too, so it is over after this much silence.
const GARBLED_SILENCE_MS: u32 = 250;

/// Why a line cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spoilt {
    TooLong,
    Garbled,
}

/// A line that has ended: the length of what the buffer has of it, and what is wrong with it.
#[derive(Clone, Copy)]
pub struct Line {
    pub len: usize,
    pub spoilt: Option<Spoilt>,
}

pub struct Lines<'a> {
    pub buffer: &'a mut [u8],
    len: usize,
    /// What is wrong with the line so far.
    pub spoilt: Option<Spoilt>,
    heard_at_ms: u64,
    /// A longer silence within a line spoils it, since the cable may be out. 0 allows any.
    pub pause_max_ms: u32,
}

/// A line ends at CR or LF, so CRLF ends one and adds an empty one.
fn is_ending(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// A port gives zero for a byte that it lost, and a glitch on the line reads as all ones.
pub fn is_noise(byte: &u8) -> bool {
    matches!(byte, 0 | 0xFE..)
}

/// `input`, as far as the end of the first line in it.
pub fn first_line(input: &[u8]) -> &[u8] {
    input.split_inclusive(is_ending).next().unwrap_or_default()
}

impl<'a> Lines<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            buffer,
            len: 0,
            spoilt: None,
            heard_at_ms: 0,
            pause_max_ms: 0,
        }
    }

    /// When silence will end the line.
    pub fn due_ms(&self) -> Option<u64> {
        // Some instruments follow a line's ending with a control character, such as ETX.
        let has_text = || self.buffer.iter().take(self.len).any(|&byte| byte >= b' ');
        let silence_ms = match self.spoilt {
            Some(Spoilt::Garbled) => GARBLED_SILENCE_MS,
            None if self.pause_max_ms > 0 && has_text() => self.pause_max_ms,
            _ => return None,
        };
        Some(self.heard_at_ms.saturating_add(silence_ms.into()))
    }

    /// Takes a [`first_line`], which is empty if the port has nothing.
    pub fn take(&mut self, input: &[u8], now_ms: u64) -> Option<Line> {
        let Some((last, before)) = input.split_last() else {
            self.due_ms().filter(|&due_ms| due_ms <= now_ms)?;
            self.spoilt = Some(Spoilt::Garbled);
            return Some(self.finish());
        };
        self.heard_at_ms = now_ms;
        let part = if is_ending(last) { before } else { input };
        if part.iter().any(is_noise) {
            self.spoilt = Some(Spoilt::Garbled);
        }
        if let Some(room) = self.buffer[self.len..].get_mut(..part.len()) {
            room.copy_from_slice(part);
            self.len += part.len();
        } else {
            self.spoilt.get_or_insert(Spoilt::TooLong);
        }
        is_ending(last).then(|| self.finish())
    }

    fn finish(&mut self) -> Line {
        Line {
            len: core::mem::take(&mut self.len),
            spoilt: self.spoilt.take(),
        }
    }
}
