//! Turning users' files into facts, in constant memory.

pub mod csv;
pub mod lines;
pub mod template;

use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::{Draft, FACT_BYTES_MAX};

/// The longest line or row: room for the largest fact with every byte escaped.
const LINE_BYTES_MAX: usize = 8 * FACT_BYTES_MAX;

/// Where an input's facts go, in order, each with the number of the line on which it starts.
pub trait Sink {
    fn fact(&mut self, line: u64, draft: Draft<'_>) -> anyhow::Result<()>;
    /// Takes note of a line that cannot be a fact.
    fn refuse(&mut self, line: u64, refusal: Refusal) -> anyhow::Result<()>;
}

fn too_long() -> Refusal {
    Refusal::new(
        Code::TooLarge,
        format!("fact: exceeds the limit of {FACT_BYTES_MAX} bytes"),
    )
}
