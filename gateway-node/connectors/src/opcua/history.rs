//! Filling gaps from a server's history, and reporting what that does not cover.

use std::collections::BTreeMap;

use opcua_types::{
    AttributeId, ByteString, ExtensionObject, HistoryData, HistoryEvent, HistoryReadRequest,
    HistoryReadValueId, ReadEventDetails, ReadRawModifiedDetails, StatusCode, TimestampsToReturn,
    Variant,
};

use super::collector::Collector;
use super::ledger::{Doubt, Track};
use super::sample::{Sample, event_filter};
use super::value::{TICKS_PER_MS, Ticks, unix_ms};
use crate::runtime::Trouble;

const PAGE_SAMPLES: u32 = 1000;
/// After so many, a long fill keeps its progress.
const READINGS_MAX: usize = 5000;
/// In AccessLevel and in EventNotifier alike.
const HISTORY_READ_BIT: u8 = 4;

/// Where a doubt about a node ends. It starts at the node's last sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    /// Nothing has happened meanwhile.
    Empty,
    /// At the sample with this time and digest, which history has too if it is up to date.
    Before(Ticks, u32),
    /// At this time, with no sample.
    Until(Ticks),
}

impl Gap {
    pub fn before(sample: &Sample, track: &Track) -> Self {
        let is_empty = match track.digest {
            // After a tie, an unchanged time does not show that the value has stayed.
            Some(_) => track.is_at(sample) && track.ties == 0,
            None => Some(sample.time) <= track.time,
        };
        if is_empty {
            Self::Empty
        } else {
            Self::Before(sample.time, sample.digest)
        }
    }
}

/// A page of history, and how to get the next.
struct Page {
    samples: Vec<Sample>,
    continuation: ByteString,
}

/// Tells which samples of history lie in a gap, where several may have the time of either end.
struct Scan {
    gap: Gap,
    start: Option<Ticks>,
    /// How many samples with that time are stored already.
    known: u32,
    /// The latest time that history has shown.
    reached: Option<Ticks>,
    /// Whether it has shown the gap's end.
    is_done: bool,
}

impl Scan {
    fn new(track: &Track, gap: Gap) -> Self {
        let mut scan = Self {
            gap,
            start: None,
            known: 0,
            reached: None,
            is_done: false,
        };
        scan.start_at(track);
        scan
    }

    fn start_at(&mut self, track: &Track) {
        (self.start, self.known) = (
            track.time,
            track.digest.map_or(0, |_| track.ties.saturating_add(1)),
        );
    }

    fn is_missing(&mut self, sample: &Sample) -> bool {
        self.reached = self.reached.max(Some(sample.time));
        self.is_done |= match self.gap {
            Gap::Before(end, digest) => {
                sample.time > end || (sample.time, sample.digest) == (end, digest)
            }
            Gap::Until(end) => sample.time > end,
            Gap::Empty => true,
        };
        if Some(sample.time) == self.start && self.known > 0 {
            self.known -= 1;
            return false;
        }
        !self.is_done && Some(sample.time) >= self.start
    }
}

