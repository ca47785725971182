//! Drills against the real binaries. They share one test binary, to be linked once.

mod access;
mod api;
mod artifacts;
mod commands;
mod csv;
mod delivery;
mod devices;
mod history;
mod limits;
mod manual;
mod mqtt;
mod network;
mod network_trust;
mod postgres;
mod sight;
mod start;
mod storage;
