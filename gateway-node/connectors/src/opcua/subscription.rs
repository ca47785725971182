//! The subscription: taking it up again, and getting each of its messages once and in order.

use std::convert::Infallible;
use std::time::Duration;

use itertools::Itertools;
use opcua_types::{
    CreateSubscriptionRequest, DeleteSubscriptionsRequest, NotificationMessage, PublishRequest,
    PublishResponse, RepublishRequest, StatusChangeNotification, StatusCode,
    SubscriptionAcknowledgement, TransferSubscriptionsRequest,
};
use tokio::time::Instant;

use super::channel::Answer;
use super::collector::Collector;
use super::ledger::{Doubt, Subscription};
use super::session::failed;
use super::value;
use crate::runtime::Trouble;

const PUBLISHING_MS: u32 = 250;
const KEEP_ALIVE_MS: u32 = 1000;
/// For how long the server is asked to keep the subscription, and its queues, without us.
const LIFETIME_MS: u32 = 3_600_000;
const MESSAGE_SAMPLES_MAX: u32 = 5000;
/// How overdue a keep-alive may be.
const GRACE: Duration = Duration::from_secs(4);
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
            self.take_all(upkeep_at).await?;
            self.abandon(self.subscription().id).await?;
            doubt = Some(Doubt::Unwatched);
        }
    }

    /// Takes the subscription's messages, and returns if it is dead.
    async fn take_all(&mut self, mut upkeep_at: Instant) -> Result<(), Trouble> {
        let (mut durable, mut failures, mut searched_at) = (Vec::new(), 0, Instant::now());
        let on_time = Duration::from_millis(self.subscription().publishing_ms);
        while failures < FAILURES_MAX {
            let Some(reply) = self.publish(&mut durable).await? else {
                failures += 1;
                continue;
            };
            let (is_drained, replied_at) = (!reply.more_notifications, Instant::now());
            (durable, failures) = (self.take_reply(reply).await?, 0);
            if is_drained && replied_at >= upkeep_at {
                if self
                    .search_interval()
                    .is_some_and(|it| searched_at.elapsed() >= it)
                {
                    self.find_nodes().await?;
                    searched_at = Instant::now();
                }
                let sampling = Duration::from_millis(self.ledger.position.granted_ms);
                self.watch(on_time.saturating_add(sampling).saturating_add(GRACE))
                    .await?;
                self.settle().await?;
                self.renew_items(self.subscription().id).await?;
                upkeep_at = Instant::now() + UPKEEP_INTERVAL;
            }
            self.tell_troubles()?;
            self.link.running();
            self.is_late = (self.is_late && !is_drained) || replied_at.elapsed() > on_time;
        }
        Ok(())
    }

    fn search_interval(&self) -> Option<Duration> {
        match self.found.missing.is_empty() {
            true => self.client.selection.has_paths().then_some(SEARCH_INTERVAL),
            false => Some(MISSING_INTERVAL),
        }
    }

    fn subscription(&self) -> Subscription {
        (self.ledger.position.subscription).expect("it is set before any message is asked for")
    }

    /// Says whether the last subscription is this session's now, and stores what it had unacknowledged.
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
        Ok(true)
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

    async fn abandon(&mut self, id: u32) -> Result<(), Trouble> {
        let request = DeleteSubscriptionsRequest {
            subscription_ids: Some(vec![id]),
            ..Default::default()
        };
        self.session.try_call(request).await.map(drop)
    }

    /// Acknowledges the `durable` messages, and waits for the next. Gives nothing if the server is
    /// there and the subscription may not be.
    async fn publish(
        &mut self,
        durable: &mut Vec<u32>,
    ) -> Result<Option<PublishResponse>, Trouble> {
        let Subscription {
            id, keep_alive_ms, ..
        } = self.subscription();
        loop {
            let acknowledgements =
                durable
                    .drain(..)
                    .map(|sequence_number| SubscriptionAcknowledgement {
                        subscription_id: id,
                        sequence_number,
                    });
            let request = PublishRequest {
                subscription_acknowledgements: Some(acknowledgements.collect()),
                ..Default::default()
            };
            let patience = Duration::from_millis(keep_alive_ms.min(LIFETIME_MS.into())) + GRACE;
            match self.session.ask(request, patience).await? {
                Some(Ok(reply)) if reply.subscription_id == id => {
                    return Ok(Some(reply).filter(|it| !is_farewell(&it.notification_message)));
                }
                // It was made just before a crash.
                Some(Ok(reply)) if reply.subscription_id != 0 => {
                    self.abandon(reply.subscription_id).await?
                }
                // The next message shows what is missing.
                Some(Err(StatusCode::BadDecodingError | StatusCode::BadResponseTooLarge)) => {}
                Some(Err(StatusCode::BadNoSubscription | StatusCode::BadTimeout) | Ok(_)) => {
                    return Ok(None);
                }
                Some(Err(status)) => return Err(failed::<PublishRequest>(status)),
                None => {
                    self.link.busy();
                    self.is_late = true;
                    return self.session.about().await.map(|_| None);
                }
            }
        }
    }

    /// Stores a reply's message, after any that it has overtaken. Gives the numbers to acknowledge.
    async fn take_reply(&mut self, reply: PublishResponse) -> Result<Vec<u32>, Trouble> {
        let (message, mut kept) = (
            reply.notification_message,
            reply.available_sequence_numbers.unwrap_or_default(),
        );
        let (number, next) = (message.sequence_number, self.subscription().next);
        let overtaken = kept
            .iter()
            .filter(|&&it| !is_before(it, next) && is_before(it, number));
        for &number in overtaken.sorted_by_key(|it| it.wrapping_sub(next)) {
            if let Ok(message) = self.republish(number).await? {
                self.take_message(message).await?;
            }
        }
        kept.extend((!is_keep_alive(&message)).then_some(number));
        self.take_message(message).await?;
        let next = self.subscription().next;
        Ok(kept
            .into_iter()
            .filter(|&it| is_before(it, next))
            .unique()
            .collect())
    }

    async fn republish(&mut self, number: u32) -> Result<Answer<NotificationMessage>, Trouble> {
        let request = RepublishRequest {
            subscription_id: self.subscription().id,
            retransmit_sequence_number: number,
            ..Default::default()
        };
        let answer = self.session.try_call(request).await?;
        // Some servers answer with an empty message for one that they do not have.
        Ok(answer.and_then(|reply| {
            Some(reply.notification_message)
                .filter(|it| it.sequence_number == number && !is_keep_alive(it))
                .ok_or(StatusCode::BadMessageNotAvailable)
        }))
    }

    async fn take_message(&mut self, message: NotificationMessage) -> Result<(), Trouble> {
        self.now = value::ticks(message.publish_time).unwrap_or(self.now);
        let subscription = self.subscription();
        let Some(step) = Step::to(&message, subscription.next) else {
            return Ok(());
        };
        if step.skips {
            self.ledger.change_each(|it| it.suspect(Doubt::Dropped));
        }
        self.take(message).await?;
        self.ledger.position.subscription = Some(Subscription {
            next: step.next,
            ..subscription
        });
        self.commit().await
    }
}

