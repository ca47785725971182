//! From gathered facts to a trace: in order, with their outcomes, and with what is unsettled.

use std::collections::{HashMap, HashSet};

use bsfg_core::evidence;
use bsfg_core::fact::Fact;
use bsfg_proto::trace::{Destination, Finding, Subject, Trace, TracedFact, Unlinked};
use bsfg_zone::Zone;
use itertools::Itertools;

use super::gather::{Found, Gathered, OUTCOMES_MAX, OUTSIDE_CAUSES_MAX};
use super::is_outcome;
use super::order::{self, Arrangement, Cause, Entry};
use super::search::{Place, Search};
use super::sequence::Pointer;
use super::transport::Progress;

/// So many facts of a cycle, or origins of an id, are named.
const NAMES_MAX: usize = 10;

/// What orders facts, short of their causes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane<'a> {
    Sequence,
    Log(usize),
    /// A stream and a peer.
    Quarantine(&'a str, &'a str),
}

pub fn tell(zone: &Zone, search: &Search, gathered: Gathered, pointer: Option<&Pointer>) -> Trace {
    let (tree, further) = gathered.facts.split_at(gathered.in_tree);
    let values = tree
        .iter()
        .map(|found| pointer?.value_in(found.fact().object_json()))
        .collect_vec();
    let ranks = tree.iter().zip(&values).map(|(found, &value)| {
        let stored = stored_at(search, found);
        (value.map_or(stored.0, |_| Lane::Sequence), value, stored)
    });
    let ranked = ranks
        .zip(tree)
        .sorted_by_key(|(rank, _)| *rank)
        .collect_vec();
    let lanes = ranked.chunk_by(|(a, _), (b, _)| a.0 == b.0).enumerate();
    let entries = lanes
        .flat_map(|(lane, run)| run.iter().map(move |(_, found)| entry(found.fact(), lane)))
        .collect_vec();
    let arrangement = order::arrange(&entries);

    let mut progress = Progress::new(zone, search);
    let mut describe = |found: &Found| {
        let mut fact = TracedFact::new(&found.fact(), &found.stream, progress.of(found));
        for place in &found.places {
            if let Place::Log { stamp, .. } = place {
                fact.proven |= stamp.marks.is_proven();
                fact.late |= stamp.marks.is_late();
            }
        }
        fact
    };
    let facts = arrangement.facts.iter().map(|placed| {
        let mut fact = describe(ranked[placed.entry].1);
        let was_sought = fact
            .causation_id
            .as_ref()
            .is_some_and(|id| gathered.causes_sought.contains(id));
        fact.unordered_with = placed.unordered_with;
        match placed.cause {
            Cause::None => {}
            Cause::Found(parent) => fact.parent = Some(parent),
            Cause::Absent if was_sought => fact.cause = Some(Unlinked::Missing),
            Cause::Absent => fact.cause = Some(Unlinked::NotFollowed),
            Cause::Ambiguous => fact.cause = Some(Unlinked::Ambiguous),
            Cause::Cycle => fact.cause = Some(Unlinked::Cycle),
        }
        fact
    });
    let facts = facts.collect_vec();

    let in_tree = arrangement
        .facts
        .iter()
        .zip(&facts)
        .map(|(placed, fact)| (ranked[placed.entry].1, fact.parent));
    let outcomes = in_tree.chain(further.iter().rev().map(|found| (found, None)));
    let outcomes = outcomes.filter(|(found, _)| is_outcome(found.fact().predicate()));
    let subjects = subjects(&facts, outcomes, describe);

    let mut findings = findings(&facts, &entries, &arrangement);
    if let Some(pointer) = pointer {
        // What one message's id asks for is its whole family.
        let sequenced = if gathered.is_family {
            &values[..]
        } else {
            &values[..gathered.asked_for]
        };
        findings.extend(pointer.findings(sequenced));
    }
    if gathered.has_more_outcomes {
        let message = format!(
            "these subjects have more outcomes than are shown; the search stops at {OUTCOMES_MAX}"
        );
        findings.push(Finding::new("more_outcomes", message));
    }
    Trace {
        zone: zone.name(),
        facts,
        subjects,
        findings,
    }
}

