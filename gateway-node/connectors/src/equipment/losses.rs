//! Spans of time in which readings may be missing, worded for the alert and the audit stream.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use crate::runtime::{Link, Trouble};

/// The zone keeps 1,024 bytes of a report.
const NAMES_BYTES_MAX: usize = 700;
const NAME_BYTES_MAX: usize = 200;
/// For one cause at one time. The last covers the points that it has no room to name.
const REPORTS_MAX: usize = 16;

#[derive(Default)]
pub struct Losses(BTreeMap<String, BTreeMap<String, Span>>);

/// In milliseconds since 1970.
#[derive(Clone, Copy)]
struct Span(u64, u64);

impl Span {
    fn join(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }
}

impl Losses {
    /// `cause` follows "because". The times may be in either order, since clocks step back.
    pub fn add(&mut self, cause: &str, point: &str, from_unix_ms: u64, to_unix_ms: u64) {
        let span = Span(from_unix_ms.min(to_unix_ms), from_unix_ms.max(to_unix_ms));
        let point = &point[..point.floor_char_boundary(NAME_BYTES_MAX)];
        let points = self.0.entry(cause.into()).or_default();
        (points.entry(point.into()))
            .and_modify(|old| *old = old.join(span))
            .or_insert(span);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns once the reports are durable, and forgets them only then.
    pub async fn report(&mut self, link: &Link<'_>) -> Result<(), Trouble> {
        for report in self.worded() {
            link.report_loss(report).await?;
        }
        self.0.clear();
        Ok(())
    }

    fn worded(&self) -> Vec<String> {
        let mut reports = Vec::new();
        for (cause, points) in &self.0 {
            let points = points.iter().sorted_by_key(|(_, span)| span.0);
            let mut rest = points.as_slice();
            for number in 1..=REPORTS_MAX {
                let mut bytes = 0;
                let named = rest.iter().take_while(|(name, _)| {
                    bytes += name.len() + 2;
                    bytes <= NAMES_BYTES_MAX
                });
                let named = named.map(|(name, _)| name).collect_vec();
                let covered = match number {
                    REPORTS_MAX => rest.len(),
                    _ => named.len(),
                };
                let spans = rest[..covered].iter().map(|(_, span)| **span);
                let Some(Span(from, to)) = spans.reduce(Span::join) else {
                    break;
                };
                let more = match covered - named.len() {
                    0 => String::new(),
                    count => format!(", and {count} more"),
                };
                reports.push(format!(
                    "readings from {} to {} may be missing, because {cause}: {}{more}",
                    spelt(from),
                    spelt(to),
                    named.iter().join(", ")
                ));
                rest = &rest[covered..];
            }
        }
        reports
    }
}

fn spelt(unix_ms: u64) -> String {
    let time = Timestamp::from_millisecond(unix_ms.try_into().unwrap_or(i64::MAX));
    format!("{:.3}", time.unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_past_the_last_reports_room_are_counted_and_their_spans_covered() {
        let mut losses = Losses::default();
        (0..5000).for_each(|n| losses.add("it broke", &format!("tag-{n:04}"), n, 10_000 + n));
        let reports = losses.worded();
        assert_eq!(reports.len(), REPORTS_MAX);
        assert!(reports.iter().all(|it| it.len() < 1024));
        let named = reports.concat().matches("tag-").count();
        let last = &reports[REPORTS_MAX - 1];
        assert!(last.ends_with(&format!("and {} more", 5000 - named)));
        assert!(last.contains("to 1970-01-01T00:00:14.999Z"), "{last}");
    }
}
