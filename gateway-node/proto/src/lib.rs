//! The messages, servers and clients of package `bsfg.v1`, generated from its `.proto` files, and the
//! JSON documents that the operator's calls return.

pub mod facts;
mod filter;
mod refusal;
pub mod status;
pub mod trace;

mod generated {
    connectrpc::include_generated!();
}

pub use generated::bsfg::v1::*;
pub use generated::grpc::health::v1 as health;

/// The most facts in a batch or a page.
pub const PAGE_FACTS_MAX: u32 = bsfg_core::peer::page::PAGE_FACTS_MAX as u32;
/// The largest message on the wire. It leaves a batch of 4 MiB room for JSON's escapes.
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// HTTP/2's flow-control window: a whole batch or page fits.
pub const WINDOW_BYTES: u32 = 4 << 20;
pub const BATCH_HEADER: &str = "bsfg-batch";
/// How much of an artifact one message carries.
pub const CHUNK_BYTES: usize = 256 << 10;
