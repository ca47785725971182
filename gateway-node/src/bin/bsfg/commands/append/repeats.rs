//! Refusals that are alike. One wrong flag refuses every line, and should give one message.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bsfg_proto::Refusal;

/// So many lines of one kind are still named one by one, as bad lines among good ones.
const NAMED_MAX: usize = 20;
/// Past so many kinds, refusals are told apart by their codes alone.
const KINDS_MAX: usize = 100;
/// How long a count may wait in an input that goes on and on.
const WAIT_MAX: Duration = Duration::from_secs(30);

/// The first refusal of each kind is shown at once. The others wait here.
#[derive(Default)]
pub struct Repeats {
    kinds: HashMap<String, Kind>,
    since: Option<Instant>,
    has_accepted: bool,
}

struct Kind {
    first_line: u64,
    last_line: u64,
    more: usize,
    /// The messages for the first few of those.
    named: Vec<(u64, String)>,
}

impl Repeats {
    pub fn accept(&mut self) {
        self.has_accepted = true;
    }

    /// Gives the message to show now, if there is one.
    pub fn refuse(&mut self, line: u64, refusal: &Refusal) -> Option<String> {
        let message = || format!("line {line}: {refusal}");
        let mut key = kind_of(refusal);
        if self.kinds.len() >= KINDS_MAX && !self.kinds.contains_key(&key) {
            key.clone_from(&refusal.code);
        }
        self.since.get_or_insert_with(Instant::now);
        let Some(kind) = self.kinds.get_mut(&key) else {
            let kind = Kind {
                first_line: line,
                last_line: line,
                more: 0,
                named: Vec::new(),
            };
            self.kinds.insert(key, kind);
            return Some(message());
        };
        (kind.last_line, kind.more) = (line, kind.more + 1);
        if kind.more < NAMED_MAX {
            kind.named.push((line, message()));
        }
        None
    }

    pub fn is_due(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= WAIT_MAX)
    }

    /// The messages that have waited, in the order of their lines.
    pub fn take(&mut self) -> Vec<String> {
        self.since = None;
        let mut messages = Vec::new();
        for (_, kind) in self.kinds.drain().filter(|(_, kind)| kind.more > 0) {
            let Kind {
                first_line,
                last_line,
                more,
                named,
            } = kind;
            if self.has_accepted && named.len() == more {
                messages.extend(named);
            } else {
                let count =
                    format!("and {more} more like line {first_line}, up to line {last_line}");
                messages.push((last_line, count));
            }
        }
        messages.sort();
        messages.into_iter().map(|(_, message)| message).collect()
    }
}

/// The refusal without what differs from line to line: its numbers, and the values in quotes.
fn kind_of(refusal: &Refusal) -> String {
    if refusal.known_code() == Some(bsfg_base::Code::ConflictingDuplicate) {
        return refusal.code.clone();
    }
    let message = refusal.message.replace("\\\\", "").replace("\\\"", "");
    let words = message.split('"').step_by(2).flat_map(str::chars);
    refusal
        .code
        .chars()
        .chain(words.filter(|c| !c.is_ascii_digit()))
        .collect()
}
