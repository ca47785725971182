//! Facts to test with.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

/// A small fact whose content follows from its id.
pub fn fact(id: &str, to: &str) -> Value {
    json!({
        "message_id": id,
        "to_zone": to,
        "subject": "machine:PlantA/filler-3",
        "predicate": "measured",
        "object": {"reading": id},
    })
}

/// The ids `PREFIX-1`, `PREFIX-2` and so on.
pub fn numbered(prefix: &str, numbers: RangeInclusive<u64>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}-{number}")).collect()
}

/// Fact lines with [`numbered`] ids.
pub fn facts(prefix: &str, numbers: RangeInclusive<u64>, to: &str) -> String {
    lines(numbered(prefix, numbers).iter().map(|id| fact(id, to)))
}

pub fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values
        .into_iter()
        .map(|value| format!("{value}\n"))
        .collect()
}

pub fn ids(facts: &[Value]) -> Vec<String> {
    facts
        .iter()
        .map(|fact| fact["message_id"].as_str().unwrap().to_owned())
        .collect()
}

/// The items of a JSON array.
#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a JSON array")
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().expect("a JSON string")
}
