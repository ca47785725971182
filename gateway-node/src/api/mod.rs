//! The API's server side: Connect, gRPC and gRPC-Web on any byte stream.

mod append;
mod boundary;
mod budget;
mod guard;
mod names;
pub mod operator;
mod order;
mod page;
pub mod rights;
mod server;
pub mod socket;
pub mod weight;

use std::borrow::Cow;
use std::sync::Arc;

use bsfg_core::peer::page as limits;
use connectrpc::{ConnectError, RequestContext};
use tokio_util::sync::CancellationToken;

pub use self::order::BATCH_HEADER;
pub use self::server::{Api, user_name};
use crate::{proto, zone};

/// The most facts in a batch or a page.
pub const PAGE_FACTS_MAX: u32 = limits::PAGE_FACTS_MAX as u32;
/// The largest message on the wire. It leaves a batch of 4 MiB room for JSON's escapes.
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// HTTP/2's flow-control window: a whole batch or page fits.
pub const WINDOW_BYTES: u32 = 4 << 20;
/// About the longest message that a refusal has.
const REFUSAL_BYTES_MAX: usize = 4 << 10;

/// What the calls on one connection share. Every request's extensions hold it.
struct Session {
    caller: Caller,
    sequence: order::Sequence,
    unread: page::Unread,
    /// Ends the fetches that are waiting for news, which would otherwise hold up the shutdown.
    shutdown: CancellationToken,
}

impl Session {
    fn of(extensions: &http::Extensions) -> &Self {
        let session: Option<&Arc<Self>> = extensions.get();
        session.expect("set on every connection")
    }
}

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A user of this machine, who may do anything since the socket's permissions let them in.
    Local { user: String },
    /// One of the configuration's `clients`, authenticated by TLS.
    Client { name: String },
}

impl Caller {
    /// What `appended_by` records.
    pub fn name(&self) -> &str {
        match self {
            Self::Local { user } => user,
            Self::Client { name } => name,
        }
    }
}

pub fn caller(context: &RequestContext) -> &Caller {
    &Session::of(context.extensions()).caller
}

/// The refusal for a check in [`rights`] that failed.
pub fn forbidden(why: String) -> proto::Refusal {
    proto::Refusal::new("forbidden", abridge(&why))
}

/// Cuts the middle out of a long message. Some quote the request, and a reply that nobody reads
/// is not counted against its caller. The end is kept, since it says what to do.
fn abridge(message: &str) -> Cow<'_, str> {
    if message.len() <= REFUSAL_BYTES_MAX {
        return message.into();
    }
    let start = &message[..message.floor_char_boundary(REFUSAL_BYTES_MAX / 2)];
    let end = &message[message.ceil_char_boundary(message.len() - REFUSAL_BYTES_MAX / 2)..];
    format!("{start} ... {end}").into()
}

impl From<zone::Refusal> for proto::Refusal {
    fn from(refusal: zone::Refusal) -> Self {
        Self::new(refusal.code(), abridge(refusal.message()))
    }
}

impl From<zone::Refusal> for ConnectError {
    fn from(refusal: zone::Refusal) -> Self {
        proto::Refusal::from(refusal).into()
    }
}
