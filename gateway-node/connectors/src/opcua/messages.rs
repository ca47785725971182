//! Getting each of a subscription's messages once, and in order.

use std::time::Duration;

use itertools::Itertools;
use opcua_types::{
    NotificationMessage, PublishRequest, PublishResponse, RepublishRequest,
    StatusChangeNotification, StatusCode, SubscriptionAcknowledgement,
};

use super::channel::Answer;
use super::collector::Collector;
use super::ledger::{Doubt, Subscription};
use super::session::failed;
use super::value;
use crate::runtime::Trouble;

/// How overdue a keep-alive may be.
pub const GRACE: Duration = Duration::from_secs(4);
const KEEP_ALIVE_MAX: Duration = Duration::from_mins(10);
const USELESS_REPLIES_MAX: u32 = 20;

impl Collector<'_> {
    /// Acknowledges the `durable` messages, and waits for the next. Gives nothing if the server is
    /// there and the subscription may not be.
    pub async fn publish(
        &mut self,
        durable: &mut Vec<u32>,
    ) -> Result<Option<PublishResponse>, Trouble> {
        let Subscription {
            id, keep_alive_ms, ..
        } = self.subscription();
        for _ in 0..USELESS_REPLIES_MAX {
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
            let patience = Duration::from_millis(keep_alive_ms).min(KEEP_ALIVE_MAX) + GRACE;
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
        Err(Trouble::Outage(
            "the server's notifications are too large, or cannot be decoded".into(),
        ))
    }

    /// Stores a reply's message, after any that it has overtaken. Gives the numbers to acknowledge.
    pub async fn take_reply(&mut self, reply: PublishResponse) -> Result<Vec<u32>, Trouble> {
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

    pub async fn republish(&mut self, number: u32) -> Result<Answer<NotificationMessage>, Trouble> {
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

    pub async fn take_message(&mut self, message: NotificationMessage) -> Result<(), Trouble> {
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
