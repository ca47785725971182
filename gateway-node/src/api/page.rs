//! A page as a reply, counted against its caller until the last byte has been sent.

use std::sync::Arc;

use bsfg_base::Refusal;
use bsfg_proto::{self as proto, FetchFactsResponse};
use bsfg_zone::{Fetch, Page, Zone};
use buffa::Message;
use bytes::Bytes;
use connectrpc::{CodecFormat, ConnectError, Encodable, PreEncoded};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::limits;

const UNREAD_BYTES_MAX: usize = 16 << 20;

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
        if let Ok(room) = self.0.clone().try_acquire_many_owned(page.bytes() as u32) {
            return Reply::new(&page, room);
        }
        drop(page);
        let room = self
            .0
            .clone()
            .acquire_many_owned(limits::PAGE_BYTES_MAX as u32)
            .await;
        fetch.wait = Default::default();
        Reply::new(&zone.fetch(fetch).await?, room.expect("it is never closed"))
    }
}

impl Reply {
    fn new(page: &Page, room: OwnedSemaphorePermit) -> Result<Self, Refusal> {
        let mut message = Vec::with_capacity(page.bytes() + 40 * page.len() + 128);
        for stored in page.facts() {
            let stored = stored?;
            proto::facts::put_stored(
                &mut message,
                &stored.fact,
                stored.offset.0,
                stored.committed_at_unix_ms,
            );
        }
        let gaps = page.gaps.iter().map(|gap| proto::Gap {
            first_offset: gap.first.0,
            last_offset: gap.last.0,
            reason: gap.reason.name().to_owned(),
        });
        let rest = FetchFactsResponse {
            facts: Vec::new(),
            gaps: gaps.collect(),
            position: page.position.to_string(),
            end_offset: page.position.offset.0,
            head_offset: page.head.0,
        };
        message.extend(rest.encode_to_vec());
        Ok(Self {
            message: message.into(),
            room: Arc::new(room),
        })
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
