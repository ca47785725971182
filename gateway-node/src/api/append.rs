//! From the facts of a request to a batch for the zone, and back to a result for each.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Instant;

use bsfg_base::names::StreamName;
use bsfg_base::{Code, threads};
use bsfg_core::fact::line::Defaults;
use bsfg_proto::facts::{Encoder, with_draft};
use bsfg_proto::{EnvelopeView, FactView, Refusal};
use bsfg_zone::{Appended, EncodedFacts, Layout, Zone};

use super::order::BatchTicket;
use super::{Caller, forbidden, limits, names, rights};
use crate::monitor::Counters;

/// Checking more than this takes milliseconds, for which other tasks should not wait.
const INLINE_BYTES_MAX: usize = 512 << 10;

thread_local! {
    static ENCODER: RefCell<Encoder> = RefCell::default();
}

pub fn too_large() -> Refusal {
    let (facts, bytes) = (limits::PAGE_FACTS_MAX, limits::PAGE_BYTES_MAX);
    let why = format!("a batch is at most {facts} facts and {bytes} bytes; send smaller ones");
    Refusal::new(Code::TooLarge, why)
}

pub struct Request<'a> {
    pub counters: &'a Counters,
    pub caller: &'a Caller,
    /// As it was sent.
    pub stream: &'a str,
    /// Its size as protobuf.
    pub bytes: usize,
    pub turn: Option<&'a BatchTicket>,
    pub halts_on_refusal: bool,
    pub has_deadline: bool,
}

impl Request<'_> {
    pub async fn append<'f>(
        &self,
        zone: &Zone,
        facts: impl ExactSizeIterator<Item = (&'f EnvelopeView<'f>, &'f FactView<'f>)> + Clone,
    ) -> Result<impl Iterator<Item = Result<Appended, Refusal>>, Refusal> {
        let count = facts.len();
        let stream = self.admit(count).inspect_err(|refusal| {
            self.counters.turned_away();
            self.counters.refused(&refusal.code);
        })?;
        let layout = zone.layout();
        let foreign = self.foreign_artifacts(zone, facts.clone()).await;
        let check = || self.check(&layout, &stream, &foreign, facts);
        let (mut batch, refused) = match self.bytes {
            ..=INLINE_BYTES_MAX => check(),
            _ => threads::compute(check),
        };
        batch.halt = self
            .turn
            .filter(|_| self.halts_on_refusal)
            .map(BatchTicket::halt);
        for (_, refusal) in &refused {
            self.counters.refused(&refusal.code);
        }
        // A caller with no rights here does not even learn whether the stream exists.
        let outcomes = if batch.is_empty() && count > 0 {
            self.counters.turned_away();
            Vec::new()
        } else {
            // A thread that waits for the disk cannot see a deadline pass.
            let may_block = !self.has_deadline && threads::may_block();
            let began = Instant::now();
            let stored = zone.append(&stream, batch, may_block);
            self.turn.inspect(|turn| turn.pass());
            let outcomes = stored.await;
            self.counters.appended(began.elapsed(), &outcomes);
            outcomes?
        };
        let (mut outcomes, mut refused) = (outcomes.into_iter(), refused.into_iter().peekable());
        Ok(
            (0..count).map(move |index| match refused.next_if(|(at, _)| *at == index) {
                Some((_, refusal)) => Err(refusal),
                None => outcomes
                    .next()
                    .expect("an outcome for each fact")
                    .map_err(Into::into),
            }),
        )
    }

    /// The stream, unless the call is refused as a whole.
    fn admit(&self, count: usize) -> Result<StreamName, Refusal> {
        if count > limits::PAGE_FACTS_MAX || self.bytes > limits::PAGE_BYTES_MAX {
            return Err(too_large());
        }
        Ok(names::stream(self.stream)?)
    }

    /// The digests that a client lists and cannot reach. Listing one would be a way to read it.
    async fn foreign_artifacts<'f>(
        &self,
        zone: &Zone,
        facts: impl Iterator<Item = (&'f EnvelopeView<'f>, &'f FactView<'f>)>,
    ) -> HashSet<&'f str> {
        let (mut listed, mut foreign) = (HashSet::<&str>::new(), HashSet::new());
        if self.caller.client().is_some() {
            facts.for_each(|(envelope, _)| listed.extend(envelope.artifacts.iter()));
        }
        for text in listed {
            if let Ok(digest) = text.parse()
                && (zone.pin_artifact(digest).is_none()
                    || !rights::reaches(zone, self.caller, digest).await)
            {
                foreign.insert(text);
            }
        }
        foreign
    }

    /// The facts that are valid and allowed, and the index and refusal of each other one.
    fn check<'f>(
        &self,
        layout: &Layout,
        stream: &StreamName,
        foreign: &HashSet<&str>,
        facts: impl ExactSizeIterator<Item = (&'f EnvelopeView<'f>, &'f FactView<'f>)>,
    ) -> (EncodedFacts, Vec<(usize, Refusal)>) {
        let config = &layout.config;
        let mut defaults = Defaults::new(&config.zone);
        defaults.now_unix_ms = Some(bsfg_base::unix_ms());
        let by = self.caller.name();
        defaults.appended_by = Some(&by);
        let added_bytes = config.zone.len() + by.len();
        let bytes = self.bytes + facts.len() * added_bytes;
        let mut batch = EncodedFacts::with_capacity(layout, facts.len(), bytes);
        let mut refused = Vec::new();
        ENCODER.with_borrow_mut(|encoder| {
            for (index, (envelope, fact)) in facts.enumerate() {
                let allowed = rights::append(config, self.caller, stream, envelope.to_zone)
                    .map_err(forbidden);
                let pushed = allowed.and_then(|()| {
                    if let Some(digest) = envelope.artifacts.iter().find(|it| foreign.contains(*it))
                    {
                        let why =
                            format!("this client has not put {digest}; put it before its fact");
                        return Err(Refusal::new(Code::MissingArtifact, why));
                    }
                    Ok(with_draft(envelope, fact, |draft| {
                        encoder
                            .encode(&defaults.apply(draft))
                            .map(|fact| batch.push(&fact))
                    })?)
                });
                refused.extend(pushed.err().map(|refusal| (index, refusal)));
            }
        });
        (batch, refused)
    }
}
