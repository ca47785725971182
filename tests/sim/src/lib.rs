//! Runs the production core on simulated media, networks and clocks, all from one seed.
//!
//! A [`World`] holds the zones and their links, and a model that panics when a rule is broken.
//! Drills steer a world by hand; [`chaos::run`] steers one at random.

/// Prints a line of the story of a run, if [`IS_TRACING`] is set.
macro_rules! trace {
    ($($line:tt)*) => {
        if $crate::IS_TRACING.load(std::sync::atomic::Ordering::Relaxed) {
            eprintln!($($line)*);
        }
    };
}

pub mod chaos;
pub mod index;
pub mod media;
pub mod plan;
pub mod rows;

mod model;
mod world;
mod zone;

pub use world::{Backup, Line, Loss, Target, World};
pub use zone::Zone;

use std::sync::atomic::AtomicBool;

pub static IS_TRACING: AtomicBool = AtomicBool::new(false);

/// A zone's name.
pub type Name = &'static str;

/// The stream that every simulated zone has.
pub const STREAM: &str = "operational";
pub const STREAMS: [&str; 2] = [STREAM, "documents"];
