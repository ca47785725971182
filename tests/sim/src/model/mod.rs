//! The rules, as an onlooker who forgets nothing would check them. A broken rule is a panic.
//!
//! Only what the manual owns up to is excused:
//!
//! | Outcome | Excuse |
//! |---|---|
//! | a fact is lost unreported | no zone's history has it any more; or it lay in a damaged quarantine |
//! | a gap | `drop_oldest`; a siding that was discarded; a rewind into a half-erased segment; or an end of that link was restored, wiped or damaged |
//! | a fact is withheld | it has expired by its zone's clock, or the reader's filter does not match it |
//! | a fact is marked as redelivered | a zone was restored, wiped or damaged, or a cursor was rewound |
//! | a history mismatch | the source was restored or wiped, or its table lost what it had set aside |
//! | a fact is repeated | the first copy is gone, and a restore, damage, a rewind, a change of routes, a quarantine or its producer sent it again |
//! | a fact is overtaken | the same causes; or `drop_oldest` gave it up, and a power cut brought it back |
//! | a damaged fact is not healed, or another comes with it | its source no longer has it; or routes, a rewind, a restore or further damage disturbed either end |
//! | healing repeats a fact | it has been through a siding |

mod audit;
mod evidence;
mod history;
mod reading;

pub use history::{FactId, History};
pub use reading::has_expired;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use bsfg_core::{
    Offset, Refusal,
    fact::Fact,
    journal::View,
    log::{Appended, Arrival, WhenFull},
    position::GapReason,
    route::LogName,
    zone::{
        Alert, Event, Role,
        quarantine::Reason,
        siding::{is_siding, peer_of},
        state::Pulled,
    },
};

use crate::{
    Name,
    plan::{Plan, far_end},
};
use history::{Entry, Wound};

pub type Histories = BTreeMap<LogName<'static>, History>;

#[derive(Default)]
pub struct Model {
    zones: BTreeMap<Name, Record>,
    keys: BTreeMap<Vec<u8>, (usize, Vec<Vec<u8>>)>,
    serial: u64,
    stored: BTreeSet<FactId>,
    /// Facts that something has given cause to be sent again, or late.
    disturbed: BTreeSet<FactId>,
    /// Facts that have been through a siding.
    set_aside: BTreeSet<FactId>,
    /// Facts that an operator dropped from a quarantine, or that damage may have taken from one.
    pub discarded: BTreeSet<FactId>,
    signed: evidence::Signed,
    /// A zone that is moving facts reports their gaps itself.
    pub is_rerouting: bool,
    /// Messages are being forged, so what a zone is told need not agree with any history.
    pub has_impostor: bool,
}

/// What is known of one zone.
#[derive(Default)]
struct Record {
    logs: Histories,
    drops_oldest: BTreeSet<LogName<'static>>,
    is_rolled_back: bool,
    is_damaged: bool,
    /// Something besides one damaged log has happened to it, so healing may be less than exact.
    is_muddled: bool,
    /// Its cursors are lost, and its operator has yet to acknowledge that.
    is_frozen: bool,
}

impl Record {
    fn is_harmed(&self) -> bool {
        self.is_rolled_back || self.is_damaged
    }

    fn facts(&self) -> impl Iterator<Item = FactId> {
        let entries = self.logs.values().flat_map(|log| &log.entries);
        entries.map(|entry| entry.fact)
    }
}

impl Model {
    pub fn enrol(&mut self, plan: &Plan, log: LogName<'static>) {
        let zone = self.zones.entry(plan.name).or_default();
        zone.logs.entry(log).or_default();
        if plan.policy(log).when_full == WhenFull::DropOldest {
            zone.drops_oldest.insert(log);
        }
    }

    /// An operator is discarding what waits in a siding.
    pub fn allow_gaps(&mut self, zone: Name, log: LogName<'static>) {
        self.zone(zone).drops_oldest.insert(log);
    }

    /// The zone and the outbox that `zone` pulls as this link.
    fn source_of(&self, zone: Name, link: u32) -> (Name, &History) {
        let names = self.zones[zone].logs.keys().filter_map(|log| log.peer());
        let name = names.into_iter().find(|name| Pulled::link(name) == link);
        let (source, outbox) = far_end(zone, name.expect("a known source"));
        (source, &self.zones[source].logs[&LogName::Outbox(outbox)])
    }

    pub fn histories(&self, zone: Name) -> &Histories {
        &self.zones[zone].logs
    }

    pub fn history(&mut self, zone: Name, log: LogName<'static>) -> &mut History {
        self.zone(zone).logs.entry(log).or_default()
    }

    fn zone(&mut self, zone: Name) -> &mut Record {
        self.zones.entry(zone).or_default()
    }

