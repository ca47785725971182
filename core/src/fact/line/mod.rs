//! A fact as one line of JSON, for the command line and a device's instrument port.

mod members;
mod read;
mod write;

#[doc(hidden)]
pub use members::Members;
pub use read::{Defaults, Parsed, is_blank, parse, parse_draft};
#[doc(hidden)]
pub use write::Quoted;
pub use write::write;
