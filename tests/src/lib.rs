//! What the drills and the benchmark share.

pub mod equipment;
pub mod harness;
pub mod mosquitto;
pub mod postgres;
pub mod proxy;
