//! Which facts belong in a trace.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::ops::ControlFlow;

use bsfg_base::{Code, Refusal};
use bsfg_core::fact::Fact;

use super::index::Key;
use super::is_outcome;
use super::search::{Direction, Place, Search};

const FACTS_MAX: usize = 200_000;
const BYTES_MAX: usize = 64 << 20;
/// How far causes are followed out of a correlation or a subject. Where each batch follows on
/// from the last, there would be no end.
pub const OUTSIDE_CAUSES_MAX: usize = 20;
/// How many further outcomes of a trace's subjects are shown.
pub const OUTCOMES_MAX: usize = 1000;

#[derive(Clone, Copy)]
pub enum Selector<'a> {
    Message(&'a str),
    Correlation(&'a str),
    Subject(&'a str),
}

/// A fact, with every copy of it that the zone holds.
pub struct Found {
    pub stream: String,
    pub places: Vec<Place>,
    bytes: Vec<u8>,
}

impl Found {
    pub fn new(fact: Fact<'_>, stream: &str, place: Place) -> Self {
        Self {
            stream: stream.into(),
            places: vec![place],
            bytes: fact.as_bytes().into(),
        }
    }

    pub fn fact(&self) -> Fact<'_> {
        Fact::decode_stored(&self.bytes).expect("it was decoded when it was found")
    }
}

#[derive(Default)]
pub struct Gathered {
    /// Those asked for, then the rest of the tree, then further outcomes of its subjects.
    pub facts: Vec<Found>,
    pub asked_for: usize,
    /// Whether it is the causes and effects of one message.
    pub is_family: bool,
    pub in_tree: usize,
    /// The causes that were searched for.
    pub causes_sought: HashSet<String>,
    pub has_more_outcomes: bool,
    by_key: HashMap<Vec<u8>, Vec<usize>>,
    bytes: usize,
}

pub fn gather(search: &mut Search, selector: Selector<'_>) -> Result<Gathered, Refusal> {
    let mut all = Gathered::default();
    let (hash, causes_max) = match selector {
        Selector::Message(id) => (Key::Message.hash(id), usize::MAX),
        Selector::Correlation(id) => (Key::Correlation.hash(id), OUTSIDE_CAUSES_MAX),
        Selector::Subject(subject) => (Key::Subject.hash(subject), OUTSIDE_CAUSES_MAX),
    };
    all.add_where(
        search,
        [hash].into_iter(),
        Direction::OldestFirst,
        |fact| match selector {
            Selector::Message(id) => fact.message_id() == id,
            Selector::Correlation(id) => fact.correlation_id() == Some(id),
            Selector::Subject(subject) => fact.subject() == subject,
        },
    )?;
    all.asked_for = all.facts.len();

    let causes = all.texts(|fact| fact.causation_id());
    if let Selector::Message(id) = selector {
        all.is_family = true;
        all.follow(
            search,
            Kin::Effects,
            HashSet::from([id.to_owned()]),
            usize::MAX,
        )?;
    }
    all.causes_sought = all.follow(search, Kin::Causes, causes, causes_max)?;

    let ids = all.texts(|fact| Some(fact.message_id()));
    all.add_where(
        search,
        ids.iter().map(|id| Key::Outcome.hash(id)),
        Direction::OldestFirst,
        |fact| {
            is_outcome(fact.predicate())
                && fact.causation_id().is_some_and(|cause| ids.contains(cause))
        },
    )?;
    all.in_tree = all.facts.len();
    all.add_outcomes_of_subjects(search)?;
    Ok(all)
}

#[derive(Clone, Copy)]
enum Kin {
    Causes,
    Effects,
}

impl Gathered {
    /// Adds the causes or effects of `ids`, and theirs in turn. Returns the ids that it sought.
    fn follow(
        &mut self,
        search: &mut Search,
        kin: Kin,
        ids: HashSet<String>,
        steps_max: usize,
    ) -> Result<HashSet<String>, Refusal> {
        // In these directions, one pass follows a chain through a whole block.
        let (key, direction) = match kin {
            Kin::Causes => (Key::Message, Direction::NewestFirst),
            Kin::Effects => (Key::Cause, Direction::OldestFirst),
        };
        let mut pending: Vec<_> = ids.iter().map(|id| key.hash(id)).collect();
        let mut steps: HashMap<_, _> = ids.into_iter().map(|id| (id, 1)).collect();
        while !pending.is_empty() {
            self.add_where(
                search,
                mem::take(&mut pending).into_iter(),
                direction,
                |fact| {
                    let (near, far) = match kin {
                        Kin::Causes => (Some(fact.message_id()), fact.causation_id()),
                        Kin::Effects => (fact.causation_id(), Some(fact.message_id())),
                    };
                    let Some(&step) = near.and_then(|near| steps.get(near)) else {
                        return false;
                    };
                    if let Some(far) =
                        far.filter(|&far| step < steps_max && !steps.contains_key(far))
                    {
                        steps.insert(far.into(), step + 1);
                        pending.push(key.hash(far));
                    }
                    true
                },
            )?;
        }
        Ok(steps.into_keys().collect())
    }

    fn add_outcomes_of_subjects(&mut self, search: &mut Search) -> Result<(), Refusal> {
        let subjects = self.texts(|fact| Some(fact.subject()));
        let hashes = subjects.iter().map(|subject| Key::Outcome.hash(subject));
        let flow = search.find(hashes, Direction::NewestFirst, |fact, stream, place| {
            if !is_outcome(fact.predicate()) || !subjects.contains(fact.subject()) {
                ControlFlow::Continue(())
            } else if self.facts.len() - self.in_tree == OUTCOMES_MAX {
                ControlFlow::Break(())
            } else {
                self.add(fact, stream, place)
            }
        })?;
        self.has_more_outcomes = flow.is_break();
        Ok(())
    }

    fn add_where(
        &mut self,
        search: &mut Search,
        hashes: impl Iterator<Item = u64>,
        direction: Direction,
        mut belongs: impl FnMut(&Fact<'_>) -> bool,
    ) -> Result<(), Refusal> {
        let flow = search.find(hashes, direction, |fact, stream, place| {
            if belongs(&fact) {
                self.add(fact, stream, place)
            } else {
                ControlFlow::Continue(())
            }
        })?;
        flow.continue_value().ok_or_else(|| {
            let why = format!(
                "a trace holds at most {FACTS_MAX} facts and {} MiB; ask for something narrower, or use `bsfg tail`",
                BYTES_MAX >> 20
            );
            Refusal::new(Code::TooLarge, why)
        })
    }

    /// Breaks once the trace is past its limits.
    fn add(&mut self, fact: Fact<'_>, stream: &str, place: Place) -> ControlFlow<()> {
        let namesakes = self.by_key.entry(fact.key().into()).or_default();
        let is_same = |found: &Found| found.stream == stream && found.fact().same_content(&fact);
        match namesakes.iter().find(|&&index| is_same(&self.facts[index])) {
            Some(&index) if self.facts[index].places.contains(&place) => {}
            Some(&index) => self.facts[index].places.push(place),
            None => {
                namesakes.push(self.facts.len());
                self.bytes += fact.as_bytes().len();
                self.facts.push(Found::new(fact, stream, place));
            }
        }
        if self.facts.len() > FACTS_MAX || self.bytes > BYTES_MAX {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn texts(&self, field: impl Fn(Fact<'_>) -> Option<&str>) -> HashSet<String> {
        self.facts
            .iter()
            .filter_map(|found| field(found.fact()))
            .map(String::from)
            .collect()
    }
}
