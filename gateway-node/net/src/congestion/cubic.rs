//! CUBIC's growth after a reduction (RFC 9438). quinn's own has a window that cannot be set.

use std::time::{Duration, Instant};

/// The share of the window that is kept after a loss.
pub const BETA: f64 = 0.7;
/// In packets for each second cubed.
const C: f64 = 0.4;
/// The packets a round that match Reno's average rate.
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

/// Windows here are in packets.
#[derive(Clone)]
pub struct Curve {
    /// Where the curve levels off, and after how many seconds.
    plateau: f64,
    plateau_seconds: f64,
    /// Counts only the time in which the window was in use.
    seconds: f64,
    last_ack: Instant,
    reno: f64,
}

impl Curve {
    pub fn new(now: Instant, window: f64, plateau: f64) -> Self {
        Self {
            plateau,
            plateau_seconds: ((plateau - window) / C).cbrt(),
            seconds: 0.0,
            last_ack: now,
            // The round of recovery has no growth of its own.
            reno: window + ALPHA,
        }
    }

    pub fn plateau(&self) -> f64 {
        self.plateau
    }

    /// What each of these acknowledged packets adds to the window.
    pub fn growth(&mut self, now: Instant, packets: f64, window: f64, trip: Duration) -> f64 {
        let since = now.saturating_duration_since(self.last_ack);
        self.seconds += since.min(trip).as_secs_f64();
        self.last_ack = now;
        let a_round = if self.reno < self.plateau { ALPHA } else { 1.0 };
        self.reno += a_round * packets / window;
        let past_plateau = self.seconds + trip.as_secs_f64() - self.plateau_seconds;
        let target = (self.plateau + C * past_plateau.powi(3)).max(self.reno);
        (target / window - 1.0).clamp(0.0, 0.5)
    }
}
