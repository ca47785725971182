//! Drills against the real binaries. They share one test binary, to be linked once.

mod access;
mod api;
mod applications;
mod artifacts;
mod commands;
mod connectors;
mod csv;
mod damage;
mod delivery;
mod devices;
mod folder_input;
mod history;
mod limits;
mod manual;
mod mqtt;
mod network;
mod network_trust;
mod observability;
mod panics;
mod postgres;
mod release;
mod site;
mod small_disk;
mod start;
mod storage;
mod storage_faults;
