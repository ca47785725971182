//! Takes a page of facts apart, so that it packs a quarter smaller.
//!
//! Tags are random, and would spoil the code for the text around them, so they go in front as they
//! are. The rest is the message's header, and then a [`Row`] for each fact.

use bsfg_core::peer::message::{Body, Message, Reply};
use bsfg_core::peer::page::{Entries, Entry};
use bsfg_core::position::Tag;
use serde::{Deserialize, Serialize};

use crate::limits::FRAME_BYTES_MAX;

/// What a fact begins with: its version and `produced_at_unix_ms`.
type Start = (u8, Option<u64>);

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    version: u8,
    /// From the last fact that had a time.
    step_ms: Option<i64>,
    #[serde(borrow)]
    rest: &'a serde_bytes::Bytes,
}

/// The tags, with their length, and the rest. Nothing unless it is a page with only facts in it.
pub fn take_apart(page: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (Message { body, .. }, entries) = Message::decode(page).ok()?;
    if !matches!(body, Body::Reply(Reply::Page { .. })) {
        return None;
    }
    let (mut tags, mut rows, mut last_ms) = (Vec::new(), Vec::with_capacity(page.len()), 0);
    rows.extend(&page[..page.len() - entries.len()]);
    for entry in Entries::new(entries) {
        let Ok(Entry::Fact { tag, fact }) = entry else {
            return None;
        };
        let ((version, at_ms), rest): (Start, _) = postcard::take_from_bytes(fact).ok()?;
        // A padded number would not come back as it was.
        let start = postcard::to_slice(&(version, at_ms), &mut [0; 16])
            .ok()?
            .len();
        (start + rest.len() == fact.len()).then_some(())?;
        let step = |at_ms: u64| at_ms.wrapping_sub(std::mem::replace(&mut last_ms, at_ms)) as i64;
        let row = Row {
            version,
            step_ms: at_ms.map(step),
            rest: rest.into(),
        };
        postcard::to_io(&row, &mut rows).ok()?;
        tags.extend(tag.0);
    }
    Some((postcard::to_stdvec(&tags).ok()?, rows))
}

pub fn put_together(tags: &[u8], rest: &[u8]) -> Option<Vec<u8>> {
    let (_, mut rows) = Message::decode(rest).ok()?;
    let mut page = Vec::with_capacity(FRAME_BYTES_MAX.min(rest.len() + 2 * tags.len()));
    page.extend(&rest[..rest.len() - rows.len()]);
    let (mut fact, mut last_ms) = (Vec::new(), 0u64);
    for tag in tags.chunks(size_of::<Tag>()) {
        let row: Row<'_>;
        (row, rows) = postcard::take_from_bytes(rows).ok()?;
        last_ms = last_ms.wrapping_add_signed(row.step_ms.unwrap_or(0));
        fact.clear();
        let start: Start = (row.version, row.step_ms.map(|_| last_ms));
        postcard::to_io(&start, &mut fact).ok()?;
        fact.extend_from_slice(row.rest);
        let tag = Tag(tag.try_into().ok()?);
        postcard::to_io(&Entry::Fact { tag, fact: &fact }, &mut page).ok()?;
        if page.len() > FRAME_BYTES_MAX {
            return None;
        }
    }
    rows.is_empty().then_some(page)
}
