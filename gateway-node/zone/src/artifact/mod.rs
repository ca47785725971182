//! The zone's side of artifacts: taking them in, finding which its facts list, and cleaning up.
//! Their bytes and their catalog are the store's.

mod adopt;
mod heal;
mod listing;
mod query;
mod sweep;
#[cfg(test)]
mod tests;
mod upload;
mod verify;

pub(crate) use self::listing::Listing;
pub use self::query::{ForPeer, Listed};
pub(crate) use self::sweep::{reclaim, run_maintenance};
pub use self::upload::Upload;
pub(crate) use self::verify::verify;
