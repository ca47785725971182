//! What producers, applications and operators do.

use std::rc::Rc;

use bsfg_core::{
    Offset, Refusal,
    fact::Fact,
    journal::Item,
    log::{Appended, stored_fact},
    position::Position,
    route::LogName,
    zone::{
        self, Host,
        consumer::{Consumer, Receipt},
        quarantine::{Held, Outcome, Quarantine},
        state::Kind,
    },
};

use super::World;
use crate::{
    Name, STREAM,
    plan::{Plan, fact},
};

/// A fact that a quarantine keeps.
#[derive(Clone, Debug)]
pub struct Kept {
    pub peer: Name,
    pub position: Position,
    pub held: Held,
    pub fact: Vec<u8>,
}

impl World {
    /// A fact with a new id, and an object of about `object_bytes`.
    pub fn new_fact(&mut self, from: Name, to: Name, object_bytes: usize) -> Vec<u8> {
        self.facts_made += 1;
        let object = "7".repeat(object_bytes.max(1));
        fact(from, to, &self.facts_made.to_string(), &object)
    }

    /// Appends facts in one commit.
    pub fn append_all(&mut self, name: Name, facts: &[&[u8]]) -> Vec<Result<Appended, Refusal>> {
        let answers = self.act(name, |zone| {
            let plan = zone.plan.clone();
            let append = |bytes| zone::append(zone, &plan.routes(), &Fact::decode(bytes)?);
            let answers: Vec<_> = facts.iter().copied().map(append).collect();
            zone.commit().ok().map(|()| answers)
        });
        let failed = || vec![Err(Refusal::StorageFailed); facts.len()];
        let answers = answers.flatten().unwrap_or_else(failed);
        for (bytes, answer) in facts.iter().zip(&answers) {
            if let (Ok(fact), Ok(answer)) = (Fact::decode(bytes), answer) {
                let mut model = self.model.borrow_mut();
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
        let model = self.model.borrow();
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

    pub(super) fn add_applications(&mut self, name: Name) {
        for application in self.zone(name).plan.applications {
            let consumer = Consumer::new(STREAM, LogName::Inbox, application).expect("a name");
            self.act(name, |zone| {
                consumer.confirm(zone, Receipt::Offset(Offset(0)))
            });
        }
    }

    /// Has application number `reader` fetch and confirm a page. Returns how many items it had.
    pub fn consume(&mut self, name: Name, reader: usize, limit: usize) -> Option<usize> {
        let (model, site) = (self.model.clone(), self.site(name));
        let promised = self.sites[site].promised[reader];
        let consumed = self.act(name, |zone| {
            let application = zone.plan.applications[reader];
            let consumer = Consumer::new(STREAM, LogName::Inbox, application).ok()?;
            let cursor = consumer.cursor(zone).unwrap_or_default();
            let is_kept = cursor.0 >= promised || model.borrow().is_harmed(name);
            assert!(is_kept, "{name} forgot a confirmation");
            let (mut items, mut end) = (0, None);
            let read = zone.read(LogName::Inbox, |page| {
                page.seek(cursor);
                while items < limit
                    && let Some(item) = page.next_item()?
                {
                    let (mut model, offset) = (model.borrow_mut(), item.end().offset);
                    match item {
                        Item::Record(fact) => model.read_fact(name, reader, offset, fact.payload),
                        Item::Gap(gap, _) => model.read_gap(name, reader, gap),
                    }
                    (items, end) = (items + 1, Some(item.end()));
                }
                Ok(())
            });
            read.ok()?;
            match end.map(|end| consumer.confirm(zone, Receipt::Position(end))) {
                Some(Err(Refusal::StorageFailed)) => None,
                Some(confirmed) => Some((items, confirmed.expect("a page can be confirmed"))),
                None => Some((items, cursor)),
            }
        });
        let (items, cursor) = consumed.flatten()?;
        self.sites[site].promised[reader] = cursor.0;
        Some(items)
    }

    pub fn tidy(&mut self, name: Name) {
        self.act(name, |zone| zone.tidy());
    }

    /// Changes a zone's configuration while it runs. Its peers stay the same.
    pub fn reconfigure(&mut self, name: Name, change: impl FnOnce(&mut Plan)) {
        trace!("{name} is reconfigured");
        let zone = self.zone(name);
        change(Rc::make_mut(&mut zone.plan));
        zone.must_reroute = true;
        self.model.borrow_mut().routes_changed();
        self.tidy(name);
    }

    /// Sends a peer's cursor back.
    pub fn rewind(&mut self, name: Name, peer: Name, to: Offset) {
        trace!("{name} rewinds {peer} to {to}");
        self.act(name, |zone| Consumer::peer(STREAM, peer).rewind(zone, to));
    }

    pub fn quarantined(&mut self, name: Name) -> Vec<Kept> {
        let (zone, mut kept) = (&*self.zone(name), Vec::new());
        for peer in zone.plan.peers.iter().map(|peer| peer.zone) {
            quarantine(peer).each(zone.rows(), Kind::Quarantine, |position, held, fact| {
                kept.extend((held.outcome == Outcome::Kept).then(|| Kept {
                    peer,
                    position,
                    held,
                    fact: fact.into(),
                }));
            });
        }
        kept
    }

    pub fn retry(&mut self, name: Name, kept: &Kept) -> Result<Appended, Refusal> {
        let retried = self.act(name, |zone| {
            let (plan, row) = (zone.plan.clone(), (kept.position, kept.held));
            quarantine(kept.peer).retry(zone, &plan.routes(), row, &kept.fact)
        });
        self.retell(name);
        retried.unwrap_or(Err(Refusal::StorageFailed))
    }

    pub fn discard(&mut self, name: Name, kept: &Kept) {
        self.write_off(kept);
        self.act(name, |zone| {
            quarantine(kept.peer).discard(zone, (kept.position, kept.held))?;
            zone.commit()
        });
        self.retell(name);
    }

    pub(super) fn write_off(&mut self, kept: &Kept) {
        let mut model = self.model.borrow_mut();
        let id = Fact::decode(&kept.fact).map(|fact| model.identify(&fact));
        model.discarded.extend(id);
    }

    fn retell(&mut self, name: Name) {
        let site = self.site(name);
        let links = self.links.iter_mut().filter(|link| link.receiver == site);
        links.for_each(|link| link.puller.retell());
    }
}

fn quarantine(peer: Name) -> Quarantine<'static> {
    Quarantine {
        stream: STREAM,
        peer,
    }
}
