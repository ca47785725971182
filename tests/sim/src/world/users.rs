//! What producers and applications do.

use bsfg_core::{
    Offset, Refusal,
    fact::{Digest, Draft, Fact},
    log::{Appended, stored_fact},
    position::GapReason,
    route::LogName,
    zone::{
        Batch, Host,
        consumer::{Consumer, Receipt, Settings},
        fetch::{Fetch, Fetched},
        filter::{Filter, Term},
    },
};

use super::World;
use crate::{
    Name, STREAMS,
    model::has_expired,
    plan::{encode, fact, fact_with},
};

/// The application that has a filter, for the facts that come from this zone or its device.
const CHOOSY: (Name, Name) = ("historian", "PlantA");

fn is_choice(bytes: &[u8]) -> bool {
    Fact::decode_stored(bytes).is_ok_and(|fact| fact.from_zone().starts_with(CHOOSY.1))
}

impl World {
    /// A fact with a new id, and an object of about `object_bytes`.
    pub fn new_fact(&mut self, from: Name, to: Name, object_bytes: usize) -> Vec<u8> {
        self.facts_made += 1;
        let object = "7".repeat(object_bytes.max(1));
        fact(from, to, &self.facts_made.to_string(), &object)
    }

    /// A fact with a new id, which expires by the clock of the zone that it is from.
    pub fn new_command(&mut self, from: Name, to: Name, valid_for_ms: u64) -> Vec<u8> {
        self.facts_made += 1;
        let id = self.facts_made.to_string();
        let mut draft = Draft::new(&id, "s", "p", "1");
        (draft.from_zone, draft.to_zone) = (Some(from), Some(to));
        draft.produced_at_unix_ms = Some(self.zone(from).epoch_unix_ms + self.now_ms);
        draft.valid_for_ms = Some(valid_for_ms);
        encode(&draft)
    }

    /// Puts a new artifact in a zone, and gives a fact that lists it.
    pub fn new_document(&mut self, from: Name, to: Name) -> Vec<u8> {
        self.facts_made += 1;
        let mut digest = Digest([0; 32]);
        digest.0[..8].copy_from_slice(&self.facts_made.to_le_bytes());
        self.zone(from).artifacts.insert(digest);
        fact_with(from, to, &self.facts_made.to_string(), digest)
    }

    /// Appends facts in one commit.
    pub fn append_all(&mut self, name: Name, facts: &[&[u8]]) -> Vec<Result<Appended, Refusal>> {
        let answers = self.act(name, |zone| {
            let plan = zone.plan.clone();
            let (routes, mut batch) = (plan.routes(zone.stream), Batch::default());
            let append = |at: usize| {
                let ahead = facts[at + 1..].iter().map_while(|it| Fact::decode(it).ok());
                batch.append_before(zone, &routes, &Fact::decode(facts[at])?, ahead)
            };
            let answers: Vec<_> = (0..facts.len()).map(append).collect();
            let flow = |bytes| Fact::decode(bytes).ok().map(|fact| fact.to_zone());
            let mut refusing = Vec::new();
            for (bytes, answer) in facts.iter().zip(&answers) {
                match answer {
                    Err(Refusal::StreamFull(_) | Refusal::StorageFailed) => {
                        refusing.push(flow(bytes))
                    }
                    Ok(_) => assert!(
                        !refusing.contains(&flow(bytes)),
                        "a refused fact was overtaken"
                    ),
                    Err(_) => {}
                }
            }
            zone.commit().ok().map(|()| answers)
        });
        let failed = || vec![Err(Refusal::StorageFailed); facts.len()];
        let answers = answers.flatten().unwrap_or_else(failed);
        for (bytes, answer) in facts.iter().zip(&answers) {
            if let (Ok(fact), Ok(answer)) = (Fact::decode(bytes), answer) {
                let mut model = self.model();
                let id = model.identify(&fact);
                let is_durable = model
                    .histories(name)
                    .values()
                    .any(|log| answer.offset <= log.shown && log.at(answer.offset).fact == id);
                assert!(is_durable, "{name} acknowledged what it had not committed");
            }
        }
        answers
    }

    pub fn append(&mut self, name: Name, fact: &[u8]) -> Result<Appended, Refusal> {
        self.append_all(name, &[fact]).remove(0)
    }

    /// Appends `count` new facts, which must be accepted, and returns their ids.
    pub fn send(&mut self, from: Name, to: Name, count: usize) -> Vec<String> {
        let send = |_| {
            let fact = self.new_fact(from, to, 20);
            self.append(from, &fact).expect("the fact is accepted");
            self.facts_made.to_string()
        };
        (0..count).map(send).collect()
    }

