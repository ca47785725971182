//! Tells the gateway how the device is, and takes the time from its answers.

use bsfg_core::link::report::{Answer, Losses, Report};

/// An oscillator that is out by 1% stays within a fifth of a second over this time.
const EVERY_MS: u64 = 20_000;
/// How soon trouble, or its end, is reported.
const NEWS_AFTER_MS: u64 = 2_000;
/// The gateway read its clock at some moment of the round trip, so a slow one says little.
const ROUND_TRIP_MS_MAX: u64 = 500;
/// After this many slow ones in a row, the line is just that slow.
const SLOW_ANSWERS_MAX: u8 = 2;

/// One session's reports.
#[derive(Default)]
pub struct Reporter {
    /// When the latest was sent, and the trouble that it told of.
    told: Option<(u64, Trouble)>,
    /// The losses in the report that is not yet answered.
    unanswered: Option<Losses>,
    slow_answers: u8,
    has_time: bool,
}

/// What the gateway should hear of without delay.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Trouble {
    pub has_losses: bool,
    pub is_flash_failing: bool,
    pub is_instrument_silent: bool,
    pub retired_sectors: u32,
}

impl Reporter {
    /// Whether the gateway has given its time in this session.
    pub fn has_time(&self) -> bool {
        self.has_time
    }

    /// When the next report is to go.
    pub fn due_ms(&self, trouble: Trouble) -> Option<u64> {
        let due_ms = match self.told {
            Some((at_ms, told)) if self.slow_answers == 0 => {
                let is_news = told != trouble;
                at_ms.saturating_add(if is_news { NEWS_AFTER_MS } else { EVERY_MS })
            }
            _ => 0,
        };
        self.unanswered.is_none().then_some(due_ms)
    }

    pub fn note_sent(&mut self, now_ms: u64, report: &Report<'_>, trouble: Trouble) {
        (self.told, self.unanswered) = (Some((now_ms, trouble)), Some(report.losses));
    }

    /// Takes what the gateway has noted off `losses`. Gives the tick at which it was the answer's
    /// time, unless another answer may say that better.
    pub fn take(&mut self, now_ms: u64, answer: Answer, losses: &mut Losses) -> Option<u64> {
        let (reported, (sent_ms, _)) = self.unanswered.take().zip(self.told)?;
        if answer.is_noted {
            losses.subtract(&reported);
        }
        let round_trip_ms = now_ms.saturating_sub(sent_ms);
        if round_trip_ms > ROUND_TRIP_MS_MAX && self.slow_answers < SLOW_ANSWERS_MAX {
            self.slow_answers += 1;
            return None;
        }
        (self.slow_answers, self.has_time) = (0, true);
        Some(sent_ms + round_trip_ms / 2)
    }
}
