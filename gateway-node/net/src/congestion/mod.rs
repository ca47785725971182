//! How much QUIC may have in flight. This is CUBIC, so it shares a link as TCP does, with two changes:
//!
//! - Loss that the path also has when nothing is queued is noise, and is not answered.
//! - A long queue is emptied if it is our own. If it is another sender's, we compete for it.
//!
//! quinn's CUBIC takes the loss of a radio link for congestion, and its BBR crowds out other senders.

mod cubic;
mod delay;
mod noise;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;

use self::cubic::{BETA, Curve};
use self::delay::Delay;
use self::noise::Noise;

/// Windows are counted in packets of this size.
const PACKET_BYTES: f64 = 1452.0;
const WINDOW_MIN: f64 = 3.1;
const WINDOW_INITIAL: f64 = 8.3;
const WINDOW_MAX: f64 = 24_000.0;
/// Below this, and with no queue, slow start triples the window: a long path has few rounds to spare.
const WINDOW_EAGER: f64 = 360.0;
/// A round that loses this share, and this many packets, is congested whatever the noise.
const HEAVY_LOSS_SHARE: f64 = 0.08;
const HEAVY_LOSS_PACKETS: f64 = 4.0;
/// What is remembered of the best round, from each round to the next.
const BEST_ROUND_KEPT: f64 = 0.99;
/// A window under this share of the best round is a light load.
const LOAD_LIGHT: f64 = 0.25;
/// On a noisy path with no queue, the window grows by at least this share a round.
const REFILL_MIN: f64 = 1.0 / 16.0;
/// A drain needs a window that can shrink enough to show in the round trip.
const DRAIN_WINDOW_MIN: f64 = 5.0;
const DRAIN_ROUNDS: u32 = 2;
/// Even on a short path, a drain leaves enough in flight for this long, to outlast a pause at either end.
const DRAINED_TRIP_MIN: Duration = Duration::from_millis(3);
/// The queue is ours if the round trip falls by this share of what it would with nobody else there.
const OWN_QUEUE_SHARE: f64 = 0.75;
/// How long we compete for another sender's queue before we drain again.
const COMPETE_ROUNDS: u32 = 32;
/// We compete for no longer queue than this, since commands and keep-alives wait in it too.
const QUEUE_MAX: Duration = Duration::from_secs(2);

pub struct Factory;

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Control::new(now, mtu))
    }
}

#[derive(Clone)]
struct Control {
    window: f64,
    mtu: u16,
    /// Absent in slow start.
    curve: Option<Curve>,
    /// The window that last proved too large.
    troubled_at: f64,
    /// The most that a recent round has delivered.
    best_round: f64,
    /// What was lost of packets sent before this has been answered already.
    reduced: Instant,
    refill: f64,
    delay: Delay,
    noise: Noise,
    round: Round,
    /// The last round never found the queue empty.
    queued: bool,
    drain: Option<Drain>,
    compete_rounds: u32,
    /// The acknowledgement being read: when its newest packet was sent, and how many it covers.
    acked: Option<(Instant, f64)>,
}

/// Lasts until a packet sent in it is acknowledged.
#[derive(Clone)]
struct Round {
    began: Instant,
    delivered: f64,
    lost: f64,
    shortest: Duration,
    /// The window, not the application, was the limit.
    busy: bool,
}

impl Round {
    fn new(began: Instant) -> Self {
        Self {
            began,
            delivered: 0.0,
            lost: 0.0,
            shortest: Duration::MAX,
            busy: false,
        }
    }
}

/// A short spell with less in flight, which shows whose the queue is.
#[derive(Clone)]
struct Drain {
    window: f64,
    rounds: u32,
    /// The round trip falls to this if the queue is ours.
    own_trip: Duration,
}

impl Control {
    fn new(now: Instant, mtu: u16) -> Self {
        Self {
            window: WINDOW_INITIAL,
            mtu,
            curve: None,
            troubled_at: WINDOW_MAX,
            best_round: 1.0,
            reduced: now,
            refill: REFILL_MIN,
            delay: Delay::new(now),
            noise: Noise::default(),
            round: Round::new(now),
            queued: false,
            drain: None,
            compete_rounds: 0,
            acked: None,
        }
    }

    fn acknowledge(&mut self, now: Instant, sent: Instant, packets: f64, busy: bool) {
        let trip = now.saturating_duration_since(sent);
        self.delay.record(trip);
        self.noise.delivered(packets, self.is_uncongested(sent));
        self.round.delivered += packets;
        self.round.shortest = self.round.shortest.min(trip);
        self.round.busy |= busy;
        if busy && sent > self.reduced && self.drain.is_none() {
            self.window = (self.window + packets * self.growth(now, packets, trip)).min(WINDOW_MAX);
        }
        if sent > self.round.began {
            self.end_round(now, trip);
        }
    }

    /// Whether congestion can be ruled out as the cause, if a packet sent at this time is lost.
    fn is_uncongested(&self, sent: Instant) -> bool {
        let window = match sent > self.reduced {
            true => self.window,
            false => self.troubled_at,
        };
        let load = window / self.best_round;
        // A policer drops with no queue, but only near the most that the path has carried. Far below
        // that, a little delay is taken for jitter, or a path that has some would never show its noise.
        load < BETA
            && self.delay.is_calm()
            && (load < LOAD_LIGHT || self.delay.has_emptied(self.best_round))
    }

