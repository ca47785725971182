//! Runs the production core on simulated media, networks and clocks, all from one seed.

pub mod index;
pub mod media;
pub mod rows;
