//! When each point was last read, so that every span without a reading is reported, across restarts too.

use std::collections::HashMap;
use std::time::Duration;

use bsfg_base::unix_ms;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::point::Point;
use crate::equipment::{Losses, hash};
use crate::runtime::{Link, Trouble};

const MARK_KEY: &str = "read";
/// Losses that come faster share a report. The mark is written as seldom while nothing changes.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const MARK_INTERVAL: Duration = Duration::from_secs(1);

/// When each point was last read, by the hash of its name. Nothing before that is unreported.
#[derive(Serialize, Deserialize)]
struct Mark(Vec<(u32, u64)>);

pub struct Coverage {
    /// For each point.
    read_at_unix_ms: Vec<Option<u64>>,
    losses: Losses,
    reported_at: Option<Instant>,
    marked_at: Option<Instant>,
}

impl Coverage {
    pub async fn load(link: &Link<'_>, points: &[Point]) -> Result<Self, Trouble> {
        let mark: Option<Mark> = link.marks().await?.remove(MARK_KEY);
        let times: HashMap<_, _> = mark.into_iter().flat_map(|it| it.0).collect();
        let read_at_unix_ms = Vec::from_iter(points.iter().map(|it| times.get(&key(it)).copied()));
        // A crash just after a point's first reading must not leave the span from there unreported.
        if read_at_unix_ms.contains(&None) {
            let times = (points.iter().zip(&read_at_unix_ms))
                .map(|(point, time)| (key(point), time.unwrap_or_else(unix_ms)));
            link.set_mark(MARK_KEY, &Mark(times.collect())).await?;
        }
        Ok(Self {
            read_at_unix_ms,
            losses: Losses::default(),
            reported_at: None,
            marked_at: None,
        })
    }

    /// Notes a reading that is durable. It is a loss if the one before is more than `pause_max` ago.
    pub fn note(&mut self, index: usize, point: &Point, unix_ms: u64, pause_max: Duration) {
        if let Some(before) = self.read_at_unix_ms[index].replace(unix_ms)
            && Duration::from_millis(unix_ms.saturating_sub(before)) > pause_max
        {
            (self.losses).add(
                "polls were missed or not answered",
                &point.name,
                before,
                unix_ms,
            );
        }
    }

    /// Reports and marks, if it is time to. The mark never passes a loss that is yet to be reported.
    pub async fn save(
        &mut self,
        link: &Link<'_>,
        points: &[Point],
        has_changes: bool,
    ) -> Result<(), Trouble> {
        let is_due =
            |last: Option<Instant>, interval| last.is_none_or(|it| it.elapsed() >= interval);
        if !self.losses.is_empty() {
            if !is_due(self.reported_at, REPORT_INTERVAL) {
                return Ok(());
            }
            self.losses.report(link).await?;
            (self.reported_at, self.marked_at) = (Some(Instant::now()), None);
        }
        if is_due(
            self.marked_at,
            if has_changes {
                MARK_INTERVAL
            } else {
                REPORT_INTERVAL
            },
        ) {
            let times = (points.iter().zip(&self.read_at_unix_ms))
                .filter_map(|(point, time)| Some((key(point), (*time)?)));
            link.set_mark(MARK_KEY, &Mark(times.collect())).await?;
            self.marked_at = Some(Instant::now());
        }
        Ok(())
    }
}

fn key(point: &Point) -> u32 {
    hash(&point.name) as u32
}
