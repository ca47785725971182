//! Appends and consumes facts through a BSFG gateway, over its socket or over mutual TLS.
//!
//! A [`Gateway`] connects when it is first used. It rides out restarts, moves to a standby and waits
//! for room in a full log, since every call is safe to repeat. It needs a Tokio runtime.
//!
//! ```no_run
//! use bsfg_client::{Error, Fact, Gateway};
//! use serde_json::json;
//!
//! # async fn example() -> Result<(), Error> {
//! let gateway = Gateway::local("plant");
//! let mut report = Fact::new("B7-report", "Enterprise", "batch:B7", "reported", json!({"pages": 3}))?;
//! gateway.attach(&mut report, "B7.pdf").await?;
//! gateway.append(&report).await?;
//!
//! let orders = gateway.consumer("mes").predicate("order_released");
//! orders
//!     .run(async |order| {
//!         gateway.answer(&order, "mes", "accepted_by", json!({})).await?;
//!         Ok::<_, Error>(())
//!     })
//!     .await
//! # }
//! ```
//!
//! The hidden items are shared with our own commands, and change without notice.

mod append;
mod artifact;
mod batch;
mod connect;
mod consumer;
mod error;
mod fact;
mod gateway;
mod lease;
mod lines;
mod notice;
mod remote;

pub use batch::Appended;
pub use consumer::Consumer;
pub use error::Error;
pub use fact::Fact;
pub use gateway::Gateway;
pub use notice::{Gap, Notice};
#[doc(hidden)]
pub use {
    append::Sending,
    artifact::file_labels,
    batch::Batch,
    bsfg_proto as proto,
    connect::{Client, NotRunning, Remote, Transport, connect, connect_local},
    consumer::Page,
    error::explain,
    lines::LineWriter,
    remote::dial_api,
};
