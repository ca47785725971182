//! What a request will take once it is decoded, found without decoding it. An empty fact is two
//! bytes on the wire, and hundreds in memory.

use bsfg_proto::Refusal;
use buffa::encoding::{Tag, WireType, skip_field};
use buffa::types::borrow_bytes;

use super::append::too_large;
use super::limits::{PAGE_BYTES_MAX, PAGE_FACTS_MAX};

/// A fact is at most five: itself, its envelope, its labels, its artifacts and its assertion.
const JSON_CONTAINERS_MAX: usize = 2 + 5 * PAGE_FACTS_MAX;
/// A fact has at most 16 fields, 32 labels and 32 artifacts.
const VALUES_MAX: usize = 80 * PAGE_FACTS_MAX;
/// A fact's view, with its result.
pub const FACT_BYTES: usize = 512;
pub const VALUE_BYTES: usize = 32;
/// The numbers of `AppendFactsRequest.facts` and `NewFact.envelope`.
const FACTS: u32 = 2;
const ENVELOPE: u32 = 1;

/// For any request in JSON. The decoder takes an array for a message too.
pub fn of_json(text: &[u8]) -> Result<usize, Refusal> {
    let (mut containers, mut values) = (0, 0);
    let (mut bytes, mut is_in_string) = (text.iter(), false);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => containers += 1,
            (b',', false) => values += 1,
            _ => {}
        }
    }
    let fits = containers <= JSON_CONTAINERS_MAX && values <= VALUES_MAX;
    let weight = containers * FACT_BYTES + values * VALUE_BYTES;
    fits.then_some(weight).ok_or_else(too_large)
}

/// For an `AppendFactsRequest` in protobuf.
pub fn of_batch(message: &[u8]) -> Result<usize, Refusal> {
    if message.len() > PAGE_BYTES_MAX {
        return Err(too_large());
    }
    let facts = || nested(message, FACTS);
    let envelopes = facts().flat_map(|fact| nested(fact, ENVELOPE));
    let (facts, values) = (facts().count(), envelopes.flat_map(fields).count());
    let fits = facts <= PAGE_FACTS_MAX && values <= VALUES_MAX;
    let weight = facts * FACT_BYTES + values * VALUE_BYTES;
    fits.then_some(weight).ok_or_else(too_large)
}

fn nested(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |(found, bytes)| (found == number).then_some(bytes))
}

/// Each field's number, and its bytes if it has a length. They end where the decoder will fail.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let tag = Tag::decode(&mut message).ok()?;
        let bytes = match tag.wire_type() {
            WireType::LengthDelimited => borrow_bytes(&mut message).ok()?,
            _ => skip_field(tag, &mut message).map(|()| &[][..]).ok()?,
        };
        Some((tag.field_number(), bytes))
    })
}

#[cfg(test)]
mod tests {
    use bsfg_core::fact::Draft;
    use serde_json::json;

    use super::*;

    #[test]
    fn in_json_only_structure_counts_and_the_largest_batch_passes() {
        let weigh =
            |fact, count| of_json(json!({ "facts": vec![fact; count] }).to_string().as_bytes());
        let object = r#"[{},{"a":"\\"},{},{"b":"\""},{}]"#;
        let envelope = json!({"labels": {"a": "b"}, "artifacts": []});
        let fact = json!({"envelope": envelope, "fact": {"objectJson": object}});
        assert!(weigh(fact.clone(), 10_000).is_ok());
        assert!(weigh(fact, 10_001).is_err());
        assert!(weigh(json!({}), 60_000).is_err());
        assert!(weigh(json!([]), 60_000).is_err());
        assert!(weigh(json!({"envelope": {"artifacts": vec![""; 900_000]}}), 1).is_err());
    }

    #[test]
    fn in_protobuf_facts_and_their_labels_count() {
        let weigh = |labels, count| {
            let (mut draft, mut fact) = (Draft::new("", "", "", ""), Vec::new());
            let labels = vec![("", ""); labels];
            draft.labels = &labels;
            bsfg_proto::facts::put_new(&mut fact, &draft);
            of_batch(&fact.repeat(count))
        };
        assert!(weigh(32, 10_000).unwrap() > 10_000 * (FACT_BYTES + 32 * VALUE_BYTES));
        assert!(weigh(0, 10_001).is_err());
        assert!(weigh(700_000, 1).is_err());
    }
}
