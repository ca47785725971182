//! The receiver's side of a link: what to ask the source, and when.

mod deferred;
mod options;
mod reply;
mod request;

pub use options::PullOptions;

use super::{message::FETCHES_MAX, pace::Pace, receive::Pause, trickle::Trickle};
use crate::{position::Offset, zone::state::Pulled};

/// How long to wait before trying again what the source, or this zone, could not do.
const RETRY_MS: u64 = 1000;
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullState {
    Starting,
    /// The source had this many more facts when it last spoke.
    Flowing {
        backlog: u64,
    },
    Paused(Pause),
    /// The source does not answer, or refuses. Its backlog is unknown.
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Handled {
    Done,
    /// Get the artifacts that the host found absent, then hand in the same page again.
    AwaitingArtifacts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Closed,
    Opening,
    Open,
}

/// Where the pulling again of lost facts stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Healing {
    Idle,
    /// A page has been asked for. New facts wait, so that as few as possible overtake it.
    Asked,
    /// The damaged log was full, or the source could not answer. New facts go on meanwhile.
    Paused {
        until_ms: u64,
    },
}

#[derive(Debug)]
pub struct Puller {
    options: PullOptions,
    session: u32,
    phase: Phase,
    state: PullState,
    pulled: Pulled,
    /// Whether this session has yet to reach the end of the source's log.
    is_catching_up: bool,
    pace: Pace,
    fetches: u8,
    /// When a closed puller may open; otherwise, when the source has been silent for too long.
    timer_ms: u64,
    /// The source's cursor, as it last told us.
    confirmed: Offset,
    /// How many verdicts the source has, while some remain to be told.
    told: Option<usize>,
    /// Changes with `told`, so that a late reply is not counted twice.
    serial: u32,
    /// Verdicts and confirmations go one at a time, and again at this time if unanswered.
    repeat_ms: u64,
    healing: Healing,
    /// The position at which the source is to be asked to set the next fact's flow aside.
    aside_at: Option<Offset>,
    /// How often it has been asked that in vain, since this link last caught up.
    vain_asks: u8,
    trickle: Option<Trickle>,
}

impl Puller {
    pub fn new(options: PullOptions) -> Self {
        Self {
            options: PullOptions {
                fetches: options.fetches.clamp(1, FETCHES_MAX as u8),
                ..options
            },
            session: 0,
            phase: Phase::Closed,
            state: PullState::Starting,
            pulled: Pulled::default(),
            is_catching_up: true,
            pace: Pace::new(options.page_bytes_max),
            fetches: 0,
            timer_ms: 0,
            confirmed: Offset(0),
            told: Some(0),
            serial: 0,
            repeat_ms: 0,
            healing: Healing::Idle,
            aside_at: None,
            vain_asks: 0,
            trickle: None,
        }
    }

    pub fn state(&self) -> PullState {
        self.state
    }

    /// The source's last offset that is committed here.
    pub fn offset(&self) -> Offset {
        self.pulled.position.offset
    }

    /// Tells the source all verdicts again, as after an operator's change to the quarantine.
    pub fn retell(&mut self) {
        (self.told, self.serial, self.repeat_ms) = (Some(0), self.serial.wrapping_add(1), 0);
    }

    /// Part of a message has come, so the source is slow but not silent.
    pub fn heard(&mut self, now_ms: u64) {
        if self.phase == Phase::Open {
            self.timer_ms = now_ms + u64::from(self.options.wait_ms + self.options.patience_ms);
        } else if self.phase == Phase::Opening {
            self.timer_ms = now_ms + u64::from(self.options.patience_ms);
        }
    }

    /// When to [`poll`](Self::poll) again, once it has returned `None`, if no message comes first.
    pub fn due_ms(&self) -> u64 {
        let due_ms = match self.phase {
            Phase::Closed if self.told.is_some() => self.timer_ms.max(self.repeat_ms),
            Phase::Open if self.told.is_some() || self.stored().offset > self.confirmed => {
                self.timer_ms.min(self.repeat_ms)
            }
            _ => self.timer_ms,
        };
        match self.healing {
            Healing::Paused { until_ms } => due_ms.min(until_ms),
            Healing::Idle | Healing::Asked => due_ms,
        }
    }

    fn close(&mut self, state: PullState, reopen_ms: u64) {
        if self.healing == Healing::Asked {
            // A source that cannot read the old facts may still be able to serve the new.
            let until_ms = reopen_ms + u64::from(self.options.patience_ms);
            self.healing = Healing::Paused { until_ms };
        }
        self.session = self.session.wrapping_add(1);
        (self.phase, self.state, self.timer_ms) = (Phase::Closed, state, reopen_ms);
        (self.fetches, self.repeat_ms, self.told) = (0, 0, self.told.map(|_| 0));
        self.pace = Pace::new(self.options.page_bytes_max);
    }
}
