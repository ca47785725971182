//! Holds one direction of a connection to a rate, in turns that its channels take.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::limits::BITS_PER_SECOND_MIN;

/// About how long one turn keeps the link busy.
const TURN: Duration = Duration::from_millis(20);
/// Unused time that may be made up for, since timers and commits run late.
const SLACK: Duration = Duration::from_millis(100);
const PACKET_BYTES: usize = 1200;
/// About what IP, UDP and QUIC, or IP, TCP and TLS, add to each packet.
const HEADER_BYTES: usize = 64;

pub struct Throttle {
    bytes_per_second: f64,
    /// When the turns that were taken will have been paid for.
    free_at: parking_lot::Mutex<Instant>,
    /// Each queue is first come, first served.
    leaders: Mutex<()>,
    others: Mutex<()>,
}

impl Throttle {
    pub fn new(bits_per_second: NonZeroU64) -> Self {
        Self {
            bytes_per_second: bits_per_second.get().max(BITS_PER_SECOND_MIN) as f64 / 8.0,
            free_at: Instant::now().into(),
            leaders: Mutex::default(),
            others: Mutex::default(),
        }
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.bytes_per_second
    }

    /// The most that one turn should take.
    pub fn turn_bytes(&self) -> usize {
        let bytes = (self.bytes_per_second * TURN.as_secs_f64()) as usize;
        (bytes / PACKET_BYTES).clamp(1, 64) * PACKET_BYTES
    }

    /// Waits for a turn of so many bytes. One that `leads` goes before any that does not. Cancel-safe.
    pub async fn take(&self, bytes: usize, leads: bool) {
        let on_wire = bytes + HEADER_BYTES * bytes.div_ceil(PACKET_BYTES);
        let cost = Duration::from_secs_f64(on_wire as f64 / self.bytes_per_second);
        let queue = if leads { &self.leaders } else { &self.others };
        let _first = queue.lock().await;
        loop {
            if !leads {
                drop(self.leaders.lock().await);
            }
            let due = {
                let (free_at, now) = (&mut *self.free_at.lock(), Instant::now());
                if *free_at <= now {
                    *free_at = (*free_at + SLACK).max(now) + cost - SLACK;
                    return;
                }
                *free_at
            };
            sleep_until(due).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn throttle(bits_per_second: u64) -> Throttle {
        Throttle::new(bits_per_second.try_into().unwrap())
    }

    async fn send(throttle: &Throttle, turns: usize, leads: bool) -> Instant {
        for _ in 0..turns {
            throttle.take(throttle.turn_bytes(), leads).await;
        }
        Instant::now()
    }

    #[tokio::test(start_paused = true)]
    async fn channels_together_keep_to_the_rate_even_after_a_rest() {
        for rate in [9_600, 1_000_000, 500_000_000] {
            let throttle = throttle(rate);
            tokio::time::sleep(Duration::from_secs(3600)).await;
            let began = Instant::now();
            tokio::join!(send(&throttle, 5000, false), send(&throttle, 5000, false));
            let bits = (8 * 10_000 * throttle.turn_bytes()) as f64;
            let share = bits / began.elapsed().as_secs_f64() / rate as f64;
            assert!((0.93..0.97).contains(&share), "{share} of {rate}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_waits_for_one_turn_however_many_others_wait() {
        let throttle = throttle(96_000);
        let others = futures::future::join_all((0..10).map(|_| send(&throttle, 20, false)));
        let leader = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let began = Instant::now();
            send(&throttle, 1, true).await - began
        };
        let (_, waited) = tokio::join!(others, leader);
        assert!(waited < Duration::from_millis(110), "{waited:?}");
    }
}