impl Collector<'_> {
    /// Ends the doubt of each node, by its index. The caller admits the gaps' ends before it commits.
    pub async fn fill(&mut self, gaps: BTreeMap<usize, Gap>) -> Result<(), Trouble> {
        let open = gaps.iter().filter(|(_, gap)| **gap != Gap::Empty);
        let (notifiers, variables): (Vec<_>, _) =
            (open.map(|(index, _)| *index)).partition(|&it| self.found.nodes[it].has_events);
        let mut levels = self.read(&notifiers, AttributeId::EventNotifier).await?;
        levels.extend(self.read(&variables, AttributeId::AccessLevel).await?);
        for (index, level) in levels {
            let has_history =
                matches!(level.value, Some(Variant::Byte(bits)) if bits & HISTORY_READ_BIT != 0);
            self.fill_one(index, gaps[&index], has_history).await?;
        }
        for index in gaps.into_keys() {
            self.ledger.track(self.found.nodes[index].key).doubt = None;
        }
        Ok(())
    }

    /// History is believed only between its own samples: it may have been emptied, or be behind.
    async fn fill_one(&mut self, index: usize, gap: Gap, has_history: bool) -> Result<(), Trouble> {
        let track = self.ledger.track(self.found.nodes[index].key).clone();
        let (Gap::Before(end, _) | Gap::Until(end), Some(start), Some(doubt)) =
            (gap, track.time, track.doubt)
        else {
            return Ok(());
        };
        // While a server is down, its history is not written either.
        if doubt == Doubt::Restart || !has_history || end <= start {
            self.lose(index, doubt, start, end);
        }
        if !has_history || end <= start {
            return Ok(());
        }
        let mut scan = Scan::new(&track, gap);
        let (mut from, mut continuation) = (start, ByteString::null());
        let is_whole = loop {
            let Some(page) = self.page(index, from, end, continuation).await? else {
                break false;
            };
            let before = scan.reached;
            if let (None, Some(first)) = (before, page.samples.first())
                && first.time > start
            {
                self.lose(index, doubt, start, first.time.min(end));
            }
            for sample in page.samples.iter().filter(|it| scan.is_missing(it)) {
                self.admit(index, sample);
            }
            if self.readings.len() >= READINGS_MAX {
                self.commit().await?;
            }
            continuation = page.continuation;
            let has_more = !continuation.is_null_or_empty();
            match scan.reached {
                _ if scan.is_done && !has_more => break true,
                None => break false,
                // With no sample to end at, the end of history is the end of the gap.
                reached if reached == before => {
                    break scan.is_done || (!has_more && gap == Gap::Until(end));
                }
                Some(_) if has_more => {}
                // Some servers cut a page short with no continuation point.
                Some(time) => {
                    from = time.max(start);
                    scan.start_at(self.ledger.track(self.found.nodes[index].key));
                }
            }
        };
        if !is_whole {
            self.lose(
                index,
                doubt,
                scan.reached.unwrap_or(start).clamp(start, end),
                end,
            );
        }
        Ok(())
    }

    fn lose(&mut self, index: usize, doubt: Doubt, start: Ticks, end: Ticks) {
        let name = &self.found.nodes[index].name;
        (self.losses).add(doubt.cause(), name, unix_ms(start), unix_ms(end));
    }

    /// Absent if the server refuses.
    async fn page(
        &mut self,
        index: usize,
        start: Ticks,
        end: Ticks,
        continuation_point: ByteString,
    ) -> Result<Option<Page>, Trouble> {
        let node = &self.found.nodes[index];
        // Servers differ in whether a range has its ends, and in how finely they keep time.
        let (start_time, end_time) = ((start - TICKS_PER_MS).into(), (end + TICKS_PER_MS).into());
        let request = HistoryReadRequest {
            history_read_details: match node.has_events {
                true => ExtensionObject::new(ReadEventDetails {
                    num_values_per_node: PAGE_SAMPLES,
                    start_time,
                    end_time,
                    filter: event_filter(),
                }),
                false => ExtensionObject::new(ReadRawModifiedDetails {
                    num_values_per_node: PAGE_SAMPLES,
                    start_time,
                    end_time,
                    ..Default::default()
                }),
            },
            timestamps_to_return: TimestampsToReturn::Source,
            nodes_to_read: Some(vec![HistoryReadValueId {
                node_id: node.id.clone(),
                continuation_point,
                ..Default::default()
            }]),
            ..Default::default()
        };
        let results = self
            .session
            .try_call(request)
            .await?
            .ok()
            .and_then(|it| it.results);
        let result = results.into_iter().flatten().next();
        let Some(result) = result.filter(|it| !it.status_code.is_bad()) else {
            return Ok(None);
        };
        let mut samples = Vec::new();
        if let Some(data) = result.history_data.inner_as::<HistoryData>() {
            let values = data.data_values.iter().flatten();
            let values = values.filter(|it| it.status != Some(StatusCode::BadBoundNotFound));
            samples.extend(values.map(|it| Sample::of_value(it, 0, &self.namespaces)));
        } else if let Some(data) = result.history_data.inner_as::<HistoryEvent>() {
            samples.extend(data.events.iter().flatten().filter_map(|it| {
                Sample::of_event(it.event_fields.as_deref()?, 0, &self.namespaces)
            }));
        }
        samples.retain(|it| it.time > 0);
        Ok(Some(Page {
            samples,
            continuation: result.continuation_point,
        }))
    }
}
