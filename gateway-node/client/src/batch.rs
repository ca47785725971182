//! `AppendFacts`, with the request encoded as the facts arrive.

use bsfg_core::fact::Draft;
use bsfg_proto::{self as proto, AppendFactsResponse, BATCH_HEADER, MESSAGE_BYTES_MAX, Refusal};
use buffa::Message;
use buffa::types::put_string_field;
use connectrpc::ConnectError;
use connectrpc::client::{ClientTransport, full_body};
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};

use crate::Client;

/// Far enough below the gateway's limits that one more fact, however it is spelt, still fits.
const FULL_FACTS: usize = 5_000;
const FULL_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Batch {
    request: Vec<u8>,
    len: usize,
    number: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub offset: u64,
    pub duplicate: bool,
}

impl Batch {
    pub fn push(&mut self, draft: &Draft<'_>) {
        proto::facts::put_new(&mut self.request, draft);
        self.len += 1;
    }

    /// Leaves an empty batch with the same room, since growing each anew fragments the heap.
    pub fn take(&mut self) -> Self {
        let request = Vec::with_capacity(self.request.capacity());
        std::mem::replace(
            self,
            Self {
                request,
                ..Self::default()
            },
        )
    }

    pub fn extend(&mut self, other: &Self) {
        self.request.extend_from_slice(&other.request);
        self.len += other.len;
    }

    /// Has it stored after the `last` batches that were numbered on its connection, even if they are
    /// still in flight.
    pub fn follow(&mut self, last: &mut u64) {
        // An empty batch is never sent.
        if self.len > 0 {
            *last += 1;
            self.number = Some(*last);
        }
    }

    pub fn is_full(&self) -> bool {
        self.len >= FULL_FACTS || self.request.len() >= FULL_BYTES
    }
}

impl Client {
    /// Gives a result for each fact, in order. A refusal of them all that may pass counts as one of each.
    pub async fn append(
        &self,
        stream: &str,
        mut batch: Batch,
    ) -> Result<Vec<Result<Appended, Refusal>>, ConnectError> {
        if batch.len == 0 {
            return Ok(Vec::new());
        }
        put_string_field(1, stream, &mut batch.request);
        let results = match self.post_append_facts(batch.request, batch.number).await {
            Ok(response) => response.results,
            Err(error) => {
                let refusal = Refusal::of(&error)
                    .filter(Refusal::is_temporary)
                    .ok_or(error)?;
                return Ok(vec![Err(refusal); batch.len]);
            }
        };
        if results.len() != batch.len {
            return Err(ConnectError::internal(
                "the gateway did not answer for every fact",
            ));
        }
        let results = results
            .into_iter()
            .map(|mut result| match result.refusal.take() {
                Some(refusal) => Err(refusal),
                None => Ok(Appended {
                    offset: result.offset,
                    duplicate: result.duplicate,
                }),
            });
        Ok(results.collect())
    }

    /// The generated client takes only an owned message, at several allocations a fact.
    async fn post_append_facts(
        &self,
        body: Vec<u8>,
        number: Option<u64>,
    ) -> Result<AppendFactsResponse, ConnectError> {
        let mut request =
            http::Request::post("http://localhost/bsfg.v1.BoundaryService/AppendFacts")
                .header(CONTENT_TYPE, "application/proto")
                .body(full_body(body.into()))
                .expect("a valid request");
        if let Some(number) = number {
            request.headers_mut().insert(BATCH_HEADER, number.into());
        }
        let (head, body) = self.transport.send(request).await?.into_parts();
        let body = Limited::new(body, MESSAGE_BYTES_MAX).collect().await;
        let body = body.map_err(|_| super::connect::lost())?.to_bytes();
        let garbled = || ConnectError::internal(format!("unreadable reply ({})", head.status));
        if head.status.is_success() {
            AppendFactsResponse::decode_from_slice(&body).map_err(|_| garbled())
        } else {
            Err(serde_json::from_slice(&body).unwrap_or_else(|_| garbled()))
        }
    }
}
