#![doc(hidden)]

pub mod api;
pub mod cli;
pub mod config;
pub mod net;
