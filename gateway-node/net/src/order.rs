//! Which channel goes first. Documents and artifacts never lead. Any other channel does while it
//! uses under half of the link, and else takes turns with them, so that none is starved.

use std::time::Duration;

use tokio::time::Instant;

/// A burst this long still leads.
const BURST: Duration = Duration::from_millis(500);
/// How long a channel that has fallen quiet is still taken for a busy one.
const MEMORY: Duration = Duration::from_secs(5);

pub struct Order {
    is_bulk: bool,
    /// When half of the link would have carried all that the channel has sent.
    busy_until: Instant,
}

impl Order {
    pub fn new(is_bulk: bool) -> Self {
        Self {
            is_bulk,
            busy_until: Instant::now(),
        }
    }

    /// Whether these bytes lead. It counts them as sent.
    pub fn leads(&mut self, bytes: usize, bytes_per_second: f64) -> bool {
        let now = Instant::now();
        let before = self.busy_until.max(now);
        let seconds = (2.0 * bytes as f64 / bytes_per_second).min(MEMORY.as_secs_f64());
        self.busy_until = (before + Duration::from_secs_f64(seconds)).min(now + MEMORY);
        !self.is_bulk && before <= now + BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn leads_when_using(share: f64, order: &mut Order) -> bool {
        let mut leads = false;
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            leads = order.leads((share * 1000.0) as usize, 10_000.0);
        }
        leads
    }

    #[tokio::test(start_paused = true)]
    async fn a_channel_leads_only_while_it_leaves_room_for_the_others() {
        let order = &mut Order::new(false);
        assert!(leads_when_using(0.4, order).await);
        assert!(!leads_when_using(0.9, order).await);
        assert!(leads_when_using(0.1, order).await);
        assert!(!leads_when_using(0.1, &mut Order::new(true)).await);
    }
}
