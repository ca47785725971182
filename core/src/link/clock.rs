//! The time of day on a device that has only a tick, and a gateway to ask.
//!
//! The clock reads the uptime until it is first set, and may drift afterwards. So a fact is stored
//! beside the clock's reading, and gets its time only as it is served: by then the gateway has
//! answered, which shows how wrong that reading was.

use serde::{Deserialize, Serialize};

use crate::Offset;

/// A reading below this, which falls in 2004, is an uptime or comes from a clock that nobody set.
pub const UNIX_MS_MIN: u64 = 1 << 40;
/// A smaller error is not worth a write to flash.
const ERROR_MS_MIN: u64 = 500;
/// No oscillator is out by more than one part in this many, so a larger error is a step.
const DRIFT_SHARE_MAX: u64 = 16;
const MILLION: i64 = 1_000_000;

pub struct Clock {
    /// What to add to the board's tick, modulo 2^64.
    ahead_ms: u64,
    /// The reading just after it was last set, and the end of the outbox then.
    set_at_ms: u64,
    set_after: Offset,
    pub dating: Dating,
}

/// What turns the readings in an outbox into times.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dating(pub [Correction; Dating::CORRECTIONS]);

/// How wrong the clock turned out to be for a run of the outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Correction {
    after: Offset,
    through: Offset,
    /// At this reading the clock was `behind_ms` behind the gateway's.
    at_ms: u64,
    behind_ms: i64,
    /// How fast it had been falling behind.
    drift_ppm: i64,
}

impl Clock {
    /// A clock that reads 0 at `now_ms`, for an outbox that ends at `head`.
    pub fn new(now_ms: u64, head: Offset, dating: Dating) -> Self {
        Self {
            ahead_ms: now_ms.wrapping_neg(),
            set_at_ms: 0,
            set_after: head,
            dating,
        }
    }

    /// What to store with a fact that is appended now.
    pub fn reading(&self, now_ms: u64) -> u64 {
        now_ms.wrapping_add(self.ahead_ms)
    }

    /// The time of day, once the clock has been set.
    pub fn unix_ms(&self, now_ms: u64) -> Option<u64> {
        Some(self.reading(now_ms)).filter(|&reading| reading >= UNIX_MS_MIN)
    }

    /// Takes the gateway's word that it was `unix_ms` at the tick `now_ms`. If that corrects facts
    /// which wait in the outbox, after `taken` and through `head`, it returns the place in
    /// [`dating`](Self::dating) that must be stored.
    pub fn set(
        &mut self,
        now_ms: u64,
        unix_ms: u64,
        (taken, head): (Offset, Offset),
    ) -> Option<usize> {
        if unix_ms < UNIX_MS_MIN {
            return None;
        }
        let at_ms = self.reading(now_ms);
        let behind_ms = unix_ms.wrapping_sub(at_ms) as i64;
        let span_ms = at_ms.saturating_sub(self.set_at_ms);
        let error_ms = behind_ms.unsigned_abs();
        let drift_ppm = match error_ms < span_ms / DRIFT_SHARE_MAX {
            true => (error_ms.saturating_mul(MILLION as u64) / span_ms) as i64 * behind_ms.signum(),
            false => 0,
        };
        let correction = Correction {
            after: self.set_after,
            through: head,
            at_ms,
            behind_ms,
            drift_ppm,
        };
        (self.ahead_ms, self.set_at_ms) = (unix_ms.wrapping_sub(now_ms), unix_ms);
        self.set_after = head;

        // Where there are too many, the one that changes its facts least makes way. Of those whose
        // facts have all been taken, it is the oldest: a gateway that is restored asks for them again.
        let places = self.dating.0.iter_mut().enumerate();
        let (place, least) = places.min_by_key(|(_, it)| (it.worth_ms(taken), it.through))?;
        (correction.worth_ms(taken) > least.worth_ms(taken).max(ERROR_MS_MIN)).then(|| {
            *least = correction;
            place
        })
    }
}

impl Correction {
    /// Makes it cover nothing past `head`, and says whether it did. An outbox that has been wiped
    /// uses its offsets again, for facts whose readings have nothing to do with this one's.
    pub fn end_at(&mut self, head: Offset) -> bool {
        let through = self.through;
        self.through = through.min(head);
        through > head
    }

    fn worth_ms(&self, taken: Offset) -> u64 {
        match self.through > self.after.max(taken) {
            true => self.behind_ms.unsigned_abs(),
            false => 0,
        }
    }

    fn apply(&self, reading: u64) -> u64 {
        let before_ms = self.at_ms.wrapping_sub(reading) as i64;
        let drift_ms = before_ms.wrapping_mul(self.drift_ppm) / MILLION;
        reading.wrapping_add_signed(self.behind_ms.wrapping_sub(drift_ms))
    }
}

impl Dating {
    /// How many outages can have facts waiting at once, and all be put right.
    pub const CORRECTIONS: usize = 4;

    /// When the fact at `offset` was appended, given the reading beside it, if that can be known.
    pub fn unix_ms(&self, offset: Offset, reading: u64) -> Option<u64> {
        let covers = |it: &&Correction| it.after < offset && offset <= it.through;
        let correction = self.0.iter().find(covers);
        Some(correction.map_or(reading, |it| it.apply(reading))).filter(|&ms| ms >= UNIX_MS_MIN)
    }
}

/// Gives the encoded fact in `buffer[..len]` this `produced_at_unix_ms`, if it has none and `buffer`
/// has the room. Returns its length. The time is no part of its content, so it stays the same fact.
pub fn date(buffer: &mut [u8], len: usize, unix_ms: u64) -> usize {
    /// The format's version, and the byte that says that no time follows.
    const UNDATED: [u8; 2] = [1, 0];
    let mut head = [0; 12];
    match postcard::to_slice(&(UNDATED[0], Some(unix_ms)), &mut head) {
        Ok(head)
            if buffer[..len].starts_with(&UNDATED)
                && let dated_len = len - UNDATED.len() + head.len()
                && dated_len <= buffer.len() =>
        {
            buffer.copy_within(UNDATED.len()..len, head.len());
            buffer[..head.len()].copy_from_slice(head);
            dated_len
        }
        _ => len,
    }
}
