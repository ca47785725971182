//! The memory that one client's unanswered requests may take.

use std::io;
use std::sync::Arc;

use bsfg_base::Code;
use bsfg_proto::{MESSAGE_BYTES_MAX, Refusal};
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const UNANSWERED_BYTES_MAX: usize = 64 << 20;

/// The room that a client has for requests.
#[derive(Clone)]
pub struct RequestBudget(Arc<Semaphore>);

/// One request's part of that room, until the last clone is dropped.
#[derive(Clone)]
pub struct Permit(Arc<Mutex<OwnedSemaphorePermit>>);

impl Default for RequestBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(UNANSWERED_BYTES_MAX)))
    }
}

impl RequestBudget {
    pub fn permit(&self) -> Permit {
        let nothing = self.0.clone().try_acquire_many_owned(0);
        Permit(Arc::new(Mutex::new(nothing.expect("it is never closed"))))
    }
}

impl Permit {
    /// Past the limit a request is refused. Were it to wait, its unread bytes would fill the
    /// connection's window, and so hold up the very requests that it waits for.
    pub fn grow_to(&self, bytes: usize) -> Result<(), Refusal> {
        let mut held = self.0.lock();
        let more = bytes.saturating_sub(held.num_permits()) as u32;
        let more = held.semaphore().clone().try_acquire_many_owned(more);
        more.map(|more| held.merge(more)).map_err(|_| {
            let why = format!(
                "this client's unanswered requests exceed the limit of {UNANSWERED_BYTES_MAX} bytes; send fewer at once"
            );
            Refusal::new(Code::Busy, why)
        })
    }

    pub fn grow_by(&self, bytes: usize) -> Result<(), Refusal> {
        let held = self.0.lock().num_permits();
        self.grow_to(held + bytes)
    }

    /// Grows as a body arrives. An upload holds only one message at a time.
    pub fn meter(self, body: Incoming) -> impl Body<Data = Bytes, Error = io::Error> + Send {
        let mut arrived = 0;
        StreamBody::new(BodyStream::new(body).map(move |frame| {
            let frame = frame.map_err(io::Error::other)?;
            arrived = MESSAGE_BYTES_MAX.min(arrived + frame.data_ref().map_or(0, Bytes::len));
            let grown = self.grow_to(arrived);
            grown.map_err(|refusal| io::Error::other(refusal.to_string()))?;
            Ok(frame)
        }))
    }
}
