//! The API's server side: Connect, gRPC and gRPC-Web on any byte stream.

mod append;
mod boundary;
mod budget;
mod connectors;
mod consume;
mod guard;
pub mod health;
mod names;
mod objects;
mod operator;
mod order;
mod page;
mod quarantine;
mod rest;
mod rights;
mod server;

pub mod weight;

use std::borrow::Cow;
use std::sync::Arc;

use bsfg_base::{Code, Refusal};
use bsfg_core::peer::page as limits;
use bsfg_proto as proto;
use bsfg_zone::{LogRef, Reader};
use connectrpc::{ConnectError, RequestContext};
use tokio_util::sync::CancellationToken;

pub use self::operator::Reload;
pub use self::server::Api;

/// What the calls on one connection share. Every request's extensions hold it.
struct ConnectionState {
    caller: Caller,
    sequence: order::Sequence,
    replies: page::ReplyBudget,
    session: bsfg_zone::Session,
    /// Ends the fetches that are waiting for news, which would otherwise hold up the shutdown.
    shutdown: CancellationToken,
}

impl ConnectionState {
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
    /// What `appended_by` records. No user's name has a colon.
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Local { user } => user.into(),
            Self::Client { name } => format!("client:{name}").into(),
        }
    }

    pub fn client(&self) -> Option<&str> {
        match self {
            Self::Local { .. } => None,
            Self::Client { name } => Some(name),
        }
    }

    fn reader(&self, log: LogRef, name: &str) -> Reader {
        Reader {
            log,
            name: name.into(),
            by: self.name().into(),
            owner: self.client().unwrap_or_default().into(),
        }
    }
}

fn caller(context: &RequestContext) -> &Caller {
    &ConnectionState::of(context.extensions()).caller
}

/// The refusal for a check in [`rights`] that failed.
fn forbidden(why: String) -> proto::Refusal {
    proto::Refusal::new(Code::Forbidden, why)
}

/// A zone's refusal, as a failed call.
fn refused(refusal: Refusal) -> ConnectError {
    proto::Refusal::from(refusal).into()
}
