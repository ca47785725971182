//! CoDel (RFC 8289), with its default settings: drops ever more often while packets wait too long.

use std::time::Duration;

use tokio::time::Instant;

const TARGET: Duration = Duration::from_millis(5);
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct CoDel {
    above_since: Option<Instant>,
    dropping: bool,
    next_drop: Option<Instant>,
    count: u32,
    first_count: u32,
}

impl CoDel {
    /// Judges a packet that reaches the head of the queue at `now`. A wait of one packet is no queue.
    pub fn drops(&mut self, now: Instant, waited: Duration, packet_time: Duration) -> bool {
        if waited < TARGET || waited <= packet_time {
            (self.above_since, self.dropping) = (None, false);
            return false;
        }
        if now < *self.above_since.get_or_insert(now) + INTERVAL {
            return false;
        }
        let from = match self.next_drop {
            Some(due) if self.dropping && now < due => return false,
            Some(due) if self.dropping => {
                self.count += 1;
                due
            }
            last => {
                // Soon after an earlier spell, the rate that ended that one is the best guess.
                let recent = last.is_some_and(|due| now < due + 16 * INTERVAL);
                let added = self.count - self.first_count;
                self.count = if recent { added.max(1) } else { 1 };
                (self.first_count, self.dropping) = (self.count, true);
                now
            }
        };
        self.next_drop = Some(from + INTERVAL.div_f64(f64::from(self.count).sqrt()));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standing_queue_is_dropped_from_ever_more_often_and_a_short_one_never() {
        let drops = |waited| {
            let (mut codel, start) = (CoDel::default(), Instant::now());
            let at = |ms| start + Duration::from_millis(ms);
            let dropped = |ms: &u64| codel.drops(at(*ms), waited, Duration::ZERO);
            (0..400).filter(dropped).collect::<Vec<_>>()
        };
        assert_eq!(drops(TARGET), [100, 200, 271, 329, 379]);
        assert_eq!(drops(TARGET / 2), [0; 0]);
    }
}
