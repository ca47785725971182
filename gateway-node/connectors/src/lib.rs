//! Ways for facts to get in and out with no code. They reach a zone only through its API.
//! Nothing in this crate is promised to other programs.
//!
//! A kind implements `Source` or `Sink`, and has a line in `kinds.rs`. The rest is in `runtime`.

mod dial;
mod equipment;
mod exec;
mod folder;
pub mod formats;
mod http;
mod keys;
mod kinds;
mod mapping;
mod modbus;
pub mod mqtt;
mod opcua;
mod postgres;
mod runtime;

pub use self::kinds::{browse, configured};
pub use self::runtime::{Connector, OnFault};
