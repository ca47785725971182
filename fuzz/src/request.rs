//! The scanner that weighs a request before it is decoded never misses what the decoder then finds.

use bsfg_gateway::api::weight::{FACT_BYTES, VALUE_BYTES, of_batch, of_json};
use bsfg_proto::{AppendFactsRequest, AppendFactsRequestView};
use buffa::MessageView;

pub fn run(bytes: &[u8]) -> bool {
    [as_protobuf(bytes), as_json(bytes)].contains(&true)
}

fn as_protobuf(bytes: &[u8]) -> bool {
    let (Ok(weight), Ok(request)) = (of_batch(bytes), AppendFactsRequestView::decode_view(bytes))
    else {
        return false;
    };
    let envelopes = request.facts.iter().map(|new| &new.envelope);
    let values = envelopes.map(|envelope| envelope.labels.len() + envelope.artifacts.len());
    assert_covers(weight, request.facts.len(), values.sum())
}

fn as_json(bytes: &[u8]) -> bool {
    let decoded = serde_json::from_slice::<AppendFactsRequest>(bytes);
    let (Ok(weight), Ok(request)) = (of_json(bytes), decoded) else {
        return false;
    };
    let envelopes = request.facts.iter().map(|new| &new.envelope);
    let values = envelopes.map(|envelope| envelope.labels.len() + envelope.artifacts.len());
    assert_covers(weight, request.facts.len(), values.sum())
}

fn assert_covers(weight: usize, facts: usize, values: usize) -> bool {
    assert!(
        weight >= facts * FACT_BYTES + values * VALUE_BYTES,
        "{facts} facts with {values} labels and artifacts weighed {weight} bytes"
    );
    facts > 0
}
