//! An instrument that sends plain text: each line becomes a fact, or is counted as lost.

use core::fmt::{self, Display, Write as _};

use bsfg_core::fact::line::Quoted;
use bsfg_core::link::{TextLines, report::Loss};
use embedded_io::Write;
use embedded_storage::nor_flash::NorFlash;
use heapless::String;

use super::InstrumentPort;
use super::lines::{Line, Spoilt, is_noise};
use crate::store::OUTBOX;
use crate::{Board, Device, Draft, FACT_BYTES_MAX, Offset, Refusal};

/// A polled instrument is silent once it has ignored this many polls, over at least this long.
const UNANSWERED_POLLS_MAX: u32 = 3;
const UNANSWERED_MS_MAX: u64 = 10_000;

#[derive(Default)]
pub struct Listener {
    /// Drawn at each start. With the line's number, it makes an id that no other fact has.
    run: u64,
    has_begun: bool,
    lines: u64,
    /// Whether the line so far has been counted as lost. A spoilt one may never end.
    is_counted: bool,
    /// Whether silence has ended a line that had begun, so that its rest may be yet to come.
    is_cut_short: bool,
    pub poll_due_ms: Option<u64>,
    unanswered_polls: u32,
}

impl Listener {
    pub fn new(run: u64) -> Self {
        Self {
            run,
            ..Self::default()
        }
    }
}

impl InstrumentPort<'_> {
    /// Spoils a line that may be the rest of a spoilt one: the end of a reading can look like a whole one.
    pub(super) fn distrust_rest(&mut self, mut line: Line, has_ending: bool) -> Line {
        let is_rest = self.listener.is_cut_short;
        let has_begun = is_rest || !self.lines.buffer[..line.len].iter().all(is_noise);
        self.listener.is_cut_short = has_begun && !has_ending;
        if is_rest && line.len > 0 {
            line.spoilt = Some(Spoilt::Garbled);
        }
        line
    }
}

impl<F: NorFlash, B: Board> Device<'_, F, B> {
    pub(super) fn listen<W: Write>(
        &mut self,
        text: TextLines<'_>,
        line: Option<Line>,
        port: &mut W,
    ) -> Result<(), W::Error> {
        if !core::mem::replace(&mut self.port.listener.has_begun, true) {
            self.port.lines.pause_max_ms = text.pause_max_ms;
            self.port.listener.poll_due_ms = (!text.poll.is_empty()).then_some(self.store.now_ms);
            // An instrument that is not answered does not send again, so nobody else could tell.
            if self.store.committed(OUTBOX).head().offset > Offset(0) {
                self.store.ledger.losses.add(Loss::Restart, 1);
            }
        }
        match line {
            Some(_) if core::mem::take(&mut self.port.listener.is_counted) => {}
            Some(Line {
                len: 0,
                spoilt: None,
            }) => {}
            Some(line) => self.record(text, line),
            None if !self.port.listener.is_counted
                && let spoilt @ Some(_) = self.port.lines.spoilt =>
            {
                self.port.listener.is_counted = true;
                self.record(text, Line { len: 0, spoilt });
            }
            None => {}
        }
        self.poll(text, port)
    }

    /// A lost line has its number too, so the ids show where it was.
    fn record(&mut self, text: TextLines<'_>, line: Line) {
        self.port.listener.lines += 1;
        (self.port.listener.unanswered_polls, self.uplink.is_stirred) = (0, true);
        self.uplink.is_instrument_silent = false;
        let kept = match line.spoilt {
            Some(Spoilt::Garbled) => Err(Loss::Garbled),
            Some(Spoilt::TooLong) => Err(Loss::TooLong),
            None => self.keep_line(text, line.len),
        };
        if let Err(loss) = kept {
            self.store.ledger.losses.add(loss, 1);
        }
    }

    #[inline(never)]
    fn keep_line(&mut self, text: TextLines<'_>, len: usize) -> Result<(), Loss> {
        let mut out = [0; FACT_BYTES_MAX];
        let len = self.encode_line(text, len, &mut out).ok_or(Loss::TooLong)?;
        match self.keep(&mut out, len) {
            Ok(_) => Ok(()),
            Err(Refusal::StreamFull(_)) => Err(Loss::OutboxFull),
            Err(_) => Err(Loss::FlashFailed),
        }
    }

    /// Writes the line's fact to `out`, and gives its length.
    #[inline(never)]
    fn encode_line(&self, text: TextLines<'_>, len: usize, out: &mut [u8]) -> Option<usize> {
        let (Listener { run, lines, .. }, line) =
            (&self.port.listener, &self.port.lines.buffer[..len]);
        let (mut id, mut object) = (String::<40>::new(), String::<FACT_BYTES_MAX>::new());
        write!(id, "{run:016x}-{lines}").ok()?;
        write!(object, r#"{{"text":{}}}"#, Quoted(Decoded(line))).ok()?;
        let draft = Draft::new(&id, text.subject, text.predicate, &object);
        let fact = self.defaults().apply(draft).encode(out, &mut []).ok()?;
        Some(fact.as_bytes().len())
    }

    fn poll<W: Write>(&mut self, text: TextLines<'_>, port: &mut W) -> Result<(), W::Error> {
        let (listener, now_ms) = (&mut self.port.listener, self.store.now_ms);
        let Some(due_ms) = listener.poll_due_ms.filter(|&due_ms| due_ms <= now_ms) else {
            return Ok(());
        };
        // It keeps its beat, but does not make up for the polls that a stall has cost.
        let every_ms = u64::from(text.poll_every_ms);
        let late_ms = (now_ms - due_ms) % every_ms.max(1);
        listener.poll_due_ms = Some(now_ms - late_ms + every_ms);

        let polls = listener.unanswered_polls;
        if polls >= UNANSWERED_POLLS_MAX && u64::from(polls) * every_ms >= UNANSWERED_MS_MAX {
            (self.uplink.is_instrument_silent, self.uplink.is_stirred) = (true, true);
        }
        listener.unanswered_polls = polls.saturating_add(1);
        port.write_all(text.poll)?;
        port.flush()
    }
}

/// A line as UTF-8 if it is that, and otherwise as Latin-1, in which any bytes are text.
struct Decoded<'a>(&'a [u8]);

impl Display for Decoded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(self.0) {
            Ok(text) => f.write_str(text),
            Err(_) => (self.0.iter()).try_for_each(|&byte| f.write_char(byte.into())),
        }
    }
}
