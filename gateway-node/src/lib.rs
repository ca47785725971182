//! The BSFG gateway. The `bsfg` binary is the product; nothing in this library is promised.
#![doc(hidden)]

pub mod api;
pub mod artifact;
pub mod backup;
pub mod cli;
pub mod client;
pub mod config;
pub mod console;
pub mod device;
pub mod gateway;
pub mod import;
pub mod link;
pub mod metrics;
pub mod mqtt;
pub mod names;
pub mod net;
pub mod proto;
pub mod store;
mod threads;
pub mod trace;
pub mod zone;
