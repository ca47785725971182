//! The loss that a path has without congestion, as on a radio link.

/// So many losses may be chance, and prove nothing.
const LOSSES_DOUBTED: f64 = 2.0;
/// The counts are halved on reaching either of these, so that they follow the path.
const LOSSES_MAX: f64 = 32.0;
const AGE_ROUNDS_MAX: u32 = 64;
/// The loss that is excused, as a multiple of the measured rate, which is never exact.
const MARGIN: f64 = 1.5;
/// Random losses come in clusters, so this many excuses can be saved up.
const EXCUSES_MAX: f64 = 8.0;
/// TCP's mean window, in packets, is this over the square root of its loss rate.
const RENO_FACTOR: f64 = 1.22;

/// Counts packets and losses at times when congestion is ruled out, and excuses as much at others.
#[derive(Clone, Default)]
pub struct Noise {
    packets: f64,
    losses: f64,
    /// Since the counts were last halved.
    age_rounds: u32,
    excuses: f64,
}

impl Noise {
    /// Whether the noise alone keeps TCP far below this window, so that it has no claim to the room.
    pub fn rules_out(&self, window: f64) -> bool {
        window * self.rate().sqrt() > 2.0 * RENO_FACTOR
    }

    pub fn delivered(&mut self, packets: f64, uncongested: bool) {
        if uncongested {
            self.packets += packets;
        }
        self.excuses = (self.excuses + MARGIN * self.rate() * packets).min(EXCUSES_MAX);
    }

    /// Tells whether noise accounts for this loss.
    pub fn lost(&mut self, uncongested: bool) -> bool {
        if uncongested {
            self.losses += 1.0;
        }
        let excused = self.excuses >= 1.0;
        if excused {
            self.excuses -= 1.0;
        }
        excused
    }

    pub fn end_round(&mut self) {
        self.age_rounds += 1;
        if self.losses >= LOSSES_MAX || self.age_rounds >= AGE_ROUNDS_MAX {
            self.packets /= 2.0;
            self.losses /= 2.0;
            self.age_rounds = 0;
        }
    }

    fn rate(&self) -> f64 {
        (self.losses - LOSSES_DOUBTED).max(0.0) / self.packets.max(1.0)
    }
}
