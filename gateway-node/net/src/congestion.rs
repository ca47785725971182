//! How much QUIC may have in flight: enough to keep a short queue at the bottleneck.
//!
//! quinn's loss-based controllers take the random loss of a radio link for congestion, and its BBR
//! stalls on long paths and floods slow ones. This one grows until round trips lengthen, then holds
//! the window at what the path delivers in a slightly lengthened round trip. Only heavy loss counts.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;

const PACKET_BYTES: u64 = 1500;
const WINDOW_BYTES_MIN: u64 = 3 * PACKET_BYTES;
const WINDOW_BYTES_INITIAL: u64 = 8 * PACKET_BYTES;
const WINDOW_BYTES_MAX: u64 = 32 << 20;
/// Delay that comes from scheduling and not from a queue.
const JITTER: Duration = Duration::from_millis(5);
/// Below this, and with no queue at all, the window triples each round: a long path has few to spare.
const WINDOW_BYTES_EAGER: u64 = 512 << 10;
/// After backing off, the window grows by a sixteenth a round. Once it has passed the size at which
/// it met trouble, each calm round doubles that.
const CAUTION_MAX: u32 = 4;
/// The shares of a round's bytes whose loss stops the window from growing, and shrinks it.
const LOSS_TO_HOLD: f64 = 0.04;
const LOSS_TO_SHRINK: f64 = 0.08;
/// The empty path's round trip is measured again after so many busy rounds, and so long.
const SURVEY_ROUNDS: u32 = 24;
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Factory;

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, _mtu: u16) -> Box<dyn Controller> {
        Box::new(ShortQueue::new(now))
    }
}

#[derive(Clone)]
struct ShortQueue {
    window: u64,
    /// The round trip when we queue nothing.
    base: Duration,
    caution: u32,
    troubled_at: u64,
    round: Round,
    /// What was lost of packets sent before this has been answered already.
    backed_off: Instant,
    busy_rounds: u32,
    surveyed: Instant,
    /// The window to return to, while it is reduced to empty the queue.
    surveying: Option<u64>,
}

/// Lasts until a packet sent in it is acknowledged.
#[derive(Clone)]
struct Round {
    began: Instant,
    delivered: u64,
    lost: u64,
    shortest: Duration,
    /// The window, not the application, was the limit.
    busy: bool,
}

impl Round {
    fn new(began: Instant) -> Self {
        Self {
            began,
            delivered: 0,
            lost: 0,
            shortest: Duration::MAX,
            busy: false,
        }
    }

    /// A packet or two says nothing, however small the round.
    fn loses_over(&self, share: f64) -> bool {
        self.lost >= 3 * PACKET_BYTES
            && self.lost as f64 > share * (self.delivered + self.lost) as f64
    }
}

impl ShortQueue {
    fn new(now: Instant) -> Self {
        Self {
            window: WINDOW_BYTES_INITIAL,
            base: Duration::from_secs(60),
            caution: 0,
            troubled_at: 0,
            round: Round::new(now),
            backed_off: now,
            busy_rounds: 0,
            surveyed: now,
            surveying: None,
        }
    }

    /// The round trip that we steer for.
    fn aim(&self) -> Duration {
        self.base * 5 / 4 + JITTER
    }

    fn resize(&mut self, window: u64) {
        self.window = window.clamp(WINDOW_BYTES_MIN, WINDOW_BYTES_MAX);
    }

    fn acknowledge(&mut self, now: Instant, sent: Instant, bytes: u64, busy: bool) {
        let trip = now.saturating_duration_since(sent);
        self.base = self.base.min(trip);
        self.round.delivered += bytes;
        self.round.shortest = self.round.shortest.min(trip);
        self.round.busy |= busy;
        let calm = trip <= self.aim() && !self.round.loses_over(LOSS_TO_HOLD);
        if busy && calm && self.surveying.is_none() {
            let eager = self.troubled_at == 0
                && self.window < WINDOW_BYTES_EAGER
                && trip <= self.base * 21 / 20;
            self.resize(
                self.window
                    + if eager {
                        2 * bytes
                    } else {
                        bytes >> self.caution
                    },
            );
        }
        if sent > self.round.began {
            let round = std::mem::replace(&mut self.round, Round::new(now));
            self.conclude(&round, now);
        }
    }

    fn conclude(&mut self, round: &Round, now: Instant) {
        if let Some(window) = self.surveying.take() {
            // The packet that ended this round was sent into an empty queue.
            (self.base, self.busy_rounds, self.surveyed) = (round.shortest, 0, now);
            return self.resize(window);
        }
        if round.loses_over(LOSS_TO_SHRINK) {
            return self.back_off(now);
        }
        if !round.busy {
            return;
        }
        if round.shortest > self.aim() {
            let share = self.aim().div_duration_f64(now - round.began);
            self.shrink((round.delivered as f64 * share) as u64);
        } else if self.window > self.troubled_at {
            self.caution = self.caution.saturating_sub(1);
        }
        self.busy_rounds += 1;
        // Without this, a longer plan or another sender's queue would look like our own for ever.
        if self.busy_rounds >= SURVEY_ROUNDS && now - self.surveyed >= SURVEY_INTERVAL {
            self.surveying = Some(self.window);
            self.resize(self.window * 2 / 3);
        }
    }

    fn back_off(&mut self, now: Instant) {
        self.shrink(self.window * 3 / 4);
        self.backed_off = now;
    }

    /// By half at most, and with a short way back, since one late round may be a mere hiccup.
    fn shrink(&mut self, window: u64) {
        let before = self.window;
        self.resize(window.clamp(before / 2, before));
        (self.caution, self.troubled_at) = (CAUTION_MAX, before.min(self.window * 4 / 3));
    }
}

