//! Pauses between attempts at something that keeps failing.

use std::ops::Range;
use std::time::Duration;

/// Pauses that double, from the start of a range to its end.
pub struct Backoff {
    range: Range<Duration>,
    next: Duration,
}

impl Backoff {
    pub const fn new(range: Range<Duration>) -> Self {
        let next = range.start;
        Self { range, next }
    }

    pub fn next_pause(&mut self) -> Duration {
        let doubled = self.range.end.min(2 * self.next);
        std::mem::replace(&mut self.next, doubled)
    }

    /// Goes back to the shortest pause, after a success.
    pub fn reset(&mut self) {
        self.next = self.range.start;
    }
}

/// Between half of `delay` and all of it, so that zones cut off together do not return in step.
pub fn jitter(delay: Duration) -> Duration {
    let [random] = crate::random();
    delay.mul_f64(0.5 + f64::from(random) / 510.0)
}
