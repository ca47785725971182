//! Facts to and from their protobuf form, without copying them into owned messages on the way.

use bsfg_core::fact::{Digest, Draft, FACT_BYTES_MAX, Fact, FactError};
use buffa::encoding::varint_len;
use buffa::types::{put_len_delimited_header, put_string_field, put_uint64_field};

use crate::{EnvelopeView, FactView};

/// Calls `then` with the draft that a message holds.
pub fn with_draft<T>(
    envelope: &EnvelopeView<'_>,
    fact: &FactView<'_>,
    then: impl FnOnce(Draft<'_>) -> Result<T, FactError>,
) -> Result<T, FactError> {
    let labels: Vec<_> = envelope.labels.iter().copied().collect();
    let artifacts = envelope.artifacts.iter().map(|digest| digest.parse());
    let artifacts: Vec<Digest> = artifacts.collect::<Result<_, _>>()?;
    let mut draft = Draft::new(
        envelope.message_id,
        fact.subject,
        fact.predicate,
        fact.object_json,
    );
    draft.from_zone = Some(envelope.from_zone);
    draft.to_zone = Some(envelope.to_zone);
    draft.produced_at_unix_ms = envelope.produced_at_unix_ms;
    draft.valid_for_ms = envelope.valid_for_ms;
    draft.correlation_id = envelope.correlation_id;
    draft.causation_id = envelope.causation_id;
    draft.object_schema = envelope.object_schema;
    draft.object_media_type = envelope.object_media_type;
    draft.appended_by = envelope.appended_by;
    draft.labels = &labels;
    draft.artifacts = &artifacts;
    then(draft)
}

/// The memory in which drafts become facts, one after another.
pub struct Encoder {
    out: Vec<u8>,
    scratch: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            out: vec![0; FACT_BYTES_MAX],
            scratch: vec![0; 2 * FACT_BYTES_MAX],
        }
    }
}

impl Encoder {
    pub fn encode(&mut self, draft: &Draft<'_>) -> Result<Fact<'_>, FactError> {
        draft.encode(&mut self.out, &mut self.scratch)
    }
}

/// Adds `draft` to the `facts` of an encoded `AppendFactsRequest`.
pub fn put_new(request: &mut Vec<u8>, draft: &Draft<'_>) {
    nested(request, 2, |out| put_envelope_and_fact(out, draft));
}

/// Adds `fact` to the `facts` of an encoded `FetchFactsResponse`. The marks are `redelivered`,
/// `proven` and `late`.
pub fn put_stored(
    response: &mut Vec<u8>,
    fact: &Fact<'_>,
    (offset, committed_at_unix_ms): (u64, u64),
    marks: [bool; 3],
) {
    let (labels, artifacts): (Vec<_>, Vec<_>) =
        (fact.labels().collect(), fact.artifacts().collect());
    let mut draft = Draft::new(
        fact.message_id(),
        fact.subject(),
        fact.predicate(),
        fact.object_json(),
    );
    draft.from_zone = Some(fact.from_zone());
    draft.to_zone = Some(fact.to_zone());
    draft.produced_at_unix_ms = fact.produced_at_unix_ms();
    draft.valid_for_ms = fact.valid_for_ms();
    draft.correlation_id = fact.correlation_id();
    draft.causation_id = fact.causation_id();
    draft.object_schema = fact.object_schema();
    draft.object_media_type = fact.object_media_type();
    draft.appended_by = fact.appended_by();
    draft.labels = &labels;
    draft.artifacts = &artifacts;
    nested(response, 1, |out| {
        put_envelope_and_fact(out, &draft);
        put_uint64_field(3, offset, out);
        put_uint64_field(4, committed_at_unix_ms, out);
        for (number, _) in (5..).zip(marks).filter(|&(_, is_set)| is_set) {
            put_uint64_field(number, 1, out);
        }
    });
}

/// The numbers are those of `boundary.proto`; a test holds them to the generated code.
fn put_envelope_and_fact(out: &mut Vec<u8>, draft: &Draft<'_>) {
    nested(out, 1, |out| {
        put_string_field(1, draft.message_id, out);
        for (number, text) in [
            (2, draft.from_zone),
            (3, draft.to_zone),
            (5, draft.correlation_id),
            (6, draft.causation_id),
            (7, draft.object_schema),
            (8, draft.object_media_type),
            (11, draft.appended_by),
        ] {
            if let Some(text) = text {
                put_string_field(number, text, out);
            }
        }
        for (number, time) in [(4, draft.produced_at_unix_ms), (12, draft.valid_for_ms)] {
            if let Some(time) = time {
                put_uint64_field(number, time, out);
            }
        }
        for (name, value) in draft.labels {
            put_texts(out, 9, [name, value]);
        }
        for digest in draft.artifacts {
            put_string_field(10, &digest.to_string(), out);
        }
    });
    put_texts(out, 2, [draft.subject, draft.predicate, draft.object_json]);
}

/// A message whose fields, from 1, are all text.
fn put_texts<const N: usize>(out: &mut Vec<u8>, number: u32, texts: [&str; N]) {
    let field_len = |text: &str| 1 + varint_len(text.len() as u64) + text.len();
    put_len_delimited_header(
        number,
        texts.map(field_len).iter().sum::<usize>() as u64,
        out,
    );
    for (number, text) in (1..).zip(texts) {
        put_string_field(number, text, out);
    }
}

/// A message whose length is known only once it is written.
fn nested(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let end = out.len();
    put_len_delimited_header(number, (end - start) as u64, out);
    let header_len = out.len() - end;
    out[start..].rotate_right(header_len);
}

#[cfg(test)]
mod tests {
    use buffa::{Message, MessageView};
    use serde_json::json;

