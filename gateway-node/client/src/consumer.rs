//! Reading a log page by page, and confirming only what has been dealt with.

use std::time::{Duration, SystemTime};

use bsfg_base::Code;
use bsfg_proto::{
    ConfirmReceiptRequest, ConsumerSettings, FetchFactsRequest, FetchFactsResponseView, Filter,
    LeaseConsumerRequest, Refusal,
};
use buffa::view::OwnedView;

use crate::lease::Lease;
use crate::{Client, Error, Fact, Gap, Gateway, Notice};

const WAIT_MS: u32 = 30_000;

/// A named cursor on the inbox. Of several workers under one name one gets the facts, and the
/// others stand by.
///
/// Each filter method may be repeated. A fact must match one value of every method that is used.
/// The filter stays with the consumer, and a worker that sets none leaves it as it is.
pub struct Consumer {
    gateway: Gateway,
    request: FetchFactsRequest,
    settings: ConsumerSettings,
    role: Role,
    standby_max: Option<Duration>,
    lease: Option<Lease>,
    /// Where a reader that does not confirm has got to: a position, its connection and its term.
    reached: Option<(String, u64, Option<u64>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Worker,
    /// It holds the lease, and leaves the confirming to another program.
    Follower,
    Onlooker,
}

#[doc(hidden)]
pub struct Page {
    view: OwnedView<FetchFactsResponseView<'static>>,
    term: Option<u64>,
}

impl Page {
    pub fn view(&self) -> &FetchFactsResponseView<'_> {
        self.view.reborrow()
    }

    /// Whether this fact should be fetched again before it is acted on, so that the gateway can judge
    /// its age anew. The first has just been judged.
    pub fn expires_within(&self, index: usize, time: Duration) -> bool {
        let envelope = &self.view().facts[index].envelope;
        let end = envelope.produced_at_unix_ms.zip(envelope.valid_for_ms);
        let then = bsfg_base::unix_ms() + time.as_millis() as u64;
        index > 0 && end.is_some_and(|(start, span)| start.saturating_add(span) <= then)
    }

    pub fn is_empty(&self) -> bool {
        self.view().facts.is_empty() && self.view().gaps.is_empty()
    }
}

impl Gateway {
    /// The consumer of this name. It is added when it first runs, and the log keeps facts for it
    /// from then on.
    pub fn consumer(&self, name: impl Into<String>) -> Consumer {
        let request = FetchFactsRequest {
            consumer_name: name.into(),
            ..Default::default()
        };
        self.reader(request, true, false)
    }

    /// Reads as `request` says. It holds the consumer's lease if it `confirms` or `follows`.
    #[doc(hidden)]
    pub fn reader(&self, request: FetchFactsRequest, confirms: bool, follows: bool) -> Consumer {
        let role = match (confirms, follows && !request.consumer_name.is_empty()) {
            (true, _) => Role::Worker,
            (false, true) => Role::Follower,
            (false, false) => Role::Onlooker,
        };
        Consumer {
            // Its lease ends with this connection.
            gateway: self.apart(),
            request: FetchFactsRequest {
                stream: self.stream.clone(),
                ..request
            },
            settings: ConsumerSettings::default(),
            role,
            standby_max: None,
            lease: None,
            reached: None,
        }
    }
}

impl Consumer {
    /// Only facts from this zone, or from one that lies in it.
    #[must_use]
    pub fn from_zone(self, zone: impl Into<String>) -> Self {
        self.filter(|filter| filter.from_zone.push(zone.into()))
    }

    /// Only facts whose subject matches, where `*` is any text and `?` any one character.
    #[must_use]
    pub fn subject(self, pattern: impl Into<String>) -> Self {
        self.filter(|filter| filter.subject.push(pattern.into()))
    }

    /// Only facts with this predicate.
    #[must_use]
    pub fn predicate(self, predicate: impl Into<String>) -> Self {
        self.filter(|filter| filter.predicate.push(predicate.into()))
    }

    /// Only facts with this label. Labels with different names must all be there.
    #[must_use]
    pub fn label(self, name: &str, value: &str) -> Self {
        self.filter(|filter| filter.label.push(format!("{name}={value}")))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn filter(mut self, change: impl FnOnce(&mut Filter)) -> Self {
        change(self.settings.filter.get_or_insert_default());
        self
    }

    /// If the consumer is new, it starts with what comes from now on, and not at the oldest fact.
    #[must_use]
    pub fn start_now(mut self) -> Self {
        self.settings.start_now = true;
        self
    }

    /// If the consumer is new, it starts with what the zone committed at `time` or later.
    #[must_use]
    pub fn start_at(mut self, time: SystemTime) -> Self {
        let since = time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        self.settings.start_unix_ms = Some(since.as_millis() as u64);
        self
    }

    /// Gives `handler` each fact in order, for ever, and confirms only those for which it has
    /// returned. Its first error ends the loop, and that fact comes first the next time.
    ///
    /// After a crash up to 100 facts come again, so `handler` must be idempotent. It must not block
    /// the runtime's only thread, on which the lease is renewed.
    pub async fn run<E: From<Error>>(
        self,
        handler: impl AsyncFnMut(Fact) -> Result<(), E>,
    ) -> Result<(), E> {
        self.handle(true, handler).await
    }

    /// As [`run`](Self::run), but it returns once no fact is waiting.
    pub async fn drain<E: From<Error>>(
        self,
        handler: impl AsyncFnMut(Fact) -> Result<(), E>,
    ) -> Result<(), E> {
        self.handle(false, handler).await
    }

    async fn handle<E: From<Error>>(
        mut self,
        waits: bool,
        mut handler: impl AsyncFnMut(Fact) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let page = self.next_page(waits).await?;
            if page.is_empty() && !waits {
                return Ok(());
            }
            let (mut unhandled, mut outcome) = (None, Ok(()));
            for (index, stored) in page.view().facts.iter().enumerate() {
                let is_due = self.holds(&page) && !page.expires_within(index, Duration::ZERO);
                if is_due {
                    outcome = handler(Fact::of_stored(stored)?).await;
                }
                if !is_due || outcome.is_err() {
                    unhandled = Some(stored.offset);
                    break;
                }
            }
            let confirmed = self
                .confirm(&page, unhandled.map(|offset| offset - 1))
                .await;
            outcome?;
            confirmed?;
        }
    }
}

