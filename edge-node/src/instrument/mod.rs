//! The instrument port, which speaks JSON or listens to plain text, as the provisioning block says.
//! `docs/guides/devices.md` has both.

mod json;
mod lines;
mod request;
mod text;

use embedded_io::Write;
use embedded_storage::nor_flash::NorFlash;

use crate::{Board, Device};
pub use json::refuse_requests;
use lines::Lines;
pub use lines::first_line;
use text::Listener;

pub struct InstrumentPort<'a> {
    lines: Lines<'a>,
    listener: Listener,
}

impl<'a> InstrumentPort<'a> {
    /// `run` must be random.
    pub fn new(buffer: &'a mut [u8], run: u64) -> Self {
        Self {
            lines: Lines::new(buffer),
            listener: Listener::new(run),
        }
    }

    /// When it has work, though no input comes.
    pub fn due_ms(&self) -> Option<u64> {
        let due = [self.lines.due_ms(), self.listener.poll_due_ms];
        due.into_iter().flatten().min()
    }
}

impl<F: NorFlash, B: Board> Device<'_, F, B> {
    /// Takes what the instrument has sent, up to the end of a line, and says how much that was.
    /// Any reply or poll is written to `port`; if that fails, the line has been taken all the same.
    ///
    /// Where input was lost or garbled, put a zero byte in its place. Call it with no input too, by
    /// [`deadline_ms`](Self::deadline_ms), but never while some is waiting.
    #[inline(never)]
    pub fn serve_instrument<W: Write>(
        &mut self,
        input: &[u8],
        port: &mut W,
    ) -> Result<usize, W::Error> {
        let (input, now_ms) = (first_line(input), self.store.tick(&mut self.board));
        let line = self.port.lines.take(input, now_ms);
        match (self.provisioning.instrument.lines, line) {
            (Some(text), line) => {
                let line = line.map(|line| self.port.distrust_rest(line, !input.is_empty()));
                self.listen(text, line, port)?;
            }
            (None, Some(line)) => self.converse(line, port)?,
            (None, None) => {}
        }
        Ok(input.len())
    }
}
