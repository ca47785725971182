//! Which channel goes first. Documents and artifacts never lead. Any other channel does while it
//! uses under a quarter of the link, and all that lead use under half. The rest take turns.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const OWN_SHARE: f64 = 0.25;
const LEADERS_SHARE: f64 = 0.5;
/// A burst this long is still within a share.
const BURST: Duration = Duration::from_millis(500);
/// How long a channel that has fallen quiet is still taken for a busy one.
const MEMORY: Duration = Duration::from_secs(5);

/// When a share of the link would have carried all that has been counted against it.
pub struct Usage(Instant);

impl Default for Usage {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Usage {
    fn is_within_share(&self) -> bool {
        self.0 <= Instant::now() + BURST
    }

    fn add(&mut self, seconds: f64) {
        let (now, time) = (Instant::now(), seconds.min(MEMORY.as_secs_f64()));
        self.0 = (self.0.max(now) + Duration::from_secs_f64(time)).min(now + MEMORY);
    }
}

/// By default a channel never leads.
#[derive(Default)]
pub struct Order {
    own: Usage,
    leaders: Option<Arc<Mutex<Usage>>>,
}

impl Order {
    /// For a channel that may lead. `leaders` is its connection's.
    pub fn among(leaders: &Arc<Mutex<Usage>>) -> Self {
        Self {
            own: Usage::default(),
            leaders: Some(leaders.clone()),
        }
    }

    /// Whether these bytes lead. It counts them as sent.
    pub fn leads(&mut self, bytes: usize, bytes_per_second: f64) -> bool {
        let Some(leaders) = &self.leaders else {
            return false;
        };
        let (seconds, mut leaders) = (bytes as f64 / bytes_per_second, leaders.lock());
        let leads = self.own.is_within_share() && leaders.is_within_share();
        self.own.add(seconds / OWN_SHARE);
        if leads {
            leaders.add(seconds / LEADERS_SHARE);
        }
        leads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the link that each channel leads with, when each sends its share of it.
    async fn leading(shares: &[f64]) -> Vec<f64> {
        let leaders = Arc::default();
        let channel = |&share| (share, Order::among(&leaders), 0.0);
        let mut channels: Vec<(f64, _, _)> = shares.iter().map(channel).collect();
        for _ in 0..1000 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            for (share, order, led) in &mut channels {
                if order.leads((*share * 1000.0) as usize, 10_000.0) {
                    *led += *share / 1000.0;
                }
            }
        }
        channels.into_iter().map(|(.., led)| led).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_light_channel_leads_and_backlogs_do_not() {
        let led = leading(&[0.45, 0.45, 0.05]).await;
        assert!(led[0] + led[1] < 0.01 && led[2] > 0.049, "{led:?}");
        assert!(!Order::default().leads(1, 10_000.0));
    }

    #[tokio::test(start_paused = true)]
    async fn however_many_channels_lead_they_leave_half_of_the_link() {
        let led: f64 = leading(&[0.1; 10]).await.iter().sum();
        assert!((0.45..0.52).contains(&led), "{led}");
    }
}
