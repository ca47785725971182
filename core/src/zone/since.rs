//! Finds a time in a log whose clock may have stepped.
//!
//! A record has the wall clock and the log's age, which never steps. Where the two keep pace the
//! log is in order of time, and can be bisected. Where they part, there was a restart or a step.

use heapless::Vec;

use crate::{
    journal::{Item, Reader},
    position::Offset,
    storage::StorageError,
};

/// Age is counted in whole seconds.
const AGE_ERROR_MS: i128 = 1000;

/// The clocks of the first record that can be read at or after an offset.
#[derive(Clone, Copy)]
struct Sample {
    offset: Offset,
    unix_ms: i128,
    age_ms: i128,
}

impl Sample {
    fn at(reader: &mut Reader<'_>, offset: Offset) -> Result<Self, StorageError> {
        reader.seek(offset.previous());
        // Damage at the end of a log could be of any time.
        let (mut unix_ms, mut age_s) = (None, 0);
        while let Some(item) = reader.next_item()? {
            if let Item::Record(record) = item {
                (unix_ms, age_s) = (record.stamp.committed_at_unix_ms, record.stamp.age_s);
                break;
            }
        }
        Ok(Self {
            offset,
            unix_ms: unix_ms.unwrap_or(u64::MAX).into(),
            age_ms: i128::from(age_s) * 1000,
        })
    }

    fn skew_ms(&self) -> i128 {
        self.unix_ms - self.age_ms
    }
}

/// The offset before the first fact that was committed at `unix_ms` or later. After a step back,
/// a fact counts as no earlier than the clock would have said without the step.
pub fn offset_before(reader: &mut Reader<'_>, unix_ms: u64) -> Result<Offset, StorageError> {
    let (base, head) = (reader.view().base().offset, reader.view().head().offset);
    if base == head {
        return Ok(head);
    }
    let mut low = Sample::at(reader, base.next())?;
    let mut skew_ms = low.skew_ms();
    let is_reached = |sample: Sample, skew_ms: i128| {
        sample.unix_ms.max(sample.age_ms + skew_ms - AGE_ERROR_MS) >= unix_ms.into()
    };
    if is_reached(low, skew_ms) {
        return Ok(base);
    }
    // Each is at most half as far from `low` as the one before it.
    let mut ahead = Vec::<Sample, { u64::BITS as usize + 2 }>::new();
    let _ = ahead.push(Sample::at(reader, head)?);
    while let Some(&high) = ahead.last() {
        let is_next = high.offset <= low.offset.next();
        let is_steady = (high.skew_ms() - low.skew_ms()).abs() <= AGE_ERROR_MS;
        match is_reached(high, skew_ms) {
            true if is_next => return Ok(low.offset),
            false if is_next || is_steady => {
                (low, skew_ms) = (high, skew_ms.max(high.skew_ms()));
                ahead.pop();
            }
            _ => {
                let middle = Offset(low.offset.0.midpoint(high.offset.0));
                let _ = ahead.push(Sample::at(reader, middle)?);
            }
        }
    }
    Ok(head)
}
