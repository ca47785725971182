//! What round trips say about the queue at the bottleneck.

use std::time::{Duration, Instant};

/// Delay that comes from scheduling and not from a queue.
const JITTER: Duration = Duration::from_millis(5);
/// CoDel drops nothing while a wait is under 5 ms.
const CODEL_SPARES: Duration = Duration::from_millis(4);
/// An acknowledgement lets so many packets go at once, and they queue behind each other.
const ACK_PACKETS: f64 = 3.0;
/// The shortest round trip is forgotten after one or two of these, since a route can grow longer.
const BASE_PERIOD: Duration = Duration::from_secs(30);
const BASE_PERIOD_ROUNDS: u32 = 32;
/// How many acknowledgements the usual round trip is averaged over.
const USUAL_ACKS: u32 = 256;

#[derive(Clone)]
pub struct Delay {
    /// The shortest round trips of this period and of the one before.
    shortest: [Duration; 2],
    period_began: Instant,
    period_rounds: u32,
    /// Newest first. They reach back to before a packet that is now found to be lost.
    latest: [Duration; 3],
    usual: Duration,
    acks: u32,
}

impl Delay {
    pub fn new(now: Instant) -> Self {
        Self {
            shortest: [Duration::from_secs(60); 2],
            period_began: now,
            period_rounds: 0,
            latest: [Duration::ZERO; 3],
            usual: Duration::ZERO,
            acks: 0,
        }
    }

    pub fn record(&mut self, trip: Duration) {
        self.shortest[0] = self.shortest[0].min(trip);
        self.latest = [trip, self.latest[0], self.latest[1]];
        self.acks = (self.acks + 1).min(USUAL_ACKS);
        self.usual = (self.usual * (self.acks - 1) + self.peak()) / self.acks;
    }

    pub fn end_round(&mut self, now: Instant) {
        self.period_rounds += 1;
        if self.period_rounds >= BASE_PERIOD_ROUNDS && now >= self.period_began + BASE_PERIOD {
            self.shortest = [self.latest[0], self.shortest[0]];
            (self.period_began, self.period_rounds) = (now, 0);
        }
    }

    /// The round trip when nothing is queued.
    pub fn base(&self) -> Duration {
        self.shortest[0].min(self.shortest[1])
    }

    /// Up to this round trip, there is no queue to speak of.
    pub fn empty(&self) -> Duration {
        self.base() * 9 / 8 + JITTER
    }

    /// The longest round trip that we cause on a path of our own.
    pub fn limit(&self) -> Duration {
        self.base() * 5 / 4 + 2 * JITTER
    }

    /// Whether the latest packets waited little, and no longer than usual. Those next to a packet
    /// that a full queue has dropped wait longest.
    pub fn is_calm(&self) -> bool {
        self.peak() <= self.empty().min(self.usual + JITTER / 10)
    }

    /// Whether one of the latest packets waited too little for CoDel to have been dropping, on a
    /// path that carries at least `round_packets` a round.
    pub fn has_emptied(&self, round_packets: f64) -> bool {
        let one_ack = self.base().mul_f64(ACK_PACKETS / round_packets);
        let emptied = self.base() + one_ack.max(CODEL_SPARES);
        self.latest.iter().any(|&trip| trip <= emptied)
    }

    fn peak(&self) -> Duration {
        self.latest.into_iter().max().unwrap_or_default()
    }
}