    use super::*;
    use crate::AppendFactsRequestView;
    use crate::FetchFactsResponse;

    #[test]
    fn every_field_survives_the_request_and_the_response() {
        let digest = Digest([7; 32]);
        let (digests, object) = ([digest], format!("\"{}\"", "x".repeat(200)));
        let mut draft = Draft::new("id", "subject", "predicate", &object);
        draft.from_zone = Some("A");
        draft.to_zone = Some("B");
        draft.produced_at_unix_ms = Some(0);
        draft.valid_for_ms = Some(60);
        draft.correlation_id = Some("work");
        draft.causation_id = Some("cause");
        draft.object_schema = Some("schema");
        draft.object_media_type = Some("type");
        draft.appended_by = Some("ann");
        draft.labels = &[("a", "1"), ("b", "")];
        draft.artifacts = &digests;

        let mut request = Vec::new();
        put_new(&mut request, &draft);
        let request = AppendFactsRequestView::decode_view(&request).unwrap();
        let new = &request.facts[0];
        assert_eq!(
            with_draft(&new.envelope, &new.fact, |read| Ok(read == draft)),
            Ok(true)
        );

        let mut response = Vec::new();
        put_stored(
            &mut response,
            &Encoder::default().encode(&draft).unwrap(),
            (300, 9),
            [true, false, false],
        );
        let response = FetchFactsResponse::decode_from_slice(&response).unwrap();
        let envelope = json!({
            "messageId": "id", "fromZone": "A", "toZone": "B", "producedAtUnixMs": "0",
            "correlationId": "work", "causationId": "cause", "objectSchema": "schema",
            "objectMediaType": "type", "appendedBy": "ann", "validForMs": "60",
            "labels": {"a": "1", "b": ""}, "artifacts": [digest.to_string()],
        });
        let fact = json!({"subject": "subject", "predicate": "predicate", "objectJson": object});
        assert_eq!(
            serde_json::to_value(&response.facts).unwrap(),
            json!([{"envelope": envelope, "fact": fact, "offset": "300", "committedAtUnixMs": "9", "redelivered": true}])
        );
    }
}
