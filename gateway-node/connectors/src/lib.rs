//! Ways for facts to get in and out with no code. They reach a zone only through its API.
//! Nothing in this crate is promised to other programs.
//!
//! A kind implements `Source` or `Sink`, and has a line in `kinds.rs`. The rest is in `runtime`.

mod dial;
mod exec;
mod folder;
pub mod formats;
mod http;
mod keys;
mod kinds;
mod mapping;
pub mod mqtt;
mod postgres;
mod runtime;

pub use self::kinds::configured;
pub use self::runtime::{Connector, OnFault};
