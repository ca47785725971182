//! Being a consumer's only worker: taking its lease, and keeping it.

use std::sync::Arc;
use std::time::Duration;

use bsfg_proto::{ConsumerSettings, LeaseConsumerRequest};
use buffa::MessageView;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, Error, Gap, Gateway, Notice};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Lease {
    claimant: Arc<Claimant>,
    _renewals: AbortOnDropHandle<()>,
}

struct Claimant {
    gateway: Gateway,
    request: LeaseConsumerRequest,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Counted from the asking, so that it ends here before it does at the gateway.
    until: Option<Instant>,
    /// Counts the spans for which it has been held without a break.
    term: u64,
    is_standing_by: bool,
    /// The connection over which the consumer was last seen to. On another, it may have been lost
    /// to a restore; on this one, only an operator can have removed it.
    settled_on: Option<u64>,
}

impl Lease {
    pub fn new(gateway: Gateway, request: LeaseConsumerRequest) -> Self {
        let request = LeaseConsumerRequest {
            holder: u64::from_le_bytes(bsfg_base::random()).max(1),
            ..request
        };
        let claimant = Arc::new(Claimant {
            gateway,
            request,
            state: Mutex::default(),
        });
        Self {
            _renewals: AbortOnDropHandle::new(tokio::spawn(claimant.clone().renew())),
            claimant,
        }
    }

    pub fn holder(&self) -> u64 {
        self.claimant.request.holder
    }

    /// While this stays the same, no other worker has had the consumer.
    pub fn term(&self) -> Option<u64> {
        let state = self.claimant.state.lock();
        (state.until > Some(Instant::now())).then_some(state.term)
    }

    /// Asks once, and says whether it is held now.
    pub async fn claim(&self) -> Result<bool, Error> {
        let claimant = &self.claimant;
        claimant.gateway.call(|client| claimant.claim(client)).await
    }

    /// Stands by until it is held, and gives the term; or `None` once `patience` has passed.
    pub async fn hold(&self, patience: Option<Duration>) -> Result<Option<u64>, Error> {
        let began = Instant::now();
        while self.term().is_none() && patience.is_none_or(|it| began.elapsed() < it) {
            if !self.claim().await? {
                sleep(STANDBY_INTERVAL).await;
            }
        }
        Ok(self.term())
    }
}

impl Claimant {
    /// It goes on while the worker is busy. Whatever fails here, the worker's own calls will meet.
    async fn renew(self: Arc<Self>) {
        let mut pause = RENEWAL_INTERVAL;
        loop {
            sleep(pause).await;
            let is_wanted = self.state.lock().until.is_some();
            let has_failed = is_wanted
                && self
                    .gateway
                    .attempt(|client| self.claim(client))
                    .await
                    .is_err();
            pause = if has_failed {
                STANDBY_INTERVAL
            } else {
                RENEWAL_INTERVAL
            };
        }
    }

    async fn claim(&self, client: Client) -> Result<bool, Error> {
        let (mut request, asked_at) = (self.request.clone(), Instant::now());
        let name = || self.request.consumer_name.clone();
        {
            let state = self.state.lock();
            request.standing_by = state.is_standing_by;
            request.only_if_new = state.settled_on.is_some();
            if state.settled_on == Some(client.id) {
                request.settings.take();
            }
        }
        let reply = match client
            .boundary()
            .lease_consumer(request)
            .await
            .map_err(Error::from)
        {
            Err(Error::Unusable(_)) if *self.request.settings == ConsumerSettings::default() => {
                None
            }
            reply => Some(reply?),
        };
        let (reply, mut notices) = (reply.as_ref().map(|it| it.view()), Vec::new());
        let is_granted = reply.is_none_or(|it| it.granted);
        {
            let state = &mut *self.state.lock();
            match (
                std::mem::replace(&mut state.is_standing_by, !is_granted),
                is_granted,
            ) {
                (false, false) => notices.push(Notice::StandingBy(name())),
                (true, true) => notices.push(Notice::TookOver(name())),
                _ => {}
            }
            notices.extend((reply.is_none() && state.term == 0).then(|| Notice::Unguarded(name())));
            state.term += u64::from(is_granted && state.until <= Some(Instant::now()));
            let time = reply.map_or(5 * RENEWAL_INTERVAL, |it| {
                Duration::from_millis(it.lease_ms.into())
            });
            state.until = is_granted.then_some(asked_at + time);
            state.settled_on = is_granted.then_some(client.id).or(state.settled_on);
        }
        notices.extend(reply.filter(|it| it.added).map(|_| Notice::Added(name())));
        let earlier = reply.and_then(|it| it.earlier_filter.as_option()?.to_owned_message().ok());
        notices.extend(earlier.map(|filter| Notice::FilterReplaced(filter.to_string())));
        notices.extend(
            reply
                .and_then(|it| it.gap.as_option())
                .map(|it| Notice::Gap(Gap::of(it))),
        );
        notices
            .into_iter()
            .for_each(|notice| self.gateway.notify(notice));
        Ok(is_granted)
    }
}