/// What a message does to the place in its subscription.
#[derive(Debug, PartialEq)]
struct Step {
    skips: bool,
    next: u32,
}

impl Step {
    /// Absent if it brings nothing new. A keep-alive has the number of the message that is yet to come.
    fn to(message: &NotificationMessage, expected: u32) -> Option<Self> {
        let number = message.sequence_number;
        let next = match is_keep_alive(message) {
            true => number,
            false => number.checked_add(1).unwrap_or(1),
        };
        is_before(expected, next).then_some(Self {
            skips: number != expected,
            next,
        })
    }
}

/// Sequence numbers wrap.
fn is_before(a: u32, b: u32) -> bool {
    b.wrapping_sub(a).cast_signed() > 0
}

fn is_keep_alive(message: &NotificationMessage) -> bool {
    message.notification_data.as_ref().is_none_or(Vec::is_empty)
}

/// Whether it says that the subscription has timed out, or has gone to another session.
fn is_farewell(message: &NotificationMessage) -> bool {
    (message.notification_data.iter().flatten()).any(|it| it.inner_is::<StatusChangeNotification>())
}

#[cfg(test)]
mod tests {
    use opcua_types::ExtensionObject;

    use super::*;

    fn step(expected: u32, sequence_number: u32, has_data: bool) -> Option<(bool, u32)> {
        let message = NotificationMessage {
            sequence_number,
            notification_data: has_data.then(|| vec![ExtensionObject::null()]),
            ..Default::default()
        };
        Step::to(&message, expected).map(|it| (it.skips, it.next))
    }

    #[test]
    fn numbers_wrap_to_one_and_a_keep_alive_uses_none_up() {
        assert_eq!(step(u32::MAX, u32::MAX, true), Some((false, 1)));
        assert_eq!(step(u32::MAX, 1, true), Some((true, 2)));
        assert_eq!(step(1, u32::MAX, true), None);
        assert_eq!(step(7, 7, false), None);
        assert_eq!(step(7, 7, true), Some((false, 8)));
        assert_eq!(step(7, 8, false), Some((true, 8)));
        assert_eq!(step(7, 6, true), None);
    }
}
