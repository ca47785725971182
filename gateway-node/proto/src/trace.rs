//! A trace, as `bsfg trace --json` shows it.

use std::collections::BTreeMap;

use bsfg_core::fact::Fact;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Each finding quotes the pointer, and a trace can have one for each of its facts.
const POINTER_BYTES_MAX: usize = 256;

/// Whether a request's `order_by` is usable, or else why not.
pub fn check_pointer(order_by: &str) -> Result<(), &'static str> {
    if order_by.len() > POINTER_BYTES_MAX {
        return Err("order_by is at most 256 bytes");
    }
    match order_by.is_empty() || order_by.starts_with('/') {
        true => Ok(()),
        false => Err("order_by is a JSON pointer into the object, such as /seq"),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub zone: String,
    /// Causes before effects.
    pub facts: Vec<TracedFact>,
    pub subjects: Vec<Subject>,
    pub findings: Vec<Finding>,
}

/// A fact's line, with where it has got to and its place in the tree.
#[derive(Serialize, Deserialize)]
pub struct TracedFact {
    pub message_id: String,
    pub from_zone: String,
    pub to_zone: String,
    pub subject: String,
    pub predicate: String,
    pub object: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_media_type: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produced_at_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_for_ms: Option<u64>,
    /// Its time has run out by this zone's clock, so no consumer that still lacks it will get it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub appended_by: Option<String>,
    /// This zone has checked its origin's signature.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proven: bool,
    /// It is proven, and a fact that its origin signed after it came first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    pub stream: String,
    /// One for each copy in this zone.
    pub transport: Vec<Transport>,
    /// Its cause's index in [`Trace::facts`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    /// Why a fact with a `causation_id` has no parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Unlinked>,
    /// The index of the previous fact with the same parent, if nothing orders the two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unordered_with: Option<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unlinked {
    Missing,
    Ambiguous,
    Cycle,
    NotFollowed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Transport {
    pub state: State,
    /// The state in words.
    pub message: String,
    /// `inbox`, `outbox` or `quarantine`.
    pub place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// For a quarantined fact, in the outbox that it came from.
    pub offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committed_at_unix_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    Committed,
    Quarantined,
    Dropped,
    Moved,
    Unknown,
    Unread,
    Confirmed,
}

/// What applications have said of a subject, or in answer to a fact about it.
#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub subject: String,
    pub outcomes: Vec<TracedFact>,
    /// One zone has both accepted and rejected it.
    pub conflicting: bool,
    /// The zones that its facts are for, and any others that have answered.
    #[serde(default)]
    pub destinations: Vec<Destination>,
}

/// What one zone has made of a subject.
#[derive(Serialize, Deserialize)]
pub struct Destination {
    pub zone: String,
    /// The predicates of its outcomes, each once.
    pub outcomes: Vec<String>,
    pub conflicting: bool,
}

/// Something that the trace cannot settle.
#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub message: String,
}

impl Finding {
    pub fn new(code: &str, message: String) -> Self {
        Self {
            code: code.into(),
            message,
        }
    }
}

impl TracedFact {
    pub fn new(fact: &Fact<'_>, stream: &str, transport: Vec<Transport>) -> Self {
        Self {
            message_id: fact.message_id().into(),
            from_zone: fact.from_zone().into(),
            to_zone: fact.to_zone().into(),
            subject: fact.subject().into(),
            predicate: fact.predicate().into(),
            object: RawValue::from_string(fact.object_json().into())
                .expect("stored objects are JSON"),
            correlation_id: fact.correlation_id().map(Into::into),
            causation_id: fact.causation_id().map(Into::into),
            object_schema: fact.object_schema().map(Into::into),
            object_media_type: fact.object_media_type().map(Into::into),
            labels: fact
                .labels()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            artifacts: fact.artifacts().map(|digest| digest.to_string()).collect(),
            produced_at_unix_ms: fact.produced_at_unix_ms(),
            valid_for_ms: fact.valid_for_ms(),
            expired: fact.has_expired(bsfg_base::unix_ms()),
            appended_by: fact.appended_by().map(Into::into),
            proven: false,
            late: false,
            stream: stream.into(),
            transport,
            parent: None,
            cause: None,
            unordered_with: None,
        }
    }
}
