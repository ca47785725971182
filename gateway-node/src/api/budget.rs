//! The memory that one request, and all of one client's unanswered requests, may take.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};

use bsfg_base::Code;
use bsfg_proto::{MESSAGE_BYTES_MAX, Refusal};
use bytes::Bytes;
use connectrpc::{ConnectError, ConnectRpcBody, ConnectRpcService};
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::Service;

use super::rest::Rest;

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
}

pub fn too_large() -> Refusal {
    let why =
        format!("the request exceeds the limit of {MESSAGE_BYTES_MAX} bytes; send smaller batches");
    Refusal::new(Code::TooLarge, why)
}

/// Calls `service` with a body that is charged as it arrives. If that passes a limit, the answer is
/// our refusal: the library's own could be mistaken for `stream_full`, or for a fault of the gateway's.
pub async fn call_metered(
    mut service: ConnectRpcService,
    mut request: http::Request<Incoming>,
    permit: Option<Permit>,
) -> Result<http::Response<ConnectRpcBody>, Infallible> {
    let is_upload = request.uri().path().ends_with("/PutObject");
    let content_type = request.headers().get(CONTENT_TYPE).cloned();
    if let Some(permit) = &permit {
        request.extensions_mut().insert(permit.clone());
    }
    let refused = Arc::new(OnceLock::new());
    let (mut arrived, refusal, charged) = (0, refused.clone(), permit.clone());
    let meter = move |frame: hyper::Result<Frame<Bytes>>| {
        let frame = frame.map_err(io::Error::other)?;
        arrived += frame.data_ref().map_or(0, Bytes::len);
        let grown = match &charged {
            _ if arrived > MESSAGE_BYTES_MAX && !is_upload => Err(too_large()),
            // An upload holds only one message at a time.
            Some(permit) => permit.grow_to(arrived.min(MESSAGE_BYTES_MAX)),
            None => Ok(()),
        };
        grown.map_err(|why| io::Error::other(refusal.get_or_init(|| why).to_string()))?;
        io::Result::Ok(frame)
    };
    let rest = Rest::default();
    let request = request.map(|body| StreamBody::new(rest.frames(body).map(meter)));
    let response = service.call(request).await?;
    drop(permit);
    rest.discard().await;
    Ok(refused.get().map_or(response, |refusal| {
        let headers = content_type.map(|it| (CONTENT_TYPE, it));
        ConnectError::from(refusal.clone()).into_http_response(&headers.into_iter().collect())
    }))
}
