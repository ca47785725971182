//! What the drills and the benchmark share.

pub mod harness;
pub mod postgres;
pub mod proxy;
