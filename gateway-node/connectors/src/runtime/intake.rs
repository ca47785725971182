//! Running an input.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use bsfg_base::Code;
use bsfg_base::text::printable_json;
use bsfg_client::proto::facts::{Encoder, with_draft};
use bsfg_client::proto::status::Ping;
use bsfg_client::proto::{AppendFactsRequestView, PingRequest, Refusal, Rejected};
use bsfg_client::{Appended, Batch};
use bsfg_core::fact::line;
use buffa::MessageView;
use futures::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::{Link, SHOWN_MAX, Trouble, Work, persist, say};

/// How long a check waits for a message, once it has connected.
const CHECK_WAIT: Duration = Duration::from_secs(5);

pub type Results = Vec<Result<Appended, Refusal>>;

/// Where an input's messages come from.
pub trait Source {
    /// As the quarantine keeps it.
    type Message: Serialize + DeserializeOwned;

    /// Adds a message's fact to `batch`.
    fn push(&self, message: &Self::Message, batch: &mut Batch) -> Result<(), Refusal>;

    /// Appends the fact of each, and gives a result for each.
    async fn append(
        &self,
        link: &Link<'_>,
        messages: &[Self::Message],
    ) -> Result<Results, Trouble> {
        link.append_each(messages, |message, batch| self.push(message, batch))
            .await
    }

    /// Connects, calls [`Link::running`], and stores what comes. It acknowledges a message, or moves
    /// a mark past it, only once [`Link::store`] has returned for it.
    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble>;
}

pub fn input(source: impl Source + 'static) -> Box<dyn Work> {
    Box::new(Input(source))
}

struct Input<S>(S);

impl<S: Source> Work for Input<S> {
    fn run<'a>(&'a self, link: &'a Link<'a>) -> LocalBoxFuture<'a, Trouble> {
        Box::pin(async move {
            tokio::select! {
                fault = persist(link, async || self.0.run(link).await) => fault,
                never = self.serve_retries(link) => match never {},
            }
        })
    }

    fn check<'a>(&'a self, link: &'a Link<'a>) -> LocalBoxFuture<'a, Result<(), Trouble>> {
        Box::pin(async move {
            let quiet = async {
                while !link.health().has_connected {
                    sleep(CHECK_WAIT / 100).await;
                }
                sleep(CHECK_WAIT).await;
            };
            let mut shown = link.shown.subscribe();
            tokio::select! {
                Err(trouble) = self.0.run(link) => return Err(trouble),
                _ = shown.changed() => {}
                () = quiet => say("connected, and nothing has come in 5 s"),
            }
            let unread = link.health().unread.clone();
            match *shown.borrow() {
                Some(count @ 1..) => Err(Trouble::Fault(format!(
                    "{count} of the first messages cannot be facts"
                ))),
                _ if !unread.is_empty() => Err(Trouble::Fault(format!("it {unread}"))),
                _ => Ok(()),
            }
        })
    }
}

impl<S: Source> Input<S> {
    async fn serve_retries(&self, link: &Link<'_>) -> Infallible {
        loop {
            let kept = link.retries().await;
            let (mut ids, mut messages) = (Vec::new(), Vec::new());
            for Rejected { id, content, .. } in kept {
                match serde_json::from_str(&content) {
                    Ok(message) => {
                        ids.push(id);
                        messages.push(message);
                    }
                    Err(_) => {
                        link.note_retry(id, Err("it was cut short, or is another kind's".into()))
                    }
                }
            }
            let results = self.0.append(link, &messages).await;
            for (index, id) in ids.into_iter().enumerate() {
                let outcome = match &results {
                    Ok(results) => (results[index].as_ref().map(drop)).map_err(Refusal::to_string),
                    Err(trouble) => Err(trouble.to_string()),
                };
                link.note_retry(id, outcome);
            }
        }
    }
}

