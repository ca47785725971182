//! A page as a reply, counted against its caller until the last byte has been sent.

use std::sync::Arc;

use bsfg_base::Refusal;
use bsfg_core::position::Gap;
use bsfg_core::zone::fetch::Fetched;
use bsfg_proto::facts::put_stored;
use bsfg_proto::{self as proto, FetchFactsResponse};
use bsfg_zone::{Encoding, Fetch, Page, Zone};
use buffa::Message;
use bytes::Bytes;
use connectrpc::{CodecFormat, ConnectError, Encodable, PreEncoded};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::limits;

const UNREAD_BYTES_MAX: usize = 16 << 20;
/// The most that gRPC's clients take, unless they are told otherwise.
const REPLY_BYTES_MAX: usize = 4 << 20;
/// Room for the fields that end a reply.
const TRAILER_BYTES_MAX: usize = 128;

pub const PROTOBUF: Encoding = Encoding {
    put,
    bytes_max: REPLY_BYTES_MAX - TRAILER_BYTES_MAX,
};

/// The room that a caller has for replies that it has not read.
#[derive(Clone)]
pub struct ReplyBudget(Arc<Semaphore>);

impl Default for ReplyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(UNREAD_BYTES_MAX)))
    }
}

pub struct Reply {
    message: Bytes,
    room: Arc<OwnedSemaphorePermit>,
}

impl ReplyBudget {
    /// Room is not held while waiting for news, or a few idle fetches would take it all.
    pub async fn fetch(&self, zone: &Zone, mut fetch: Fetch) -> Result<Reply, Refusal> {
        let page = zone.fetch(fetch.clone()).await?;
        let bytes = page.encoded().len() as u32;
        if let Ok(room) = self.0.clone().try_acquire_many_owned(bytes) {
            return Ok(Reply::new(&page, room));
        }
        drop(page);
        let room = self
            .0
            .clone()
            .acquire_many_owned(limits::PAGE_BYTES_MAX as u32)
            .await;
        fetch.wait = Default::default();
        let page = zone.fetch(fetch).await?;
        Ok(Reply::new(&page, room.expect("it is never closed")))
    }
}

impl Reply {
    fn new(page: &Page, room: OwnedSemaphorePermit) -> Self {
        let trailer = FetchFactsResponse {
            position: page.position.to_string(),
            end_offset: page.position.offset.0,
            head_offset: page.head.0,
            ..Default::default()
        };
        Self {
            message: [page.encoded(), &trailer.encode_to_vec()].concat().into(),
            room: Arc::new(room),
        }
    }
}

/// Adds a fact or a gap to an encoded `FetchFactsResponse`.
fn put(response: &mut Vec<u8>, item: &Fetched<'_>) {
    match item {
        Fetched::Fact(record, fact) => {
            let stamp = record.stamp;
            let committed_at = stamp.committed_at_unix_ms.unwrap_or(0);
            let marks = [
                stamp.is_redelivered(),
                stamp.marks.is_proven(),
                stamp.marks.is_late(),
            ];
            put_stored(
                response,
                fact,
                (record.position.offset.0, committed_at),
                marks,
            );
        }
        Fetched::Gap(missing) => {
            let only_gap = FetchFactsResponse {
                gaps: vec![gap(missing)],
                ..Default::default()
            };
            response.extend(only_gap.encode_to_vec());
        }
    }
}

pub fn gap(gap: &Gap) -> proto::Gap {
    proto::Gap {
        first_offset: gap.first.0,
        last_offset: gap.last.0,
        reason: gap.reason.name().to_owned(),
    }
}

impl Encodable<FetchFactsResponse> for Reply {
    fn encode(&self, codec: CodecFormat) -> Result<Bytes, ConnectError> {
        let message = PreEncoded::<FetchFactsResponse>::from_bytes_unchecked(self.message.clone());
        let bytes = Encodable::<FetchFactsResponse>::encode(&message, codec)?;
        Ok(Bytes::from_owner(Counted {
            bytes,
            _room: self.room.clone(),
        }))
    }
}

struct Counted {
    bytes: Bytes,
    _room: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
