//! Carries artifacts between gateways, each on a channel of its own.

mod arrived;
mod pull;
mod serve;
pub mod wire;

pub use self::pull::pull;
pub use self::serve::serve;
