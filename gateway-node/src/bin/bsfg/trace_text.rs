//! A trace for a terminal.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use bsfg_base::text::printable;
use bsfg_proto::trace::{Destination, State, Trace, TracedFact, Transport, Unlinked};
use itertools::Itertools;

const OBJECT_CHARS_MAX: usize = 100;
/// Forks deeper than this are indented no further.
const INDENT_CHARS_MAX: usize = 40;

pub fn write(out: &mut impl Write, trace: &Trace) -> io::Result<()> {
    // Every line passes through here, so no fact can drive the terminal.
    let mut line = |text: String| writeln!(out, "{}", printable(text.trim_end()));
    write_tree(&mut line, &trace.facts)?;
    line("Outcomes".into())?;
    for subject in &trace.subjects {
        let summary = match (subject.outcomes.len(), subject.conflicting) {
            (0, _) => "no outcome recorded",
            (_, true) => "CONFLICTING: both accepted and rejected",
            (_, false) => "",
        };
        line(format!("  {}: {summary}", subject.subject))?;
        if subject.destinations.len() > 1 {
            for Destination { zone, outcomes, .. } in &subject.destinations {
                let said = if outcomes.is_empty() {
                    "no outcome recorded"
                } else {
                    &outcomes.join(", ")
                };
                line(format!("    in {zone}: {said}"))?;
            }
        }
        for outcome in &subject.outcomes {
            line(format!("    {}", describe_outcome(outcome)))?;
        }
    }
    if !trace.findings.is_empty() {
        line(String::new())?;
        line("Unsettled".into())?;
    }
    trace
        .findings
        .iter()
        .try_for_each(|finding| line(format!("  {}: {}", finding.code, finding.message)))
}

/// An only effect goes straight below its cause, so that a chain of any length fits the screen.
fn write_tree(
    line: &mut impl FnMut(String) -> io::Result<()>,
    facts: &[TracedFact],
) -> io::Result<()> {
    let effects: HashMap<_, _> = (0..facts.len()).into_group_map_by(|&index| facts[index].parent);
    let effects_of = |parent| effects.get(&parent).map_or(&[][..], Vec::as_slice);
    for &root in effects_of(None) {
        // Each with what goes before its first line, and before all that follows from it.
        let mut stack = vec![(root, String::new(), String::new())];
        while let Some((index, lead, indent)) = stack.pop() {
            let (fact, effects) = (&facts[index], effects_of(Some(index)));
            let (id, object) = (&fact.message_id, shorten(fact.object.get()));
            line(format!(
                "{lead}● {id}  {} {} {object}",
                fact.subject, fact.predicate
            ))?;
            let stem = if effects.is_empty() { ' ' } else { '│' };
            for note in notes(facts, fact, indent.chars().count() >= INDENT_CHARS_MAX) {
                line(format!("{indent}{stem}   {note}"))?;
            }
            for (from_last, &effect) in effects.iter().rev().enumerate() {
                let (branch, rest) = match from_last {
                    _ if effects.len() == 1 || indent.chars().count() >= INDENT_CHARS_MAX => {
                        ("", "")
                    }
                    0 => ("└─", "  "),
                    _ => ("├─", "│ "),
                };
                stack.push((effect, indent.clone() + branch, indent.clone() + rest));
            }
        }
        if !effects_of(Some(root)).is_empty() || Some(&root) == effects_of(None).last() {
            line(String::new())?;
        }
    }
    Ok(())
}

fn notes(facts: &[TracedFact], fact: &TracedFact, is_flattened: bool) -> Vec<String> {
    let (from, to, stream) = (&fact.from_zone, &fact.to_zone, &fact.stream);
    let transport = |copy: &Transport| {
        format!(
            "{from} → {to}, {stream} {} #{}: {}",
            copy.place, copy.offset, copy.message
        )
    };
    let mut notes = fact.transport.iter().map(transport).collect_vec();
    notes.extend(fact.proven.then(|| match fact.late {
        true => "proven by its origin's signature; it came late".into(),
        false => "proven by its origin's signature".into(),
    }));
    if let Some(valid_for) = fact.valid_for_ms.map(Duration::from_millis) {
        let valid_for = humantime::format_duration(valid_for);
        notes.push(match fact.expired {
            true => {
                format!("expired after {valid_for}: no consumer or device is given it any more")
            }
            false => format!("valid for {valid_for}"),
        });
    }
    let cause = fact.causation_id.as_deref().unwrap_or_default();
    notes.extend(match fact.cause {
        Some(Unlinked::Missing) => Some(format!("caused by {cause}, which is missing here")),
        Some(Unlinked::Ambiguous) => Some(format!(
            "caused by {cause}, which is the id of several facts"
        )),
        Some(Unlinked::Cycle) => Some(format!("caused by {cause}, in a cycle")),
        Some(Unlinked::NotFollowed) => Some(format!("caused by {cause}, which is not shown")),
        None => is_flattened.then(|| format!("caused by {cause}")),
    });
    notes.extend(fact.unordered_with.map(|other| {
        format!(
            "unordered: nothing says whether it came before or after {}",
            facts[other].message_id
        )
    }));
    notes
}

fn describe_outcome(outcome: &TracedFact) -> String {
    let TracedFact {
        predicate,
        message_id,
        from_zone,
        ..
    } = outcome;
    let answering = outcome
        .causation_id
        .as_ref()
        .map(|cause| format!(", answering {cause}"));
    let is_held = outcome
        .transport
        .iter()
        .any(|copy| copy.state == State::Quarantined);
    format!(
        "{predicate} {}  ({message_id} from {from_zone}{}{})",
        shorten(outcome.object.get()),
        answering.unwrap_or_default(),
        if is_held { "; quarantined" } else { "" }
    )
}

pub fn shorten(object_json: &str) -> String {
    match object_json.char_indices().nth(OBJECT_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &object_json[..end]),
        None => object_json.into(),
    }
}
