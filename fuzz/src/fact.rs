//! A fact has one encoding: what decodes encodes to the same bytes.

use bsfg_core::fact::{Draft, Fact};

pub fn run(bytes: &[u8]) -> bool {
    let stored = Fact::decode_stored(bytes).map(|fact| format!("{fact:?}"));
    let Ok(fact) = Fact::decode(bytes) else {
        return false;
    };
    assert!(stored.is_ok() && fact.same_content(&fact));

    let labels: Vec<_> = fact.labels().collect();
    let artifacts: Vec<_> = fact.artifacts().collect();
    let (id, object) = (fact.message_id(), fact.object_json());
    let mut draft = Draft::new(id, fact.subject(), fact.predicate(), object);
    (draft.from_zone, draft.to_zone) = (Some(fact.from_zone()), Some(fact.to_zone()));
    (draft.labels, draft.artifacts) = (&labels, &artifacts);
    draft.produced_at_unix_ms = fact.produced_at_unix_ms();
    draft.appended_by = fact.appended_by();
    draft.correlation_id = fact.correlation_id();
    draft.causation_id = fact.causation_id();
    draft.object_schema = fact.object_schema();
    draft.object_media_type = fact.object_media_type();

    let mut out = vec![0; bytes.len()];
    let again = draft.encode(&mut out, &mut []).expect("the fact encodes");
    // All that a draft cannot say is the extensions of later releases, which come last.
    let unknown = bytes.strip_prefix(again.as_bytes());
    let is_same = unknown.expect("the same bytes").is_empty();
    assert_eq!(again.same_content(&fact), is_same);
    true
}
