//! Sizes pages to take about a second each: large on a fast link, and on a slow one small enough
//! that a short connection still commits something.

const PAGE_MS: u64 = 1000;
const BYTES_MIN: u32 = 1024;
/// Pages that were buffered on the way seem to take no time, so one page is trusted only so far.
const GROWTH_MAX: u64 = 8;
/// The next facts may not shrink at all, so compression is trusted only so far.
const SHRINK_MAX: u32 = 8;

#[derive(Debug)]
pub(super) struct Pace {
    bytes: u32,
    bytes_max: u32,
    /// When the last page came, if more were waiting behind it.
    backlog_since_ms: Option<u64>,
    /// The most that the next page counts for.
    credit_bytes: u32,
}

impl Pace {
    pub fn new(bytes_max: u32) -> Self {
        Self {
            bytes: BYTES_MIN.min(bytes_max),
            bytes_max,
            backlog_since_ms: None,
            credit_bytes: u32::MAX,
        }
    }

    pub fn page_bytes(&self) -> u32 {
        self.bytes
    }

    pub fn note_wire_bytes(&mut self, bytes: u32) {
        self.credit_bytes = bytes.saturating_mul(SHRINK_MAX);
    }

    /// Only the time between two pages of a backlog says anything about the link.
    pub fn observe(&mut self, now_ms: u64, page_bytes: usize, has_backlog: bool) {
        let page_bytes = page_bytes.min(self.credit_bytes as usize);
        if let Some(since_ms) = self.backlog_since_ms.filter(|_| has_backlog) {
            let (page_bytes, took_ms) = (page_bytes as u64, now_ms.saturating_sub(since_ms).max(1));
            let fits = page_bytes * PAGE_MS / took_ms;
            let bytes = fits.min((page_bytes * GROWTH_MAX).max(self.bytes.into()));
            self.bytes = bytes.max(BYTES_MIN.into()).min(self.bytes_max.into()) as u32;
        }
        self.backlog_since_ms = has_backlog.then_some(now_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_that_shrink_well_do_not_make_pages_of_minutes() {
        let mut pace = Pace::new(4 << 20);
        for second in 0..20 {
            pace.note_wire_bytes(2000);
            pace.observe(1000 * second, 500_000, true);
        }
        assert_eq!(pace.page_bytes(), 16_000);
    }
}
