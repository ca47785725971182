//! Closing a batch at its origin, exporting it at its destination, and checking that export anywhere.

pub mod check;
mod close;
mod export;
pub mod file;

pub use self::close::close;
pub use self::export::export;
