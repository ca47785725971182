//! A zone in service: its API, its links, and what shows how it is doing. The `bsfg` binary is the
//! product; nothing in this library is promised.
//!
//! Windows has only what the clients use: checking evidence, and the console's web server.

#[cfg(unix)]
pub mod api;
#[cfg(unix)]
pub mod device;
pub mod evidence;
#[cfg(unix)]
pub mod link;
#[cfg(unix)]
pub mod monitor;
#[cfg(unix)]
pub mod service;
#[cfg(unix)]
pub mod trace;
pub mod web;
