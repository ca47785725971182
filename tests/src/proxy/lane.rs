//! One direction of the path: a queue, a bottleneck, then a delay.

use std::time::Duration;

use tokio::time::Instant;

use super::codel::CoDel;
use super::{Queue, Shape};

const PACKET_BYTES: usize = 1500;
const QUEUE_TIME_MIN: Duration = Duration::from_millis(50);
const QUEUE_BYTES_MIN: usize = 8 * PACKET_BYTES;
/// CoDel's hard limit, as in Linux.
const CODEL_BYTES_MAX: usize = 1000 * PACKET_BYTES;

pub struct Lane {
    /// When the bottleneck will have sent all that it has been given.
    free_at: Instant,
    random: fastrand::Rng,
    codel: CoDel,
}

impl Lane {
    pub fn new(seed: u64) -> Self {
        Self {
            free_at: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
            codel: CoDel::default(),
        }
    }

    /// Whether a datagram that comes now is lost, at random or to the queue.
    pub fn drops(&mut self, shape: &Shape, now: Instant) -> bool {
        if self.random.f64() < shape.loss || self.full_until(shape, now).is_some() {
            return true;
        }
        // Nothing overtakes, so it is already known when this one will reach the head of the queue.
        let head = self.free_at.max(now);
        shape.queue == Queue::CoDel
            && (self.codel).drops(head, head - now, time_for(PACKET_BYTES, shape))
    }

    /// When the queue will have room, if it has none now.
    pub fn full_until(&self, shape: &Shape, now: Instant) -> Option<Instant> {
        let depth = match shape.queue {
            Queue::RoundTrip => (2 * shape.delay)
                .max(QUEUE_TIME_MIN)
                .max(time_for(QUEUE_BYTES_MIN, shape)),
            Queue::Holding(depth) | Queue::Policer(depth) => depth,
            Queue::CoDel => time_for(CODEL_BYTES_MAX, shape),
        };
        (self.free_at > now + depth).then(|| self.free_at - depth)
    }

    /// Queues a payload, and says when it arrives.
    pub fn carry(
        &mut self,
        payload: usize,
        headers: usize,
        shape: &Shape,
        now: Instant,
    ) -> Instant {
        self.free_at = self.free_at.max(now) + time_for(payload + headers, shape);
        match shape.queue {
            Queue::Policer(_) => now + shape.delay,
            _ => self.free_at + shape.delay,
        }
    }
}

fn time_for(bytes: usize, shape: &Shape) -> Duration {
    let seconds = shape
        .bits_per_second
        .map_or(0.0, |rate| 8.0 * bytes as f64 / rate as f64);
    Duration::from_secs_f64(seconds)
}

/// Unlike a sleep, costs no tick of the timer when the moment has passed.
pub async fn wait_for(arrival: Instant) {
    if arrival > Instant::now() {
        tokio::time::sleep_until(arrival).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_arrive_at_the_rate_after_the_delay_until_the_queue_is_full() {
        let (shape, mut lane) = (Shape::satellite(), Lane::new(1));
        let now = Instant::now();
        let mut arrivals = Vec::new();
        while lane.full_until(&shape, now).is_none() {
            arrivals.push(lane.carry(2472, 28, &shape, now) - now);
        }
        assert_eq!(arrivals[0], Duration::from_millis(301));
        assert_eq!(arrivals.last(), Some(&Duration::from_millis(901)));
    }
}