impl Controller for ShortQueue {
    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        app_limited: bool,
        _: &RttEstimator,
    ) {
        self.acknowledge(now, sent, bytes, !app_limited);
    }

    fn on_congestion_event(
        &mut self,
        now: Instant,
        sent: Instant,
        persistent: bool,
        lost_bytes: u64,
    ) {
        if persistent {
            *self = Self {
                window: WINDOW_BYTES_MIN,
                ..Self::new(now)
            };
        } else if sent > self.backed_off {
            match lost_bytes {
                // A router's explicit mark.
                0 => self.back_off(now),
                lost => self.round.lost += lost,
            }
        }
    }

    fn on_mtu_update(&mut self, _: u16) {}

    fn window(&self) -> u64 {
        self.window
    }

    fn initial_window(&self) -> u64 {
        WINDOW_BYTES_INITIAL
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[derive(Clone, Copy)]
    struct Path {
        bits_per_second: u64,
        round_trip: Duration,
        queue: Duration,
        /// One packet in so many is lost.
        lose_every: u64,
    }

    const SATELLITE: Path = Path {
        bits_per_second: 20_000_000,
        round_trip: Duration::from_millis(600),
        queue: Duration::from_millis(600),
        lose_every: u64::MAX,
    };

    /// A sender that always has more, on a clock of its own.
    struct Flow {
        control: ShortQueue,
        now: Instant,
        free_at: Instant,
        /// When each packet was sent, when its fate is known, and whether it arrived.
        flying: VecDeque<(Instant, Instant, bool)>,
        sent: u64,
    }

    #[derive(Debug)]
    struct Outcome {
        used: f64,
        lost: f64,
        longest_trip: Duration,
    }

    impl Flow {
        fn new() -> Self {
            let now = Instant::now();
            Self {
                control: ShortQueue::new(now),
                now,
                free_at: now,
                flying: VecDeque::new(),
                sent: 0,
            }
        }

        fn run(&mut self, path: Path, seconds: u64) -> Outcome {
            let each = Duration::from_secs(8 * PACKET_BYTES) / path.bits_per_second as u32;
            let (end, mut next_send) = (self.now + Duration::from_secs(seconds), self.now);
            let (mut arrived, mut lost, mut longest_trip, mut trip) =
                (0, 0, Duration::ZERO, path.round_trip);
            while self.now < end {
                let room = (self.flying.len() as u64 + 1) * PACKET_BYTES <= self.control.window;
                if room
                    && self
                        .flying
                        .front()
                        .is_none_or(|(_, known, _)| next_send < *known)
                {
                    self.now = self.now.max(next_send) + Duration::from_nanos(1);
                    // quinn's pacing.
                    next_send = self.now
                        + trip.mul_f64(PACKET_BYTES as f64 / (1.25 * self.control.window as f64));
                    self.sent += 1;
                    let fits = self.free_at <= self.now + path.queue
                        && !self.sent.is_multiple_of(path.lose_every);
                    self.free_at = self.free_at.max(self.now) + each * u32::from(fits);
                    self.flying
                        .push_back((self.now, self.free_at + path.round_trip, fits));
                    continue;
                }
                let (sent, known, fits) = self.flying.pop_front().unwrap();
                self.now = self.now.max(known);
                if fits {
                    trip = self.now - sent;
                    (arrived, longest_trip) = (arrived + 1, longest_trip.max(trip));
                    self.control.acknowledge(self.now, sent, PACKET_BYTES, true);
                } else {
                    lost += 1;
                    self.control
                        .on_congestion_event(self.now, sent, false, PACKET_BYTES);
                }
            }
            let used = (each * arrived).as_secs_f64() / seconds as f64;
            Outcome {
                used,
                lost: f64::from(lost) / f64::from(arrived + lost),
                longest_trip,
            }
        }
    }

    fn settled(path: Path) -> Outcome {
        let mut flow = Flow::new();
        flow.run(path, 10);
        flow.run(path, 120)
    }

    #[test]
    fn long_path_is_kept_full_with_a_short_queue_despite_random_loss() {
        for lose_every in [u64::MAX, 100, 30] {
            let outcome = settled(Path {
                lose_every,
                queue: Duration::from_secs(10),
                ..SATELLITE
            });
            assert!(outcome.used > 0.93, "{outcome:?}");
            assert!(
                outcome.longest_trip < Duration::from_millis(1200),
                "{outcome:?}"
            );
        }
    }

    #[test]
    fn shallow_queue_is_not_flooded() {
        let outcome = settled(Path {
            queue: Duration::from_millis(20),
            ..SATELLITE
        });
        assert!(outcome.used > 0.8 && outcome.lost < 0.1, "{outcome:?}");
    }

    #[test]
    fn slow_link_queues_only_a_few_packets() {
        let mut flow = Flow::new();
        let path = Path {
            bits_per_second: 9600,
            queue: Duration::from_secs(600),
            ..SATELLITE
        };
        flow.run(path, 60);
        let outcome = flow.run(path, 3600);
        assert!(
            outcome.used > 0.95 && outcome.longest_trip < Duration::from_secs(7),
            "{outcome:?}"
        );
    }

    #[test]
    fn path_that_grows_longer_is_filled_again() {
        let mut flow = Flow::new();
        flow.run(
            Path {
                round_trip: Duration::from_millis(20),
                ..SATELLITE
            },
            20,
        );
        flow.run(SATELLITE, 30);
        let outcome = flow.run(SATELLITE, 60);
        assert!(outcome.used > 0.9, "{outcome:?}");
    }
}
