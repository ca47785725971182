//! Drills against the real binaries. They share one test binary, to be linked once.

mod access;
mod artifacts;
mod devices;
mod history;
mod network;
mod network_limits;
mod network_trust;
mod postgres;
mod sight;
mod storage;
