//! The unread rest of a request that was refused before its body.
//!
//! An answer that overtakes its request resets the HTTP/2 stream, and some clients, curl among
//! them, then show the reset in place of the refusal. So a short rest is read first.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, stream};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming};
use parking_lot::Mutex;
use tokio::time::timeout;

const BYTES_MAX: usize = 64 << 10;
const TIME_MAX: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Rest(Arc<Mutex<Option<Incoming>>>);

impl Rest {
    /// Keeps `body`, and lends its frames to the service.
    pub fn frames(
        &self,
        body: Incoming,
    ) -> impl Stream<Item = hyper::Result<Frame<Bytes>>> + Unpin + use<> {
        *self.0.lock() = Some(body);
        let shared = self.0.clone();
        stream::poll_fn(move |context| {
            let mut body = shared.lock();
            Pin::new(body.as_mut().expect("it is taken only from its last owner"))
                .poll_frame(context)
        })
    }

    /// Does nothing while the service still reads.
    pub async fn discard(self) {
        let body = Arc::into_inner(self.0).and_then(Mutex::into_inner);
        if let Some(body) = body.filter(|body| !body.is_end_stream()) {
            let mut rest = Limited::new(body, BYTES_MAX);
            let read = async { while let Some(Ok(_)) = rest.frame().await {} };
            _ = timeout(TIME_MAX, read).await;
        }
    }
}
