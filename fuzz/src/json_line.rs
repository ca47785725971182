//! A line that parses gives a valid fact, the same with little memory, and prints as itself.

use bsfg_core::fact::{
    Fact,
    line::{self, Defaults},
};
use serde_json::value::RawValue;

fn parse(text: &[u8], scratch_bytes: usize) -> Option<Vec<u8>> {
    let mut defaults = Defaults::new("A");
    defaults.to_zone = Some("B");
    let (mut out, mut scratch) = (vec![0; text.len() + 64], vec![0; scratch_bytes]);
    let fact = line::parse(text, &defaults, &mut out, &mut scratch);
    let fact = fact.map_err(|error| error.to_string()).ok()?;
    Some(fact.as_bytes().into())
}

fn check(text: &[u8]) -> bool {
    let parsed = parse(text, 3 * text.len());
    assert_eq!(parsed, parse(text, text.len()));
    let Some(bytes) = parsed else {
        return false;
    };
    let (fact, mut printed) = (Fact::decode(&bytes).expect("a valid fact"), String::new());
    // A trace embeds the object, and counts on this.
    RawValue::from_string(fact.object_json().into()).expect("the object is JSON");
    line::write(&mut printed, &fact, Some(1), Some(2)).expect("the fact prints");
    assert_eq!(parse(printed.as_bytes(), printed.len()), Some(bytes));
    true
}

pub fn run(text: &[u8]) -> bool {
    let opening = br#"{"message_id":"m","subject":"s","predicate":"p","object":"#;
    [check(text), check(&[opening, text, b"}"].concat())].contains(&true)
}
