//! From the facts of a request to a batch for the zone, and back to a result for each.

use std::cell::RefCell;

use bsfg_core::fact::line::Defaults;

use super::order::Turn;
use super::{Caller, forbidden, limits, names, rights};
use crate::config::Config;
use crate::names::StreamName;
use crate::proto::facts::{Encoder, with_draft};
use crate::proto::{EnvelopeView, FactView, Refusal};
use crate::threads;
use crate::zone::{self, Appended, Batch, Zone};

/// Checking more than this takes milliseconds, for which other tasks should not wait.
const INLINE_BYTES_MAX: usize = 512 << 10;

thread_local! {
    static ENCODER: RefCell<Encoder> = RefCell::default();
}

pub fn too_large() -> Refusal {
    let (facts, bytes) = (limits::PAGE_FACTS_MAX, limits::PAGE_BYTES_MAX);
    let why = format!("a batch is at most {facts} facts and {bytes} bytes; send smaller ones");
    Refusal::new("too_large", why)
}

pub struct Request<'a> {
    pub caller: &'a Caller,
    /// As it was sent.
    pub stream: &'a str,
    /// Its size as protobuf.
    pub bytes: usize,
    pub turn: Option<&'a Turn>,
    pub has_deadline: bool,
}

impl Request<'_> {
    pub async fn append<'f>(
        &self,
        zone: &Zone,
        facts: impl ExactSizeIterator<Item = (&'f EnvelopeView<'f>, &'f FactView<'f>)>,
    ) -> Result<impl Iterator<Item = Result<Appended, Refusal>>, Refusal> {
        let count = facts.len();
        let stream = self.admit(count).inspect_err(|refusal| {
            zone.counters.turned_away();
            zone.counters.refused(&refusal.code);
        })?;
        let layout = zone.layout();
        let check = || self.check(&layout.config, &stream, facts);
        let (batch, refused) = match self.bytes {
            ..=INLINE_BYTES_MAX => check(),
            _ => threads::compute(check),
        };
        for (_, refusal) in &refused {
            zone.counters.refused(&refusal.code);
        }
        // A caller with no rights here does not even learn whether the stream exists.
        let outcomes = if batch.is_empty() && count > 0 {
            zone.counters.turned_away();
            Vec::new()
        } else {
            // A thread that waits for the disk cannot see a deadline pass.
            let may_block = !self.has_deadline && threads::may_block();
            let stored = zone.append(&stream, batch, may_block);
            self.turn.inspect(|turn| turn.pass());
            stored.await?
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

    /// The facts that are valid and allowed, and the index and refusal of each other one.
    fn check<'f>(
        &self,
        config: &Config,
        stream: &StreamName,
        facts: impl ExactSizeIterator<Item = (&'f EnvelopeView<'f>, &'f FactView<'f>)>,
    ) -> (Batch, Vec<(usize, Refusal)>) {
        let mut defaults = Defaults::new(&config.zone);
        defaults.now_unix_ms = Some(zone::unix_ms());
        defaults.appended_by = Some(self.caller.name());
        let added_bytes = config.zone.len() + self.caller.name().len();
        let mut batch = Batch::with_capacity(facts.len(), self.bytes + facts.len() * added_bytes);
        let mut refused = Vec::new();
        ENCODER.with_borrow_mut(|encoder| {
            for (index, (envelope, fact)) in facts.enumerate() {
                let allowed = rights::append(config, self.caller, stream, envelope.to_zone)
                    .map_err(forbidden);
                let pushed = allowed.and_then(|()| {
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