impl Link<'_> {
    /// Returns once each message is durable, as a fact or in quarantine.
    pub async fn store<S: Source>(
        &self,
        source: &S,
        messages: &[S::Message],
    ) -> Result<Results, Trouble> {
        let results = source.append(self, messages).await?;
        self.set_aside(messages.iter().zip(&results)).await?;
        Ok(results)
    }

    /// Quarantines the messages that were refused.
    pub async fn set_aside<'m, M: Serialize + 'm>(
        &self,
        outcomes: impl Iterator<Item = (&'m M, &'m Result<Appended, Refusal>)>,
    ) -> Result<(), Trouble> {
        let rejected = outcomes.filter_map(|(message, result)| {
            Some(Rejected {
                reason: result.as_ref().err()?.to_string(),
                content: serde_json::to_string(message).expect("plain data"),
                ..Default::default()
            })
        });
        self.quarantine(rejected.collect()).await
    }

    /// Appends the fact that `push` makes of each item, and gives a result for each.
    pub async fn append_each<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        push: impl Fn(T, &mut Batch) -> Result<(), Refusal>,
    ) -> Result<Results, Trouble> {
        let (mut items, mut all) = (items.into_iter().peekable(), Vec::new());
        while items.peek().is_some() {
            let (mut batch, mut pushed) = (Batch::default(), Vec::new());
            while !batch.is_full()
                && let Some(item) = items.next()
            {
                pushed.push(push(item, &mut batch));
            }
            if self.is_check() {
                self.show(&batch, pushed.into_iter().filter_map(Result::err).collect())
                    .await;
            } else {
                let mut results = self.append(batch).await?.into_iter();
                all.extend(
                    pushed
                        .into_iter()
                        .map(|it| it.and_then(|()| results.next().expect("one for each"))),
                );
            }
        }
        Ok(all)
    }

    /// A refusal is a result only if it is that fact's own fault.
    pub async fn append(&self, batch: Batch) -> Result<Results, Trouble> {
        if self.is_check() && !batch.is_empty() {
            self.show(&batch, Vec::new()).await;
        }
        let results = self.gateway.store(batch).await?;
        self.health().facts += results.iter().flatten().filter(|it| !it.duplicate).count() as u64;
        let is_general = |refusal: &&Refusal| {
            use Code::{ConflictingDuplicate, InvalidFact, MissingArtifact, TooLarge};
            let is_own = matches!(
                refusal.known_code(),
                Some(InvalidFact | TooLarge | ConflictingDuplicate | MissingArtifact)
            );
            !is_own
        };
        match results
            .iter()
            .filter_map(|it| it.as_ref().err())
            .find(is_general)
        {
            Some(refusal) => Err(Trouble::Fault(refusal.to_string())),
            None => Ok(results),
        }
    }

    /// Says so if facts would not arrive. It needs a gateway, and the right to operate it.
    async fn try_route(&self, to_zone: &str) -> Option<()> {
        let request = PingRequest {
            to_zone: to_zone.into(),
            stream: self.identity.stream.clone(),
        };
        let reply = self
            .gateway
            .connect()
            .await
            .ok()?
            .operator()
            .ping(request)
            .await
            .ok()?;
        let ping: Ping = serde_json::from_str(reply.view().ping_json).ok()?;
        let last = ping.hops.last().filter(|_| ping.arrives == Some(false))?;
        say(&format!(
            "note: they would not reach {to_zone:?} now: {}",
            last.message
        ));
        Some(())
    }

    /// Ends a check. It never returns, so that its caller acknowledges nothing.
    async fn show(&self, batch: &Batch, mut refusals: Vec<Refusal>) -> Infallible {
        let request = AppendFactsRequestView::decode_view(batch.encoded()).expect("we encoded it");
        let mut encoder = Encoder::default();
        for new in request.facts.iter().take(SHOWN_MAX) {
            let shown = with_draft(&new.envelope, &new.fact, |mut draft| {
                let mut text = String::new();
                draft.from_zone = Some("(this zone)");
                line::write(&mut text, &encoder.encode(&draft)?, None, None)
                    .expect("a string has room");
                println!("{}", printable_json(&text));
                Ok(())
            });
            refusals.extend(shown.err().map(Into::into));
        }
        refusals
            .iter()
            .take(SHOWN_MAX)
            .for_each(|it| say(&it.to_string()));
        if let Some(first) = request.facts.first() {
            self.try_route(first.envelope.to_zone).await;
        }
        self.shown.send_replace(Some(refusals.len()));
        pending().await
    }
}
