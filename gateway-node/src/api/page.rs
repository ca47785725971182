//! A page as a reply, counted against its caller until the last byte has been sent.

use std::sync::Arc;

use bsfg_base::Refusal;
use bsfg_core::position::Gap;
use bsfg_proto::{self as proto, FetchFactsResponse};
use bsfg_zone::{Fetch, Page, StoredFact, Zone};
use buffa::Message;
use bytes::Bytes;
use connectrpc::{CodecFormat, ConnectError, Encodable, PreEncoded};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::limits;

const UNREAD_BYTES_MAX: usize = 16 << 20;
/// The most that gRPC's clients take, unless they are told otherwise.
const REPLY_BYTES_MAX: usize = 4 << 20;
/// Room for a gap, and for the fields that end a reply.
const GAP_BYTES_MAX: usize = 40;
const TRAILER_BYTES_MAX: usize = 128;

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
        let mut message = Vec::with_capacity(page.bytes() + 40 * page.len() + TRAILER_BYTES_MAX);
        let room_bytes = REPLY_BYTES_MAX - TRAILER_BYTES_MAX - GAP_BYTES_MAX * page.gaps.len();
        let (mut end, mut last) = (page.position, page.position);
        for stored in page.facts() {
            let (
                StoredFact {
                    fact,
                    position,
                    stamp,
                },
                before,
            ) = (stored?, message.len());
            let place = (position.offset.0, stamp.committed_at_unix_ms.unwrap_or(0));
            let marks = [
                stamp.is_redelivered(),
                stamp.marks.is_proven(),
                stamp.marks.is_late(),
            ];
            proto::facts::put_stored(&mut message, &fact, place, marks);
            if message.len() > room_bytes {
                message.truncate(before);
                end = last;
                break;
            }
            last = position;
        }
        let gaps = page.gaps.iter().filter(|gap| gap.last <= end.offset);
        let rest = FetchFactsResponse {
            facts: Vec::new(),
            gaps: gaps.map(gap).collect(),
            position: end.to_string(),
            end_offset: end.offset.0,
            head_offset: page.head.0,
        };
        message.extend(rest.encode_to_vec());
        Ok(Self {
            message: message.into(),
            room: Arc::new(room),
        })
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
