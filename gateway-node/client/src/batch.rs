//! `AppendFacts`, with the request encoded as the facts arrive.

use bsfg_core::fact::Draft;
use bsfg_proto::{self as proto, AppendFactsResponse, BATCH_HEADER, MESSAGE_BYTES_MAX, Refusal};
use buffa::Message;
use buffa::types::{put_string_field, put_uint64_field};
use connectrpc::ConnectError;
use connectrpc::client::{ClientTransport, full_body};
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};

use crate::{Client, Error};

/// Far enough below the gateway's limits that one more fact, however it is spelt, still fits.
const FULL_FACTS: usize = 5_000;
const FULL_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Batch {
    request: Vec<u8>,
    /// Where each fact ends in the request.
    ends: Vec<usize>,
    can_expire: bool,
}

/// Where a fact is, now that it is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// Its place in the log that it was routed to.
    pub offset: u64,
    /// Whether it was there already.
    pub duplicate: bool,
}

impl Batch {
    pub fn push(&mut self, draft: &Draft<'_>) {
        proto::facts::put_new(&mut self.request, draft);
        self.ends.push(self.request.len());
        self.can_expire |= draft.valid_for_ms.is_some();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// As an `AppendFactsRequest`.
    pub fn encoded(&self) -> &[u8] {
        &self.request
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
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

    /// The facts with these indexes.
    pub(crate) fn select(&self, indexes: &[usize]) -> Self {
        let mut part = Self {
            can_expire: self.can_expire,
            ..Self::default()
        };
        for &index in indexes {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
            part.request
                .extend_from_slice(&self.request[start..self.ends[index]]);
            part.ends.push(part.request.len());
        }
        part
    }

    pub fn is_full(&self) -> bool {
        self.len() >= FULL_FACTS || self.request.len() >= FULL_BYTES
    }
}

impl Client {
    /// Gives a result for each fact, in order. With a `number`, it is stored after the connection's
    /// earlier batches, even if those are still in flight, and only if they have been.
    pub async fn append(
        &self,
        stream: &str,
        batch: &Batch,
        number: Option<u64>,
    ) -> Result<Vec<Result<Appended, Refusal>>, Error> {
        if batch.can_expire {
            self.require("valid_for_ms").await?;
        }
        let mut request = Vec::with_capacity(batch.request.len() + stream.len() + 16);
        request.extend_from_slice(&batch.request);
        put_string_field(1, stream, &mut request);
        put_uint64_field(3, 1, &mut request);
        let results = self.post_append_facts(request, number).await?.results;
        if results.len() != batch.len() {
            return Err(Error::Unusable(
                "the gateway did not answer for every fact".into(),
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
