//! Windows, for the clients and the connectors.

pub mod access;
pub mod child;
pub mod open;
pub mod pipe;
pub mod service;
pub mod socket;
pub mod stop;
pub mod writers;

use std::io;

/// To be called first in `main`.
pub fn start() {}

pub fn descriptors_max() -> Option<u64> {
    None
}

/// The outcome of a call that gives 0 for a failure.
fn checked(outcome: windows_sys::core::BOOL) -> io::Result<()> {
    match outcome {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn is_one_of(error: &io::Error, codes: &[u32]) -> bool {
    (error.raw_os_error()).is_some_and(|code| codes.contains(&code.cast_unsigned()))
}
