//! Closing a batch at its origin, exporting it at its destination, and checking that export anywhere.

pub mod check;
#[cfg(unix)]
mod close;
#[cfg(unix)]
mod export;
pub mod file;

#[cfg(unix)]
pub use self::{close::close, export::export};
