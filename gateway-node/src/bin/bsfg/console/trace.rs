//! The trace for whatever was typed into the search box, cut to a size that a browser can draw.
//! What is cut is never a rejection, while there is anything else to cut.

use anyhow::Result;
use bsfg_client::Client;
use bsfg_proto::TraceRequest;
use bsfg_proto::trace::{Destination, Finding, State, Subject, Trace, TracedFact};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::fact::{Part, ShownFact};
use super::source::Source;
use crate::advice::{Command, Shell, flag, operand};

const FACTS_MAX: usize = 500;
const SUBJECTS_MAX: usize = 200;
const SUBJECT_OUTCOMES_MAX: usize = 10;
const FINDINGS_MAX: usize = 100;

#[derive(Deserialize)]
pub struct Query {
    value: String,
    /// What to take it for first.
    by: Option<By>,
    #[serde(default)]
    order_by: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum By {
    MessageId,
    CorrelationId,
    Subject,
}

#[derive(Serialize)]
pub struct Story {
    value: String,
    by: By,
    /// What else the value is.
    also: Vec<By>,
    /// Each with its `index` in the whole trace, to which `parent` refers.
    facts: Part<ShownFact>,
    subjects: Part<ShownSubject>,
    /// How many subjects have each verdict.
    tally: Vec<(Verdict, usize)>,
    findings: Part<Finding>,
    command: Option<Command>,
}

#[derive(Serialize)]
struct ShownSubject {
    subject: String,
    verdict: Verdict,
    destinations: Vec<Destination>,
    outcomes: Part<ShownFact>,
}

/// How a subject stands, the most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Conflicting,
    Rejected,
    Unanswered,
    /// A zone that it went to has neither accepted nor rejected it.
    Undecided,
    Accepted,
}

/// Gives nothing if no fact matches.
pub async fn search(source: &Source, shell: &Shell, query: Query) -> Result<Option<Story>> {
    let client = source.client().await?;
    let kinds = [By::MessageId, By::CorrelationId, By::Subject];
    let kinds = kinds.into_iter().sorted_by_key(|&by| Some(by) != query.by);
    // An id may end in a space, but more often the space was pasted with it.
    let values = [&*query.value, query.value.trim()].into_iter().dedup();
    for value in values.filter(|value| !value.is_empty()).collect_vec() {
        let (mut first, mut also) = (None, Vec::new());
        for by in kinds.clone() {
            match trace(&client, by, value, &query.order_by).await {
                Ok(trace) if trace.facts.is_empty() => {}
                // A refusal, as of a trace that is too large, is shown when that one is chosen.
                _ if first.is_some() => also.push(by),
                outcome => first = Some((by, outcome?)),
            }
        }
        if let Some((by, trace)) = first {
            let command = command(shell, by, value, &query.order_by);
            return tell(trace, (by, value), also, command).map(Some);
        }
    }
    Ok(None)
}

async fn trace(client: &Client, by: By, value: &str, order_by: &str) -> Result<Trace> {
    let mut request = TraceRequest {
        order_by: order_by.into(),
        ..TraceRequest::default()
    };
    match by {
        By::MessageId => request.message_id = value.into(),
        By::CorrelationId => request.correlation_id = value.into(),
        By::Subject => request.subject = value.into(),
    }
    Ok(serde_json::from_str(&client.trace(request).await?)?)
}

fn command(shell: &Shell, by: By, value: &str, order_by: &str) -> Option<Command> {
    let mut words = vec!["trace".into(), "--json".into()];
    if !order_by.is_empty() {
        words.extend(flag("order-by", order_by));
    }
    words.extend(match by {
        By::MessageId => operand(value),
        By::CorrelationId => flag("correlation", value),
        By::Subject => flag("subject", value),
    });
    shell.command("Print the whole trace, with whole objects", &words)
}

fn tell(
    mut trace: Trace,
    (by, value): (By, &str),
    also: Vec<By>,
    command: Option<Command>,
) -> Result<Story> {
    let total = trace.facts.len();
    let facts = trace.facts.iter().enumerate();
    let kept = facts.k_smallest_by_key(FACTS_MAX, |&(index, fact)| {
        (fact.message_id != value, !has_gone_wrong(fact), index)
    });
    let kept = kept.sorted_by_key(|&(index, _)| index);
    let shown = kept.map(|(index, fact)| Ok(show(fact)?.with("index", index)));
    let shown = shown.collect::<Result<_>>()?;

    trace.subjects.sort_by_cached_key(verdict);
    let tally = trace.subjects.iter().map(verdict).dedup_with_count();
    // That the gateway has cut the outcomes short must not itself be cut.
    trace.findings.sort_by_key(|it| it.code != "more_outcomes");
    Ok(Story {
        value: value.into(),
        by,
        also,
        facts: Part { shown, total },
        tally: tally.map(|(count, verdict)| (verdict, count)).collect(),
        subjects: Part::of(trace.subjects, SUBJECTS_MAX, show_subject)?,
        findings: Part::of(trace.findings, FINDINGS_MAX, Ok)?,
        command,
    })
}

fn show(fact: &TracedFact) -> Result<ShownFact> {
    ShownFact::from_json(&serde_json::to_string(fact)?)
}

fn show_subject(mut subject: Subject) -> Result<ShownSubject> {
    subject.outcomes.sort_by_key(|fact| !is_rejection(fact));
    Ok(ShownSubject {
        verdict: verdict(&subject),
        subject: subject.subject,
        destinations: subject.destinations,
        outcomes: Part::of(subject.outcomes, SUBJECT_OUTCOMES_MAX, |fact| show(&fact))?,
    })
}

fn is_rejection(fact: &TracedFact) -> bool {
    fact.predicate == "rejected_by"
}

fn has_gone_wrong(fact: &TracedFact) -> bool {
    let mut states = fact.transport.iter().map(|copy| copy.state);
    is_rejection(fact) || states.any(|it| matches!(it, State::Quarantined | State::Dropped))
}

fn verdict(subject: &Subject) -> Verdict {
    let accepts = |predicate: &String| predicate == "accepted_by";
    let has_accepted = |zone: &Destination| zone.outcomes.iter().any(accepts);
    if subject.conflicting {
        Verdict::Conflicting
    } else if subject.outcomes.iter().any(is_rejection) {
        Verdict::Rejected
    } else if subject.outcomes.is_empty() {
        Verdict::Unanswered
    } else if subject.outcomes.iter().any(|it| accepts(&it.predicate))
        && subject.destinations.iter().all(has_accepted)
    {
        Verdict::Accepted
    } else {
        Verdict::Undecided
    }
}