#[doc(hidden)]
impl Consumer {
    /// Gives up with `leased` after standing by for so long.
    pub fn stand_by_at_most(&mut self, time: Duration) {
        self.standby_max = Some(time);
    }

    pub fn set_limit(&mut self, facts: u32) {
        self.request.limit = facts;
    }

    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    /// Whether no other worker can have been given this page.
    pub fn holds(&self, page: &Page) -> bool {
        self.lease
            .as_ref()
            .is_none_or(|lease| lease.term() == page.term)
    }

    /// The next page, whose gaps have been told as notices.
    pub async fn next_page(&mut self, waits: bool) -> Result<Page, Error> {
        self.request.wait_ms = if waits { WAIT_MS } else { 0 };
        loop {
            let term = self.hold().await?;
            self.reached.take_if(|(.., then)| *then != term);
            let (view, connection) = match self.gateway.call(|client| self.fetch(client)).await {
                Err(error)
                    if error.is(Code::Leased)
                        && let Some(lease) = &self.lease =>
                {
                    lease.claim().await?;
                    continue;
                }
                Err(error) if error.is(Code::HistoryMismatch) && self.reached.take().is_some() => {
                    self.request.after = None;
                    self.gateway.notify(Notice::Rewound);
                    continue;
                }
                fetched => fetched?,
            };
            let page = Page { view, term };
            // A worker that was frozen finds a page here that another has dealt with since.
            if !self.holds(&page) {
                continue;
            }
            if self.role != Role::Worker {
                self.reached = Some((page.view().position.into(), connection, term));
            }
            for gap in &page.view().gaps {
                self.gateway.notify(Notice::Gap(Gap::of(gap)));
            }
            return Ok(page);
        }
    }

    /// Takes the lease, if the role needs it, and gives its term.
    pub async fn hold(&mut self) -> Result<Option<u64>, Error> {
        if self.role == Role::Onlooker {
            return Ok(None);
        }
        let lease = self.lease.get_or_insert_with(|| {
            let request = LeaseConsumerRequest {
                stream: self.request.stream.clone(),
                consumer_name: self.request.consumer_name.clone(),
                outbox: self.request.outbox.clone(),
                read_only: self.role == Role::Follower,
                settings: (self.role == Role::Worker)
                    .then(|| self.settings.clone())
                    .into(),
                ..Default::default()
            };
            Lease::new(self.gateway.clone(), request)
        });
        self.request.holder = lease.holder();
        let term = lease.hold(self.standby_max).await?.ok_or_else(|| {
            let why = format!(
                "another worker holds the consumer {:?}",
                self.request.consumer_name
            );
            Refusal::new(Code::Leased, why)
        })?;
        Ok(Some(term))
    }

    async fn fetch(
        &self,
        client: Client,
    ) -> Result<(OwnedView<FetchFactsResponseView<'static>>, u64), Error> {
        let mut request = self.request.clone();
        if request.since_unix_ms.is_some() || request.filter.is_set() {
            client.require("filters and --since").await?;
        }
        if let Some((position, connection, _)) = &self.reached {
            request.after = position
                .parse::<bsfg_core::position::Position>()
                .ok()
                .map(|it| it.offset.0);
            // The log may have been restored between two connections.
            if *connection != client.id {
                request.after_position.clone_from(position);
            }
        }
        Ok((
            client.boundary().fetch_facts(request).await?.into_view(),
            client.id,
        ))
    }

    /// Confirms a page, or its part `through` an offset. `false` means that another worker has the
    /// consumer, or that the cursor or the log has gone back, so the facts will come again.
    pub async fn confirm(&self, page: &Page, through: Option<u64>) -> Result<bool, Error> {
        if page.is_empty() {
            return Ok(true);
        }
        let request = &ConfirmReceiptRequest {
            stream: self.request.stream.clone(),
            consumer_name: self.request.consumer_name.clone(),
            outbox: self.request.outbox.clone(),
            holder: self.request.holder,
            position: page.view().position.into(),
            offset: through,
        };
        let confirm = || {
            self.gateway.call(|client| async move {
                Ok(client.boundary().confirm_receipt(request.clone()).await?)
            })
        };
        let mut confirmed = confirm().await;
        // A gateway forgets its leases when it restarts.
        if let (Err(error), Some(lease)) = (&confirmed, &self.lease)
            && error.is(Code::Leased)
            && lease.claim().await?
        {
            confirmed = confirm().await;
        }
        match confirmed {
            Err(error) if error.is(Code::Leased) => Ok(false),
            Err(error) if error.is(Code::HistoryMismatch) => {
                self.gateway.notify(Notice::Rewound);
                Ok(false)
            }
            confirmed => confirmed.map(|_| true),
        }
    }
}