    pub fn identify(&mut self, fact: &Fact<'_>) -> FactId {
        let next = self.keys.len();
        let known = self.keys.entry(fact.key().into());
        let (key, contents) = known.or_insert((next, Vec::new()));
        let is_same =
            |bytes: &Vec<u8>| Fact::decode_stored(bytes).is_ok_and(|f| f.same_content(fact));
        let known = contents.iter().position(is_same);
        let content = known.unwrap_or_else(|| {
            contents.push(fact.as_bytes().into());
            contents.len() - 1
        });
        FactId { key: *key, content }
    }

    /// Takes a log's answer to an append. One that broke the log may have been stored all the same.
    pub fn appended(
        &mut self,
        (zone, log): (Name, LogName<'static>),
        (fact, arrival): (&Fact<'_>, Arrival),
        answer: &Result<Appended, Refusal>,
        broke_log: bool,
    ) {
        let id = self.identify(fact);
        self.history(zone, log).check_answer(id, arrival, answer);
        if !broke_log && !answer.as_ref().is_ok_and(|answer| !answer.duplicate) {
            return;
        }
        let logs = &self.zones[zone].logs;
        let is_copy = matches!(arrival, Arrival::SetAside(_));
        let is_elsewhere =
            (logs.iter()).any(|(&name, other)| name != log && !is_siding(name) && other.has(id));
        let is_known = !self.stored.insert(id);
        let is_disturbed = match arrival {
            // A siding knows only the first content of an id, so it may copy another twice.
            Arrival::SetAside(via) => {
                let outbox = &logs[&LogName::from(log.peer().map(peer_of))];
                let is_revived = via.offset <= outbox.trimmed;
                let mut others = logs[&log].entries.iter();
                is_revived || others.any(|other| other.fact.key == id.key && other.fact != id)
            }
            Arrival::Pulled(_) => is_elsewhere,
            _ => is_elsewhere || is_known,
        };
        if is_disturbed {
            self.disturbed.insert(id);
        }
        if is_copy {
            self.set_aside.insert(id);
        }
        let mut rank = None;
        if matches!(arrival, Arrival::Healed) && !self.has_impostor {
            let history = &logs[&log];
            let is_owed = history.lost().any(|(_, entry)| entry.fact == id)
                || (self.set_aside.contains(&id) && history.has(id))
                || (history.wound.as_ref()).is_some_and(|wound| wound.disturbed.contains(&id));
            assert!(
                is_owed || !self.is_plain(zone),
                "{zone} healed {fact:?}, which it had not lost"
            );
        }
        if let Arrival::Pulled(via) = arrival
            && !self.has_impostor
        {
            let (source, outbox) = self.source_of(zone, via.link);
            rank = match outbox.at(via.offset).arrival {
                Arrival::SetAside(from) => Some((source, from.offset)),
                _ => Some((source, via.offset)),
            };
            assert!(via.offset <= outbox.shown, "an unsynced fact was served");
            assert_eq!(outbox.at(via.offset).bytes, fact.as_bytes());
            let is_muddled = self
                .zones
                .values()
                .any(|zone| zone.is_muddled || zone.is_harmed());
            assert!(
                is_muddled || !via.is_redelivered,
                "{fact:?} is marked without a cause"
            );
            let is_repeat = !broke_log && logs[&log].has(id);
            let is_excused = !is_repeat || self.disturbed.contains(&id);
            assert!(is_excused, "{zone} took {fact:?} twice");
            if is_repeat {
                // Its room may come from facts that follow it on the link or in its source's outbox,
                // which are then sent again too.
                let follows = |entry: &&Rc<Entry>| match (entry.arrival, entry.rank) {
                    (Arrival::Pulled(other), Some((from, _))) if from == source => {
                        entry.rank >= rank || (other.link == via.link && other.offset >= via.offset)
                    }
                    _ => false,
                };
                let followers = logs[&log].entries.iter().filter(follows);
                self.disturbed.extend(followers.map(|entry| entry.fact));
            }
        }
        self.serial += 1;
        let entry = Rc::new(Entry {
            fact: id,
            bytes: fact.as_bytes().into(),
            arrival,
            rank,
            serial: self.serial,
            is_reported: false.into(),
            is_returned: false.into(),
            is_expired: false.into(),
            seen_by: 0.into(),
        });
        self.history(zone, log).entries.push(entry);
    }

    /// Takes an alert that `zone` has made durable.
    pub fn alerted(&mut self, zone: Name, alert: Alert<'static>) {
        if self.has_impostor {
            return;
        }
        let (source, outbox) = match alert.role {
            Role::Source => (zone, alert.peer),
            Role::Receiver => far_end(zone, alert.peer),
        };
        let receiver = peer_of(outbox);
        let (log, record) = (LogName::Outbox(outbox), &self.zones[source]);
        let outbox = &record.logs[&log];
        if let Event::Quarantined(_, Reason::Unproven) = alert.event {
            self.check_unproven(zone);
        }
        self.signed.has_losses |= !matches!(alert.event, Event::HistoryMismatch(_));
        match alert.event {
            Event::HistoryMismatch(_) => {
                let has_lost_copies = record.is_damaged && !self.set_aside.is_empty();
                assert!(
                    record.is_rolled_back || has_lost_copies,
                    "{zone}: {alert:?}"
                );
            }
            Event::Gap(gap) => {
                let is_harmed = record.is_harmed() || self.zones[receiver].is_harmed();
                // A rewind can reach into an erased segment that a power cut brought back in part.
                let is_revived = gap.reason == GapReason::Damaged && gap.last <= outbox.trimmed;
                let is_expired = || outbox.within(gap).all(|entry| entry.is_expired.get());
                let has_cause =
                    is_harmed || is_revived || is_expired() || record.drops_oldest.contains(&log);
                assert!(has_cause, "a gap without a cause in {zone}: {alert:?}");
                if alert.role == Role::Receiver || self.is_rerouting {
                    outbox.within(gap).for_each(|e| e.is_reported.set(true));
                }
            }
            Event::Quarantined(position, _) => {
                if let Some(entry) = outbox.entries.get(position.offset.previous().0 as usize) {
                    self.disturbed.insert(entry.fact);
                    let is_device = receiver.contains('/');
                    entry.is_returned.update(|was| was || is_device);
                }
            }
        }
    }

    pub fn is_harmed(&self, zone: Name) -> bool {
        self.zones.get(zone).is_some_and(Record::is_harmed)
    }

    /// Whether a zone has suffered one damaged log at most, and no other zone has suffered anything.
    fn is_plain(&self, zone: Name) -> bool {
        let mut records = self.zones.iter();
        records.all(|(name, record)| !record.is_muddled && (*name == zone || !record.is_harmed()))
    }

    /// Takes what a reader of a log could now see.
    pub fn observe(&mut self, (zone, log): (Name, LogName<'static>), view: &View) {
        let record = self.zone(zone);
        let history = record.logs.entry(log).or_default();
        let is_trimmed = view.base().offset > history.trimmed;
        assert!(
            !(record.is_frozen && is_trimmed),
            "{zone} trimmed without its cursors"
        );
        history.observe(view);
    }

    pub fn set_frozen(&mut self, zone: Name, is_frozen: bool) {
        self.zone(zone).is_frozen = is_frozen;
    }

    /// Only an operator who removes a peer by force gives up the facts that wait for it.
    pub fn erased(&mut self, plan: &Plan, log: LogName<'static>) {
        let is_removed = plan
            .peers
            .iter()
            .all(|peer| Some(peer.zone) != log.peer().map(peer_of));
        assert!(
            is_removed,
            "{} erased {log:?}, whose peer it still has",
            plan.name
        );
        let lost = std::mem::take(self.history(plan.name, log));
        self.discarded
            .extend(lost.entries.iter().map(|entry| entry.fact));
    }

    /// A peer is being removed by force, which takes its outbox back to nothing.
    pub fn forced(&mut self, zone: Name) {
        self.disturb(zone);
        self.zone(zone).is_rolled_back = true;
    }

    /// A log is about to be damaged, with its consumers at `confirmed`.
    pub fn wounded(&mut self, zone: Name, log: LogName<'static>, confirmed: Offset) {
        let (disturbed, record) = (self.disturbed.clone(), self.zone(zone));
        let was_muddled = record.is_muddled || record.is_harmed();
        self.history(zone, log).wound = Some(Wound {
            confirmed,
            disturbed,
        });
        self.damaged(zone);
        self.zone(zone).is_muddled = was_muddled;
    }

    /// Excuses the repeating of whatever has passed through `zone`.
    pub fn disturb(&mut self, zone: Name) {
        self.zone(zone).is_muddled = true;
        self.disturbed.extend(self.zones[zone].facts());
    }

    /// Facts that are under way may now take either route.
    pub fn routes_changed(&mut self, zone: Name) {
        // Such a zone starts over for a peer that has passed moved facts, and has not yet confirmed that.
        if self.is_harmed(zone) {
            self.disturb(zone);
        }
        self.zone(zone).is_muddled = true;
        let inboxes = self
            .zones
            .values()
            .filter_map(|zone| zone.logs.get(&LogName::Inbox));
        let entries = inboxes.flat_map(|inbox| &inbox.entries[..inbox.shown.0 as usize]);
        let arrived = entries.map(|entry| entry.fact).collect();
        self.disturbed.extend(self.stored.difference(&arrived));
    }

    pub fn damaged(&mut self, zone: Name) {
        self.disturb(zone);
        self.zone(zone).is_damaged = true;
        self.disturbed.extend(&self.set_aside);
    }

    pub fn rolled_back(&mut self, zone: Name, logs: Histories) {
        trace!("{zone} is restored or wiped");
        self.disturb(zone);
        let record = self.zone(zone);
        record
            .logs
            .values_mut()
            .for_each(|log| *log = History::default());
        record.logs.extend(logs);
        (record.is_rolled_back, record.is_frozen) = (true, false);
        self.disturbed.extend(&self.set_aside);
        self.disturb(zone);
    }
}
