//! Running an output.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use bsfg_base::text::printable_json;
use bsfg_client::proto::facts::{Encoder, put_stored};
use bsfg_client::proto::{FetchFactsRequest, FetchFactsResponseView, Filter, Rejected};
use bsfg_client::{Consumer, LineWriter, Page};
use bsfg_core::fact::line::parse_draft;
use buffa::MessageView;
use futures::future::LocalBoxFuture;
use serde::Deserialize;

pub use bsfg_client::proto::StoredFactView as Stored;

use super::{Link, SHOWN_MAX, Trouble, Work, persist, say};

const PAGE_FACTS: u32 = 5000;

/// For the first facts of an offer, in order: that the target has it durably, or why it never will.
pub type Verdicts = Vec<Result<(), String>>;

/// Where an output's facts go.
pub trait Sink {
    /// The most facts to offer at once, and so the most that a crash repeats.
    fn offer_max(&self) -> usize;

    /// A label that facts must have to be for this sink, as `NAME=VALUE`.
    fn label(&self) -> Option<&str> {
        None
    }

    async fn connect<'a>(&'a self, link: &'a Link<'a>) -> Result<impl Target + 'a, Trouble>;
}

/// One connection of a sink.
pub trait Target {
    /// Gives a verdict on at least one fact, or fails. Verdicts count even if it then fails.
    async fn deliver(
        &mut self,
        facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble>;

    /// Watches the connection while there is nothing to deliver. It is dropped when there is.
    async fn idle(&mut self) -> Trouble {
        pending().await
    }
}

/// Which facts an output gets.
pub struct Reading {
    /// If it is absent, the consumer keeps its own.
    pub filter: Option<Filter>,
    pub starts_now: bool,
    /// More refusals in a row than this are taken for the target's fault, and not the facts'.
    pub refusals_max: usize,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            filter: None,
            starts_now: false,
            refusals_max: 10,
        }
    }
}

pub fn output(sink: impl Sink + 'static, mut reading: Reading) -> Box<dyn Work> {
    if let Some(label) = sink.label() {
        reading
            .filter
            .get_or_insert_default()
            .label
            .push(label.into());
    }
    Box::new(Output { sink, reading })
}

/// Adds a fact's JSON line to `out`, without an ending.
pub fn line(writer: &mut LineWriter, out: &mut String, fact: &Stored<'_>) -> Result<(), Trouble> {
    let unknown =
        |error| Trouble::Fault(format!("offset {} cannot be written: {error}", fact.offset));
    writer.write(out, fact).map_err(unknown)
}

struct Output<S> {
    sink: S,
    reading: Reading,
}

/// What outlasts a connection.
struct Outlet<'a, S> {
    output: &'a Output<S>,
    link: &'a Link<'a>,
    consumer: Consumer,
    /// It is halved to find the one fact that an offer was refused for.
    offer: usize,
    refusals_in_a_row: usize,
}

impl<S: Sink> Work for Output<S> {
    fn run<'a>(&'a self, link: &'a Link<'a>) -> LocalBoxFuture<'a, Trouble> {
        Box::pin(async move {
            let mut outlet = Outlet {
                output: self,
                link,
                consumer: self.consumer(link),
                offer: self.sink.offer_max(),
                refusals_in_a_row: 0,
            };
            persist(link, async || outlet.session().await).await
        })
    }

    fn check<'a>(&'a self, link: &'a Link<'a>) -> LocalBoxFuture<'a, Result<(), Trouble>> {
        Box::pin(async move {
            self.sink.connect(link).await?;
            say("connected; these are the oldest facts that its filter matches");
            let request = FetchFactsRequest {
                filter: self.reading.filter.clone().into(),
                limit: SHOWN_MAX as u32,
                ..Default::default()
            };
            match link
                .gateway
                .reader(request, false, false)
                .next_page(false)
                .await
            {
                Err(error) => say(&format!("they cannot be shown: {error}")),
                Ok(page) => {
                    for fact in &page.view().facts {
                        let mut text = String::new();
                        line(&mut LineWriter::default(), &mut text, fact)?;
                        println!("{}", printable_json(&text));
                    }
                }
            }
            Ok(())
        })
    }
}

impl<S> Output<S> {
    fn consumer(&self, link: &Link<'_>) -> Consumer {
        let mut consumer = link.gateway.consumer(&link.identity.name);
        consumer.set_limit(PAGE_FACTS);
        if let Some(own) = &self.reading.filter {
            consumer = consumer.filter(|filter| filter.clone_from(own));
        }
        match self.reading.starts_now {
            true => consumer.start_now(),
            false => consumer,
        }
    }
}

