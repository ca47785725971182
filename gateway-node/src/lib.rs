//! A zone in service: its API, its links, and what shows how it is doing. The `bsfg` binary is the
//! product; nothing in this library is promised.

pub mod api;
pub mod device;
pub mod evidence;
pub mod link;
pub mod monitor;
pub mod service;
pub mod trace;
