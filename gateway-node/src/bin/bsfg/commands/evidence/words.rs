//! What a verdict means, in the same words for a terminal and for a page.

pub use bsfg_base::text::counted as count;
use bsfg_gateway::evidence::check::{Batch, Signer, Verdict};
use jiff::Timestamp;

const BATCHES_NAMED_MAX: usize = 50;

pub fn time(unix_ms: u64) -> String {
    let time = i64::try_from(unix_ms)
        .ok()
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map_or("an impossible time".into(), |time| {
        time.strftime("%F %T UTC").to_string()
    })
}

pub fn headline(verdict: &Verdict) -> String {
    let facts = count(verdict.facts.len() as u64, "fact");
    let is_complete = |batch: &Batch| batch.complete;
    let in_batches: u64 = verdict.batches.iter().map(|batch| batch.facts).sum();
    if !verdict.proven {
        "NOT PROVEN: this file must not be relied on as a whole.".into()
    } else if verdict.batches.iter().all(is_complete) && in_batches >= verdict.facts.len() as u64 {
        let since = (verdict.batches.iter().flat_map(|it| it.since_unix_ms).max())
            .map(|since| format!(" of those appended since {}", time(since)));
        let since = since.unwrap_or_default();
        format!("PROVEN AND COMPLETE: {facts}, unchanged, and none left out{since}.")
    } else {
        format!("PROVEN: {facts}, unchanged. Nothing shows that there were no others.")
    }
}

/// Each with its title, and none empty.
pub fn sections(verdict: &Verdict) -> Vec<(&'static str, Vec<String>)> {
    let signers = verdict.signers.iter().filter(|signer| signer.facts > 0);
    let mut proven: Vec<_> = signers.map(signed).collect();
    if !verdict.artifacts.is_empty() {
        let artifacts = count(verdict.artifacts.len() as u64, "artifact");
        proven.push(format!(
            "The file has {artifacts}, each with the digest that its fact lists."
        ));
    }
    let mut batches: Vec<_> = verdict
        .batches
        .iter()
        .take(BATCHES_NAMED_MAX)
        .map(closed)
        .collect();
    if let Some(more @ 1..) = verdict.batches.len().checked_sub(BATCHES_NAMED_MAX) {
        batches.push(format!("There are {more} more, which --json lists."));
    }
    let limits = [
        "That a reading was true, or that the origin's clock was right.",
        "That the certificate is the origin's, or that nobody else had its key. Compare the key with `bsfg key show` there.",
        "That the origin appended nothing more to a batch after closing it, or had lost none of it in a restore before.",
        "That no relay read or delayed the facts, or that any application accepted them.",
    ];
    let sections = [
        (
            "What is wrong",
            verdict.faults.iter().map(|fault| sentence(fault)).collect(),
        ),
        ("What is proven", proven),
        ("Batches", batches),
        ("What no evidence can show", limits.map(String::from).into()),
    ];
    sections
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .collect()
}

fn sentence(fault: &str) -> String {
    let (first, rest) = fault.split_at(fault.ceil_char_boundary(1));
    format!("{}{rest}.", first.to_uppercase())
}

fn signed(signer: &Signer) -> String {
    let [first, last] = [
        signer.first_signed_at_unix_ms,
        signer.last_signed_at_unix_ms,
    ]
    .map(time);
    let when = match first == last {
        true => format!("at {first}"),
        false => format!("from {first} to {last}"),
    };
    format!(
        "{:?} signed {} {when}, by its own clock, with the key {} of {}.",
        signer.zone,
        count(signer.facts, "fact"),
        signer.key,
        signer.certificate
    )
}

fn closed(batch: &Batch) -> String {
    let name = format!(
        "{:?}, from {:?} to {:?},",
        batch.correlation_id, batch.signer, batch.to_zone
    );
    let Some(closed_with) = batch.closed_with else {
        return format!(
            "{name} has {} here and no closing, so it may have others.",
            count(batch.facts, "fact")
        );
    };
    let since = batch.since_unix_ms.map(unknown_before);
    format!(
        "{name} was closed by {:?} at {} with {}, and is {}.{}",
        batch.closed_by.as_deref().unwrap_or_default(),
        time(batch.closed_at_unix_ms.unwrap_or_default()),
        count(closed_with, "fact"),
        if batch.complete {
            "complete"
        } else {
            "NOT complete"
        },
        since.map(|it| format!(" {it}")).unwrap_or_default()
    )
}

pub fn unknown_before(since_unix_ms: u64) -> String {
    format!(
        "Its origin has trimmed facts from before {}, so the closing holds only if the batch began after that.",
        time(since_unix_ms)
    )
}
