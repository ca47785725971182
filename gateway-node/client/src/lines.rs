//! Fetched facts as JSON lines.

use bsfg_core::fact::{FactError, line};
use bsfg_proto::StoredFactView;
use bsfg_proto::facts::{Encoder, with_draft};

#[derive(Default)]
pub struct LineWriter(Encoder);

impl LineWriter {
    /// Adds the fact's line to `out`, without an ending.
    pub fn write(
        &mut self,
        out: &mut String,
        stored: &StoredFactView<'_>,
    ) -> Result<(), FactError> {
        with_draft(&stored.envelope, &stored.fact, |draft| {
            let (offset, committed_at) = (Some(stored.offset), Some(stored.committed_at_unix_ms));
            line::write(out, &self.0.encode(&draft)?, offset, committed_at)
                .expect("a string has room");
            for (member, is_set) in [
                (r#","redelivered":true"#, stored.redelivered),
                (r#","proven":true"#, stored.proven),
                (r#","late":true"#, stored.late),
            ] {
                if is_set {
                    out.insert_str(out.len() - 1, member);
                }
            }
            Ok(())
        })
    }
}
