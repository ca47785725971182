//! How a connector is, from what it has last met.

use std::time::Duration;

use bsfg_base::connector::State;
use tokio::time::Instant;

use super::Trouble;

/// One piece of work may take this long before the connector counts as waiting.
const BUSY_TIME_MAX: Duration = Duration::from_secs(10);
/// Trouble that is back within this time, with nothing carried meanwhile, had never ended.
const RELAPSE_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Health {
    pub facts: u64,
    pub quarantined: u64,
    pub notice: String,
    pub unread: String,
    pub is_standing_by: bool,
    pub has_connected: bool,
    pub busy_since: Option<Instant>,
    /// Why a call to the gateway is being repeated, and since when.
    pub held_up: Option<(String, Instant)>,
    /// How many times that has begun.
    pub hold_ups: u64,
    trouble: Option<(Trouble, Instant)>,
    /// When the last trouble began and ended, and `facts` at its end.
    last_trouble: Option<(Instant, Instant, u64)>,
}

impl Health {
    /// Says whether this is news.
    pub fn fail(&mut self, trouble: Trouble) -> bool {
        let relapse = (self.last_trouble)
            .filter(|(_, end, facts)| end.elapsed() < RELAPSE_TIME && *facts == self.facts);
        let old = self.trouble.take();
        let since = (old.as_ref().map(|(_, since)| *since))
            .or(relapse.map(|(since, ..)| since))
            .or(self.busy_since)
            .unwrap_or_else(Instant::now);
        let is_news = old.is_none_or(|(old, _)| old.to_string() != trouble.to_string());
        (self.busy_since, self.held_up) = (None, None);
        self.trouble = Some((trouble, since));
        is_news
    }

    /// Says whether this is news.
    pub fn recover(&mut self) -> bool {
        let is_news = self.trouble.is_some() || !self.has_connected;
        if let Some((_, since)) = self.trouble.take() {
            self.last_trouble = Some((since, Instant::now(), self.facts));
        }
        (self.has_connected, self.busy_since) = (true, None);
        is_news
    }

    /// With its cause, and for how long it has been so.
    pub fn state(&self) -> (State, String, Duration) {
        let overdue = self
            .busy_since
            .and_then(|since| since.elapsed().checked_sub(BUSY_TIME_MAX));
        match (&self.held_up, &self.trouble, overdue) {
            (Some((why, since)), ..) => (State::Waiting, why.clone(), since.elapsed()),
            _ if self.is_standing_by => (State::StandingBy, String::new(), Duration::ZERO),
            (_, Some((trouble, since)), _) => {
                let state = if trouble.is_fault() {
                    State::Failed
                } else {
                    State::Waiting
                };
                (state, trouble.to_string(), since.elapsed())
            }
            (.., Some(time)) => (State::Waiting, "the far end is slow to answer".into(), time),
            _ if self.has_connected => (State::Running, String::new(), Duration::ZERO),
            _ => (State::Starting, String::new(), Duration::ZERO),
        }
    }
}
