//! A sequence number inside facts' objects, and what is wrong with a run of them.

use std::collections::HashMap;

use bsfg_proto::trace::{Finding, check_pointer};
use itertools::Itertools;
use serde_json::value::RawValue;

/// An RFC 6901 pointer.
pub struct Pointer {
    text: String,
    tokens: Vec<String>,
}

impl Pointer {
    /// `None` for the empty text.
    pub fn parse(text: &str) -> Result<Option<Self>, &'static str> {
        if text.is_empty() {
            return Ok(None);
        }
        check_pointer(text)?;
        let tokens = text[1..]
            .split('/')
            .map(|token| token.replace("~1", "/").replace("~0", "~"));
        Ok(Some(Self {
            text: text.into(),
            tokens: tokens.collect(),
        }))
    }

    /// The whole number that it points at, bare or in a string. It never passes through a float.
    pub fn value_in(&self, object_json: &str) -> Option<i128> {
        let found = self.tokens.iter().try_fold(object_json, |json, token| {
            let member = if json.starts_with('[') {
                *serde_json::from_str::<Vec<&RawValue>>(json)
                    .ok()?
                    .get(token.parse::<usize>().ok()?)?
            } else {
                *serde_json::from_str::<HashMap<String, &RawValue>>(json)
                    .ok()?
                    .get(token)?
            };
            Some(member.get())
        })?;
        found.trim_matches('"').parse().ok()
    }

    /// The holes and repeats among `values`, and how many facts have none.
    pub fn findings(&self, values: &[Option<i128>]) -> Vec<Finding> {
        let (name, mut findings) = (&self.text, Vec::new());
        let counted = values
            .iter()
            .flatten()
            .sorted_unstable()
            .dedup_with_count()
            .collect_vec();
        for ((_, before), (_, after)) in counted.iter().tuple_windows() {
            let (first, last) = (**before + 1, **after - 1);
            if first == last {
                findings.push(Finding::new(
                    "sequence_hole",
                    format!("{name} skips {first}"),
                ));
            } else if first < last {
                findings.push(Finding::new(
                    "sequence_hole",
                    format!("{name} skips {first} to {last}"),
                ));
            }
        }
        for (count, value) in counted.iter().filter(|(count, _)| *count > 1) {
            findings.push(Finding::new(
                "sequence_repeat",
                format!("{name} is {value} in {count} facts"),
            ));
        }
        let without = values.iter().filter(|value| value.is_none()).count();
        if without > 0 {
            let message = format!(
                "{name} is no whole number in {without} of {} facts",
                values.len()
            );
            findings.push(Finding::new("sequence_absent", message));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_every_digit_wherever_they_are() {
        let value = |pointer, json| Pointer::parse(pointer).unwrap().unwrap().value_in(json);
        assert_eq!(
            value("/a~1b/1", r#"{"a/b":[0,18446744073709551617],"z":1e999}"#),
            Some((1 << 64) + 1)
        );
        assert_eq!(value("/seq", r#"{"seq":"007"}"#), Some(7));
        for json in [r#"{"seq":1.5}"#, r#"{"seq":null}"#, "{}", "[1]", "3"] {
            assert_eq!(value("/seq", json), None);
        }
    }
}
