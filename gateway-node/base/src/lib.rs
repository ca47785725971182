//! What every part of the gateway needs: names, codes, text, TLS and the operating system.
//! Nothing in this crate is promised to other programs.

mod alert;
pub mod backoff;
pub mod clock;
pub mod close;
pub mod connector;
pub mod names;
pub mod os;
mod refusal;
pub mod text;
pub mod threads;
pub mod tls;

use std::time::SystemTime;

pub use self::alert::{Alert, AlertCode};
pub use self::refusal::{Code, Refusal};

/// The wall clock, for people to read and for facts to expire by. It decides no order.
pub fn unix_ms() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.unwrap_or_default().as_millis() as u64
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
