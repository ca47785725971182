//! What two gateways say on the channel that carries one artifact.
//!
//! The receiver sends a [`Request`], with a siding's slot after it if the fact is in one, and then
//! any number of [`Credit`]s. The source answers
//! [`Reply::Found`], and then [`Reply::Bytes`] until the end. A refusal can come in place of either.

use anyhow::Context;
use bsfg_base::names::StreamName;
use bsfg_core::Offset;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// With `offset`, the fact in the receiver's outbox that gives it the right to ask.
    pub stream: StreamName,
    pub offset: Offset,
    pub digest: [u8; 32],
    /// The first byte wanted.
    pub from: u64,
    pub credit: Credit,
    /// What came last time did not match the digest, so the source should check its copy first.
    pub is_in_doubt: bool,
}

/// The source sends no byte at or past this.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Credit(pub u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Reply {
    Found {
        size: u64,
    },
    /// The rest of the message is the next bytes.
    Bytes,
    /// The source is still reading its copy through.
    Checking,
    /// The source has no sound copy.
    Lost,
    /// The outbox has no such fact, or no longer.
    NotListed,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("messages are plain data")
}

/// A message, and the bytes after it.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).context("the peer sent a malformed message")
}