/// The lane and offset of a fact's first copy.
fn stored_at<'a>(search: &'a Search, found: &Found) -> (Lane<'a>, u64) {
    let stored = found.places.iter().map(|&place| match place {
        Place::Log { log, position, .. } => (Lane::Log(log), position.offset.0),
        Place::Quarantine(index) => {
            let kept = search.quarantined(index);
            (
                Lane::Quarantine(&kept.stream, &kept.peer),
                kept.position.offset.0,
            )
        }
    });
    stored.min().expect("a fact is found somewhere")
}

fn entry(fact: Fact<'_>, lane: usize) -> Entry<'_> {
    let assertion = [
        fact.from_zone(),
        fact.subject(),
        fact.predicate(),
        fact.object_json(),
    ];
    Entry {
        id: fact.message_id(),
        cause: fact.causation_id(),
        lane,
        assertion,
        to_zone: fact.to_zone(),
    }
}

/// Files each outcome under its own subject, and under that of the fact that it answers.
fn subjects<'a>(
    facts: &[TracedFact],
    outcomes: impl Iterator<Item = (&'a Found, Option<usize>)>,
    mut describe: impl FnMut(&Found) -> TracedFact,
) -> Vec<Subject> {
    let mut filed = HashMap::<_, Vec<_>>::new();
    for (found, parent) in outcomes {
        let answered = parent.map(|parent| &*facts[parent].subject);
        for subject in [found.fact().subject()].into_iter().chain(answered).dedup() {
            filed.entry(subject).or_default().push(describe(found));
        }
    }
    let sent = facts.iter().filter(|fact| !is_outcome(&fact.predicate));
    let mut sent_to = sent
        .map(|fact| (&*fact.subject, &*fact.to_zone))
        .into_group_map();
    let subject = |subject: &str| {
        let outcomes: Vec<TracedFact> = filed.remove(subject).unwrap_or_default();
        let answers = outcomes
            .iter()
            .map(|it| (&*it.from_zone, it.predicate.clone()));
        let mut answers = answers.unique().into_group_map();
        let zones = sent_to.remove(subject).into_iter().flatten();
        let zones = zones
            .chain(outcomes.iter().map(|it| &*it.from_zone))
            .unique();
        let destination = |zone: &str| {
            let outcomes = answers.remove(zone).unwrap_or_default();
            let has = |predicate| outcomes.iter().any(|it| it == predicate);
            Destination {
                zone: zone.into(),
                conflicting: has("accepted_by") && has("rejected_by"),
                outcomes,
            }
        };
        let destinations = zones.map(destination).collect_vec();
        Subject {
            subject: subject.into(),
            conflicting: destinations.iter().any(|it| it.conflicting),
            destinations,
            outcomes,
        }
    };
    facts
        .iter()
        .map(|fact| &*fact.subject)
        .filter(|&subject| subject != evidence::SUBJECT)
        .unique()
        .map(subject)
        .collect()
}

fn findings(
    facts: &[TracedFact],
    entries: &[Entry<'_>],
    arrangement: &Arrangement,
) -> Vec<Finding> {
    let (mut findings, mut named) = (Vec::new(), HashSet::new());
    for fact in facts {
        let (Some(unlinked), Some(cause)) = (fact.cause, &fact.causation_id) else {
            continue;
        };
        let (code, why) = match unlinked {
            Unlinked::Missing => (
                "missing_cause",
                "is not in this zone: it is yet to come, went elsewhere, or is no longer retained"
                    .into(),
            ),
            Unlinked::NotFollowed => (
                "cause_not_followed",
                format!("is over {OUTSIDE_CAUSES_MAX} causes away; trace its id to go on"),
            ),
            Unlinked::Ambiguous | Unlinked::Cycle => continue,
        };
        if named.insert(cause) {
            findings.push(Finding::new(
                code,
                format!("{cause:?}, the cause of {:?}, {why}", fact.message_id),
            ));
        }
    }
    for cycle in &arrangement.cycles {
        let ids = some_of(cycle.iter().map(|&entry| entries[entry].id));
        findings.push(Finding::new(
            "cycle",
            format!("causes go round in a circle through {ids}"),
        ));
    }
    for members in &arrangement.ambiguous {
        let origins = some_of(
            members
                .iter()
                .map(|&entry| entries[entry].assertion[0])
                .unique(),
        );
        let message = format!(
            "{:?} is the id of {} facts that differ, from {origins}",
            entries[members[0]].id,
            members.len()
        );
        findings.push(Finding::new("ambiguous_id", message));
    }
    findings
}

fn some_of<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let named = names
        .by_ref()
        .take(NAMES_MAX)
        .map(|name| format!("{name:?}"))
        .join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
