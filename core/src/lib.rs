//! The rules of BSFG, decided once for gateways, devices and the simulator.
//!
//! Nothing here allocates, reads a clock or performs I/O: the caller supplies storage, buffers,
//! time and randomness. The promised API is [`fact`], [`storage`], [`Offset`] and [`Refusal`].
//! The hidden modules are shared between our own crates and change without notice.
#![no_std]
#![forbid(unsafe_code)]

pub mod fact;
pub mod storage;

#[doc(hidden)]
pub mod backup;
#[doc(hidden)]
pub mod checksum;
#[doc(hidden)]
#[cfg_attr(not(feature = "evidence"), path = "evidence/absent.rs")]
pub mod evidence;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod peer;
#[doc(hidden)]
pub mod position;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod room;
#[doc(hidden)]
pub mod route;
#[doc(hidden)]
pub mod table;
#[doc(hidden)]
pub mod zone;

mod refusal;

pub use position::Offset;
pub use refusal::{Fullness, Refusal};