    /// The ids of all that a zone's inbox has held, in order, trimmed facts included.
    pub fn received(&self, name: Name) -> Vec<String> {
        let model = self.model();
        let inbox = &model.histories(name)[&LogName::Inbox];
        let id = |bytes| Fact::decode(bytes).expect("a fact").message_id().into();
        let shown = &inbox.entries[..inbox.shown.0 as usize];
        shown.iter().map(|entry| id(&entry.bytes)).collect()
    }

    /// The facts that a log retains.
    pub fn retained(&mut self, name: Name, log: LogName<'_>) -> Vec<Vec<u8>> {
        let mut facts = Vec::new();
        let read = self.zone(name).read(log, |reader| {
            while let Some(item) = reader.next_item()? {
                facts.extend(stored_fact(&item).map(|fact| fact.as_bytes().to_vec()));
            }
            Ok(())
        });
        read.expect("the log can be read");
        facts
    }

    pub(super) fn add_applications(&mut self, name: Name) -> bool {
        let mut has_all = true;
        self.on_each_stream(name, |world| {
            for (reader, application) in world.zone(name).plan.applications.iter().enumerate() {
                let consumer = Consumer::new(STREAMS[world.stream], LogName::Inbox, application);
                let consumer = consumer.expect("a name");
                if consumer.cursor(world.zone(name).rows()).is_none() {
                    world.model().consumer_added(name, reader);
                }
                let (start, mut terms) = (Receipt::Offset(Offset(0)), [0; 16]);
                let filter = Filter::encode(&mut [Term::FromZone(CHOOSY.1)], &mut terms);
                let settings = Settings::default().with_filter(filter.expect("a short one"));
                let added = world.act(name, |zone| match *application == CHOOSY.0 {
                    true => consumer.add(zone, start, &settings),
                    false => consumer.confirm(zone, start),
                });
                has_all &= added.is_some_and(|added| added.is_ok());
            }
        });
        has_all
    }

    /// Has application number `reader` fetch and confirm a page. Returns how many items it had.
    pub fn consume(&mut self, name: Name, reader: usize, limit: usize) -> Option<usize> {
        let (models, site, stream) = (self.models.clone(), self.site(name), self.stream);
        let (model, promised) = (&models[stream], self.sites[site].promised[stream][reader]);
        let consumed = self.act(name, |zone| {
            let application = zone.plan.applications[reader];
            let consumer = Consumer::new(STREAMS[stream], LogName::Inbox, application).ok()?;
            let cursor = consumer.cursor(zone.rows()).unwrap_or_default();
            let is_kept = cursor.0 >= promised || model.borrow().is_harmed(name);
            assert!(is_kept, "{name} forgot a confirmation");
            let (mut settings, now_unix_ms) = ([0; _], zone.unix_ms());
            let filter = consumer.settings(zone.rows(), &mut settings).filter();
            let (is_choosy, is_new) = (
                filter != Filter::default(),
                consumer.cursor(zone.rows()).is_none(),
            );
            let fetch = Fetch {
                stream: STREAMS[stream],
                log: LogName::Inbox,
                consumer: Some(application),
                after: None,
                filter: Some(filter),
                items_max: limit,
                bytes_max: usize::MAX,
            };
            let mut items = 0;
            let end = fetch.read(zone, |item| {
                let mut model = model.borrow_mut();
                match item {
                    Fetched::Fact(record, _) => {
                        let is_late =
                            now_unix_ms.is_some_and(|now| has_expired(record.payload, now));
                        assert!(!is_late, "{name} gave out an expired fact");
                        assert!(
                            !is_choosy || is_choice(record.payload),
                            "{name} forgot a filter"
                        );
                        model.read_fact(name, reader, record.position.offset, record.payload)
                    }
                    // A new name is told where the log starts.
                    Fetched::Gap(gap) if is_new && gap.reason == GapReason::Trimmed => {
                        model.consumer_added(name, reader)
                    }
                    Fetched::Gap(gap) => model.read_gap(name, reader, gap, now_unix_ms),
                }
                items += 1;
            });
            if let (Ok(end), true) = (&end, is_choosy) {
                (model.borrow_mut()).read_past(name, reader, end.offset, is_choice);
            }
            match end.and_then(|end| consumer.confirm(zone, Receipt::Position(end))) {
                Err(Refusal::StorageFailed) => None,
                confirmed => Some((items, confirmed.expect("a page can be confirmed"))),
            }
        });
        let (items, cursor) = consumed.flatten()?;
        self.sites[site].promised[stream][reader] = cursor.0;
        Some(items)
    }
}