    /// What each of these acknowledged packets adds to the window.
    fn growth(&mut self, now: Instant, packets: f64, trip: Duration) -> f64 {
        let empty = trip <= self.delay.empty();
        let growth = match &mut self.curve {
            None if empty && self.window < WINDOW_EAGER => 2.0,
            None if empty || self.compete_rounds > 0 => 1.0,
            None => 0.25,
            Some(curve) => {
                let growth = curve.growth(now, packets, self.window, trip);
                let refills = self.noise.rules_out(self.window) && !self.queued && empty;
                growth.max(if refills { self.refill } else { 0.0 })
            }
        };
        if trip > self.delay.limit() && self.compete_rounds == 0 {
            return growth.min(1.0 / self.window);
        }
        growth
    }

    fn end_round(&mut self, now: Instant, trip: Duration) {
        let round = std::mem::replace(&mut self.round, Round::new(now));
        self.delay.end_round(now);
        self.noise.end_round();
        self.best_round = (self.best_round * BEST_ROUND_KEPT)
            .max(round.delivered)
            .max(1.0);
        self.queued = round.shortest > self.delay.empty();
        self.compete_rounds = self.compete_rounds.saturating_sub(1);
        if let Some(drain) = self.drain.take() {
            return self.go_on_draining(drain, now, trip);
        }
        if !round.busy {
            return;
        }
        if !self.queued && self.window > self.troubled_at {
            self.refill = (2.0 * self.refill).min(1.0);
        }
        if round.shortest > self.delay.base() + QUEUE_MAX {
            self.compete_rounds = 0;
        }
        let flying = round.delivered.clamp(self.window / 2.0, self.window);
        if round.shortest > self.delay.limit()
            && self.compete_rounds == 0
            && flying >= DRAIN_WINDOW_MIN
        {
            self.start_draining(trip, flying);
        }
    }

    /// `flying` is the window that gave this round trip.
    fn start_draining(&mut self, trip: Duration, flying: f64) {
        // A little under the base, so that the base is seen again and does not creep upwards.
        let drained = (self.delay.base() * 19 / 20).max(DRAINED_TRIP_MIN);
        let share = drained.div_duration_f64(trip).clamp(0.5, 1.0);
        let window = (flying * share).max(WINDOW_MIN);
        let alone = trip.mul_f64(window / flying).max(self.delay.base());
        self.drain = Some(Drain {
            window,
            rounds: DRAIN_ROUNDS,
            own_trip: trip - trip.saturating_sub(alone).mul_f64(OWN_QUEUE_SHARE),
        });
    }

    fn go_on_draining(&mut self, mut drain: Drain, now: Instant, trip: Duration) {
        drain.rounds -= 1;
        if trip <= drain.own_trip || trip > self.delay.base() + QUEUE_MAX {
            self.reduce(now, drain.window, self.window);
        } else if drain.rounds == 0 {
            self.compete_rounds = COMPETE_ROUNDS;
        } else {
            self.drain = Some(drain);
        }
    }

    fn lose(&mut self, now: Instant, sent: Instant, packets: f64) {
        // Slow start is where noise is first measured, so it goes on until there is a clearer sign.
        let excused = self.noise.lost(self.is_uncongested(sent)) || self.curve.is_none();
        if sent <= self.reduced {
            return;
        }
        self.round.lost += packets;
        let heavy = self.round.lost > HEAVY_LOSS_PACKETS.max(HEAVY_LOSS_SHARE * self.window);
        if heavy {
            // What passed for noise may have been the start of this.
            self.noise = Noise::default();
        }
        if heavy || self.queued || !excused {
            self.back_off(now);
        }
    }

    fn back_off(&mut self, now: Instant) {
        // A window that is shrinking from loss to loss makes room for a newcomer.
        let plateau = match &self.curve {
            Some(curve) if self.window < curve.plateau() => self.window * (1.0 + BETA) / 2.0,
            _ => self.window,
        };
        self.reduce(now, self.window * BETA, plateau);
    }

    fn reduce(&mut self, now: Instant, window: f64, plateau: f64) {
        self.troubled_at = self.window;
        self.window = window.max(WINDOW_MIN);
        self.curve = Some(Curve::new(now, self.window, plateau));
        (self.reduced, self.refill, self.drain) = (now, REFILL_MIN, None);
        self.round.lost = 0.0;
    }
}

impl Controller for Control {
    fn on_ack(&mut self, _: Instant, sent: Instant, bytes: u64, _: bool, _: &RttEstimator) {
        let (newest, packets) = self.acked.unwrap_or((sent, 0.0));
        self.acked = Some((newest.max(sent), packets + bytes as f64 / PACKET_BYTES));
    }

    /// Only the newest packet's round trip counts, because the others waited for it at the receiver.
    fn on_end_acks(&mut self, now: Instant, _: u64, app_limited: bool, _: Option<u64>) {
        if let Some((sent, packets)) = self.acked.take() {
            self.acknowledge(now, sent, packets, !app_limited);
        }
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
                window: WINDOW_MIN,
                ..Self::new(now, self.mtu)
            };
        } else if lost_bytes > 0 {
            self.lose(now, sent, lost_bytes as f64 / PACKET_BYTES);
        } else if sent > self.reduced {
            // A router's explicit mark.
            self.back_off(now);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.mtu = mtu;
    }

    fn window(&self) -> u64 {
        let window = self.drain.as_ref().map_or(self.window, |it| it.window);
        // quinn sends nothing into a window that is smaller than its datagram.
        (window * PACKET_BYTES).max(WINDOW_MIN * f64::from(self.mtu)) as u64
    }

    fn initial_window(&self) -> u64 {
        (WINDOW_INITIAL * PACKET_BYTES) as u64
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
    use super::*;

    #[test]
    fn smallest_window_holds_three_datagrams_of_any_size() {
        let now = Instant::now();
        let mut control = Control::new(now, 1200);
        control.on_mtu_update(9000);
        control.on_congestion_event(now, now, true, 9000);
        assert_eq!(control.window() / 9000, 3);
    }
}
