//! Files, sockets, processes and users, as the operating system has them.
//!
//! `unix` and `windows` give the same names to whatever the clients and the connectors need. Only
//! `unix` has what the gateway needs besides.

pub mod descriptors;
pub mod files;
pub mod open;
pub mod pipe;
pub mod places;
pub mod tcp;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

#[cfg(windows)]
pub use self::system::service;
pub use self::system::{access, child, socket, start, stop, writers};
#[cfg(unix)]
pub use self::system::{own_user_name, user_name};
