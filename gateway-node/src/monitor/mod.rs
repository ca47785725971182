//! Status, metrics and health checks.

mod counters;
mod exposition;
mod health;
mod listener;
mod status;

pub use self::counters::Counters;
pub use self::health::storage_failure;
pub use self::listener::{GatewayState, listen, listening};
pub use self::status::status;
