//! Starting on a machine that is not ready: a disk not mounted, an address not up, a loose umask.

mod container;
mod folder;
mod ports;
mod wipe;
