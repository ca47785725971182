//! What one client's requests may cost the gateway before they have been checked.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{MESSAGE_BYTES_MAX, limits};
use crate::proto::Refusal;

const IN_FLIGHT_BYTES_MAX: usize = 64 << 20;
/// A fact is at most four: itself, its envelope, its labels and its assertion.
const JSON_OBJECTS_MAX: usize = 1 + 4 * limits::PAGE_FACTS_MAX;
/// A fact has at most 16 fields, 32 labels and 32 artifacts.
const JSON_VALUES_MAX: usize = 80 * limits::PAGE_FACTS_MAX;

/// The room that a client has for requests that are not yet answered.
#[derive(Clone)]
pub struct Unanswered(Arc<Semaphore>);

/// One request's share of that room.
pub type Share = Arc<Mutex<Option<OwnedSemaphorePermit>>>;

impl Default for Unanswered {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(IN_FLIGHT_BYTES_MAX)))
    }
}

impl Unanswered {
    /// Past the limit a request is refused. Were it to wait, its unread bytes would fill the
    /// connection's window, and so hold up the very requests that it waits for.
    pub fn check(&self, bytes: usize) -> Result<(), Refusal> {
        let fits = bytes <= self.0.available_permits();
        fits.then_some(()).ok_or_else(refusal)
    }

    /// Adds a body's bytes to `share` as they arrive. An upload holds one message at a time.
    pub fn charge(
        self,
        body: Incoming,
        share: Share,
    ) -> impl Body<Data = Bytes, Error = io::Error> + Send + 'static {
        StreamBody::new(BodyStream::new(body).map(move |frame| {
            let (frame, mut share) = (frame.map_err(io::Error::other)?, share.lock());
            let held = share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
            let bytes = frame.data_ref().map_or(0, Bytes::len);
            let more = bytes.min(MESSAGE_BYTES_MAX - held) as u32;
            let more = self.0.clone().try_acquire_many_owned(more);
            let mut more = more.map_err(|_| io::Error::other(refusal().to_string()))?;
            if let Some(held) = share.take() {
                more.merge(held);
            }
            *share = Some(more);
            Ok(frame)
        }))
    }
}

fn refusal() -> Refusal {
    let why = format!(
        "this client's unanswered requests exceed the limit of {IN_FLIGHT_BYTES_MAX} bytes; send fewer at once"
    );
    Refusal::new("too_large", why)
}

/// Refuses JSON with more in it than any batch has. Decoded, `{}` takes a hundred times its size.
pub fn check_json(text: &[u8]) -> Result<(), Refusal> {
    let (mut objects, mut values) = (0, 0);
    let (mut bytes, mut is_in_string) = (text.iter(), false);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => objects += 1,
            (b',', false) => values += 1,
            _ => {}
        }
    }
    let fits = objects <= JSON_OBJECTS_MAX && values <= JSON_VALUES_MAX;
    fits.then_some(()).ok_or_else(super::append::too_large)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(fact: serde_json::Value, count: usize) -> Result<(), Refusal> {
        check_json(json!({ "facts": vec![fact; count] }).to_string().as_bytes())
    }

    #[test]
    fn only_structure_counts_and_the_largest_batch_passes() {
        let object = r#"[{},{"a":"\\"},{},{"b":"\""},{}]"#;
        let fact = json!({"envelope": {"labels": {"a": "b"}}, "fact": {"objectJson": object}});
        assert!(check(fact.clone(), 10_000).is_ok());
        assert!(check(fact, 10_001).is_err());
        assert!(check(json!({}), 50_000).is_err());
        assert!(check(json!({"envelope": {"artifacts": vec![""; 900_000]}}), 1).is_err());
    }
}
