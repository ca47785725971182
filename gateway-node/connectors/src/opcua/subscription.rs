//! The subscription: taking it up again, replacing one that is dead, and keeping it in order.

use std::convert::Infallible;
use std::time::Duration;

use opcua_types::{
    CreateSubscriptionRequest, DeleteSubscriptionsRequest, StatusCode, TransferSubscriptionsRequest,
};
use tokio::time::Instant;

use super::collector::Collector;
use super::ledger::{Doubt, Subscription};
use super::messages::GRACE;
use crate::runtime::{Trouble, say};

const PUBLISHING_MS: u32 = 250;
const KEEP_ALIVE_MS: u32 = 1000;
/// For how long the server is asked to keep the subscription, and its queues, without us.
const LIFETIME_MS: u32 = 3_600_000;
const MESSAGE_SAMPLES_MAX: u32 = 5000;
/// So many Publish requests in a row may fail, on a server that answers others.
const FAILURES_MAX: u32 = 2;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How often paths are searched for new nodes, and how often while one leads nowhere.
const SEARCH_INTERVAL: Duration = Duration::from_mins(10);
const MISSING_INTERVAL: Duration = Duration::from_secs(15);

impl Collector<'_> {
    pub async fn run(&mut self) -> Result<Infallible, Trouble> {
        // The session's ticket has changed.
        self.ledger.save(self.link).await?;
        let started = self.find_nodes().await?;
        let earlier = std::mem::replace(&mut self.ledger.position.server_started, started);
        self.ledger.position.transfers_are_dead &= earlier == started;
        // After a restart, our subscription's number may be another client's.
        let mut doubt = match earlier == started {
            false => Some(Doubt::Restart),
            true if self.resume(started.is_some()).await? => None,
            true if started.is_none() => Some(Doubt::Restart),
            true => Some(Doubt::Unwatched),
        };
        loop {
            let mut upkeep_at = Instant::now();
            if let Some(doubt) = doubt {
                self.subscribe(doubt).await?;
                upkeep_at = Instant::now() + UPKEEP_INTERVAL;
            }
            let has_lived = self.take_all(upkeep_at).await?;
            self.abandon(self.subscription().id).await?;
            if !has_lived && doubt.is_some() {
                let why = "the server grants a subscription, and then sends nothing for it";
                return Err(Trouble::Outage(why.into()));
            } else if !has_lived && !self.session.is_resumed {
                say(
                    "the server sends nothing after a transfer, so each connection gets a new subscription",
                );
                self.ledger.position.transfers_are_dead = true;
            }
            doubt = Some(Doubt::Unwatched);
        }
    }

    /// Takes the subscription's messages until it is dead. Says whether any came.
    async fn take_all(&mut self, mut upkeep_at: Instant) -> Result<bool, Trouble> {
        let (mut durable, mut failures, mut searched_at) = (Vec::new(), 0, Instant::now());
        let mut has_lived = false;
        while failures < FAILURES_MAX {
            let Some(reply) = self.publish(&mut durable).await? else {
                failures += 1;
                continue;
            };
            let (is_drained, replied_at) = (!reply.more_notifications, Instant::now());
            (durable, failures, has_lived) = (self.take_reply(reply).await?, 0, true);
            let pace = Duration::from_millis(
                (self.subscription().publishing_ms).max(self.ledger.position.granted_ms),
            );
            if is_drained && replied_at >= upkeep_at {
                if self
                    .search_interval()
                    .is_some_and(|it| searched_at.elapsed() >= it)
                {
                    self.find_nodes().await?;
                    searched_at = Instant::now();
                }
                self.watch(pace.saturating_mul(2).saturating_add(GRACE))
                    .await?;
                self.settle().await?;
                self.renew_items(self.subscription().id).await?;
                upkeep_at = Instant::now() + UPKEEP_INTERVAL;
            }
            self.tell_troubles()?;
            self.link.running();
            self.is_late = (self.is_late && !is_drained) || replied_at.elapsed() > pace;
        }
        Ok(has_lived)
    }

    fn search_interval(&self) -> Option<Duration> {
        match self.found.missing.is_empty() {
            true => self.client.selection.has_paths().then_some(SEARCH_INTERVAL),
            false => Some(MISSING_INTERVAL),
        }
    }

    pub fn subscription(&self) -> Subscription {
        (self.ledger.position.subscription).expect("it is set before any message is asked for")
    }

    /// Stores what the last subscription had unacknowledged, and says whether it goes on in this session.
    async fn resume(&mut self, may_transfer: bool) -> Result<bool, Trouble> {
        let Some(Subscription { id, next, .. }) = self.ledger.position.subscription else {
            return Ok(false);
        };
        let is_kept = self.session.is_resumed
            && self.republish(next).await?.err() != Some(StatusCode::BadSubscriptionIdInvalid);
        if !(is_kept || may_transfer && self.transfer(id).await?) {
            return Ok(false);
        }
        while let Ok(message) = self.republish(self.subscription().next).await? {
            self.take_message(message).await?;
        }
        let is_dead = !is_kept && self.ledger.position.transfers_are_dead;
        if is_dead {
            self.abandon(id).await?;
        }
        Ok(!is_dead)
    }

    async fn transfer(&mut self, id: u32) -> Result<bool, Trouble> {
        let request = TransferSubscriptionsRequest {
            subscription_ids: Some(vec![id]),
            ..Default::default()
        };
        let results = self
            .session
            .try_call(request)
            .await?
            .ok()
            .and_then(|it| it.results);
        Ok(results
            .into_iter()
            .flatten()
            .any(|it| it.status_code.is_good()))
    }

    async fn subscribe(&mut self, doubt: Doubt) -> Result<(), Trouble> {
        let position = &mut self.ledger.position;
        (position.subscription, position.granted_ms) = (None, 0);
        self.ledger.change_each(|track| {
            track.item = None;
            track.suspect(doubt);
        });
        self.ledger.save(self.link).await?;
        let request = CreateSubscriptionRequest {
            requested_publishing_interval: PUBLISHING_MS.into(),
            requested_lifetime_count: LIFETIME_MS / PUBLISHING_MS,
            requested_max_keep_alive_count: KEEP_ALIVE_MS / PUBLISHING_MS,
            max_notifications_per_publish: MESSAGE_SAMPLES_MAX,
            publishing_enabled: true,
            ..Default::default()
        };
        let reply = self.session.call(request).await?;
        let publishing_ms = reply.revised_publishing_interval as u64;
        self.ledger.position.subscription = Some(Subscription {
            id: reply.subscription_id,
            next: 1,
            publishing_ms,
            keep_alive_ms: publishing_ms.saturating_mul(reply.revised_max_keep_alive_count.into()),
        });
        self.ledger.save(self.link).await?;
        self.renew_items(reply.subscription_id).await?;
        self.is_late = false;
        self.tell_troubles()
    }

    pub async fn abandon(&mut self, id: u32) -> Result<(), Trouble> {
        let request = DeleteSubscriptionsRequest {
            subscription_ids: Some(vec![id]),
            ..Default::default()
        };
        self.session.try_call(request).await.map(drop)
    }
}