impl<S: Sink> Outlet<'_, S> {
    async fn session(&mut self) -> Result<Infallible, Trouble> {
        // First, so that the log keeps facts even if the target is never reached.
        self.consumer.hold().await?;
        let link = self.link;
        link.busy();
        let mut target = self.output.sink.connect(link).await?;
        // To have connected is not to be well, while there are facts that the target may not take.
        let mut waits = false;
        loop {
            let page = tokio::select! {
                page = self.consumer.next_page(waits) => page,
                trouble = target.idle() => return Err(trouble),
                kept = link.retries() => {
                    retry(link, &mut target, kept).await?;
                    continue;
                }
            };
            // It may have been removed, and is then added again.
            let page = page.inspect_err(|_| self.consumer = self.output.consumer(link))?;
            self.deliver(&page, &mut target).await?;
            link.running();
            waits = true;
        }
    }

    /// Confirms as it goes. It leaves early if the rest of the page must be fetched again.
    async fn deliver(&mut self, page: &Page, target: &mut impl Target) -> Result<(), Trouble> {
        let (facts, mut done) = (&page.view().facts[..], 0);
        if facts.is_empty() {
            self.consumer.confirm(page, None).await?;
        }
        while self.consumer.holds(page) {
            let is_due = |&index: &usize| !page.expires_within(index, Duration::ZERO);
            let count = (done..facts.len())
                .take(self.offer)
                .take_while(is_due)
                .count();
            if count == 0 {
                break;
            }
            let (offer, mut verdicts) = (&facts[done..done + count], Verdicts::new());
            self.link.busy();
            let mut outcome = target.deliver(offer, &mut verdicts).await;
            self.link.health().busy_since = None;
            match std::mem::replace(&mut outcome, Ok(())) {
                Err(Trouble::Refused(why)) if count == 1 => verdicts = vec![Err(why)],
                Err(Trouble::Refused(_)) => self.offer = count / 2,
                Err(trouble) => outcome = Err(trouble),
                Ok(()) => self.offer = self.output.sink.offer_max().min(2 * self.offer),
            }
            let (settled, fault) = self.settle(offer, verdicts).await?;
            done += settled;
            let through = facts.get(done).map(|next| next.offset - 1);
            let is_confirmed = settled == 0 || self.consumer.confirm(page, through).await?;
            fault.map_or(outcome, Err)?;
            if !is_confirmed {
                break;
            }
        }
        Ok(())
    }

    /// Quarantines what was refused. Gives how many facts are done with, and why no more are.
    async fn settle(
        &mut self,
        offer: &[Stored<'_>],
        verdicts: Verdicts,
    ) -> Result<(usize, Option<Trouble>), Trouble> {
        let (mut rejected, mut taken, mut fault) = (Vec::new(), 0, None);
        for (fact, verdict) in offer.iter().zip(verdicts) {
            match verdict {
                Ok(()) => (taken, self.refusals_in_a_row) = (taken + 1, 0),
                Err(why) if self.refusals_in_a_row >= self.output.reading.refusals_max => {
                    fault = Some(Trouble::Fault(format!(
                        "the target refuses one fact after another, now {:?}: {why}; if it is right to, \
                         raise refusals_max, or stop the connector and pass them with `bsfg confirm`",
                        fact.envelope.message_id
                    )));
                    break;
                }
                Err(reason) => {
                    let mut content = String::new();
                    line(&mut LineWriter::default(), &mut content, fact)?;
                    self.refusals_in_a_row += 1;
                    rejected.push(Rejected {
                        reason,
                        message_id: fact.envelope.message_id.into(),
                        content,
                        ..Default::default()
                    });
                }
            }
        }
        let settled = taken + rejected.len();
        if taken > 0 {
            self.link.health().facts += taken as u64;
            self.link.running();
        }
        self.link.quarantine(rejected).await?;
        Ok((settled, fault))
    }
}

/// Offers quarantined facts again, one at a time.
async fn retry(
    link: &Link<'_>,
    target: &mut impl Target,
    all: Vec<Rejected>,
) -> Result<(), Trouble> {
    let mut failure = None::<Trouble>;
    for kept in all {
        let outcome = match (&failure, encode(&kept.content)) {
            (Some(trouble), _) => Err(trouble.to_string()),
            (_, Err(error)) => Err(error.to_string()),
            (None, Ok(bytes)) => {
                let page = FetchFactsResponseView::decode_view(&bytes).expect("we encoded it");
                let mut verdicts = Verdicts::new();
                let delivered = target.deliver(&page.facts, &mut verdicts).await;
                failure = delivered
                    .clone()
                    .err()
                    .filter(|it| !matches!(it, Trouble::Refused(_)));
                verdicts
                    .pop()
                    .unwrap_or(delivered.map_err(|it| it.to_string()))
            }
        };
        link.health().facts += u64::from(outcome.is_ok());
        link.note_retry(kept.id, outcome);
    }
    link.health().busy_since = None;
    failure.map_or(Ok(()), Err)
}

/// Makes a page of one fact from that fact's line.
fn encode(line: &str) -> Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Place {
        offset: u64,
        committed_at_unix_ms: u64,
        appended_by: Option<String>,
        #[serde(default)]
        redelivered: bool,
        #[serde(default)]
        proven: bool,
        #[serde(default)]
        late: bool,
    }
    let (place, mut scratch) = (serde_json::from_str::<Place>(line)?, vec![0; line.len()]);
    let parsed = parse_draft(line.as_bytes(), &mut scratch)?;
    let (mut draft, mut encoder, mut page) = (parsed.draft(), Encoder::default(), Vec::new());
    draft.appended_by = place.appended_by.as_deref();
    let fact = encoder.encode(&draft)?;
    anyhow::ensure!(!fact.has_expired(bsfg_base::unix_ms()), "it has expired");
    put_stored(
        &mut page,
        &fact,
        (place.offset, place.committed_at_unix_ms),
        [place.redelivered, place.proven, place.late],
    );
    Ok(page)
}
