//! What an application gets when it reads a log.

use super::{Finding, Host, consumer::Consumer, damage, filter::Filter};
use crate::{
    Refusal, evidence,
    fact::Fact,
    journal::{Item, Reader, Record},
    position::{Gap, GapReason, Offset, Position},
    route::LogName,
    storage::StorageError,
    table::Rows,
};

/// A page ends once this much has been passed over, so that a log's readers can take turns.
const PASSED_BYTES_MAX: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Fetch<'a> {
    pub stream: &'a str,
    pub log: LogName<'a>,
    pub consumer: Option<&'a str>,
    /// Where to start instead of at the consumer's cursor, or at the oldest fact.
    pub after: Option<Offset>,
    /// The consumer's own, if there is one. Facts that do not match are passed over.
    pub filter: Option<Filter<'a>>,
    /// The most facts and gaps to give.
    pub items_max: usize,
    /// The most bytes of facts to give. It must allow the largest fact.
    pub bytes_max: usize,
}

#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum Fetched<'a> {
    Fact(Record<'a>, Fact<'a>),
    Gap(Gap),
}

/// How far a page has got.
#[derive(Default)]
struct Progress {
    after: Option<Offset>,
    end: Option<Position>,
    items: usize,
    bytes: usize,
    passed_bytes: usize,
}

impl Progress {
    fn reach(&mut self, position: Position) {
        (self.after, self.end) = (Some(position.offset), Some(position));
    }
}

impl Fetch<'_> {
    /// The offset that the page starts after, unless it starts at the oldest fact. A name that the
    /// log does not know starts before the first offset, so that it is told of what has gone.
    pub fn start(&self, rows: &dyn Rows) -> Result<Option<Offset>, Refusal> {
        let cursor = self.consumer.map(|_| self.cursor(rows)).transpose()?;
        Ok(self.after.or(cursor.map(Option::unwrap_or_default)))
    }

    fn cursor(&self, rows: &dyn Rows) -> Result<Option<Offset>, Refusal> {
        let name = self.consumer.unwrap_or_default();
        Ok(Consumer::new(self.stream, self.log, name)?.cursor(rows))
    }

    /// Shows `visit` a page, and returns the position with which to confirm it. No cursor moves.
    /// With a filter, a page may be empty though the log goes on.
    pub fn read(
        &self,
        host: &mut impl Host,
        mut visit: impl FnMut(Fetched<'_>),
    ) -> Result<Position, Refusal> {
        let (start, view) = (self.start(host.rows())?, host.view(self.log)?);
        let head = view.head().offset;
        if start > Some(head) {
            return Err(Refusal::InvalidOffset { head });
        }
        // Only a consumer of the inbox acts on a fact. Anybody else is looking at the record.
        let is_delivery = self.consumer.is_some() && self.log == LogName::Inbox;
        let now_unix_ms = host.unix_ms().filter(|_| is_delivery);
        let mut page = Progress {
            after: start,
            ..Progress::default()
        };
        let mut has_reported = false;
        let end = loop {
            let gap = host.read(self.log, |reader| {
                self.read_run(reader, &mut page, now_unix_ms, &mut visit)
            });
            let gap = match gap {
                Ok(Some((found, _))) => damage::note(host, (self.stream, self.log), found).and(gap),
                _ => gap,
            };
            // What comes before an unreadable segment is still given.
            let Ok(Some((gap, position))) = gap else {
                break page.end.ok_or(Refusal::StorageFailed);
            };
            if let Some(finding) = self.finding(host.rows(), gap) {
                has_reported |= host.report(finding).is_ok();
            }
            visit(Fetched::Gap(gap));
            page.items += 1;
            page.reach(position);
        };
        if has_reported {
            // The consumer is told all the same.
            let _ = host.commit();
        }
        end
    }

    /// Gives facts until the page is full, or until a gap, which it returns with its end.
    fn read_run(
        &self,
        reader: &mut Reader<'_>,
        page: &mut Progress,
        now_unix_ms: Option<u64>,
        visit: &mut impl FnMut(Fetched<'_>),
    ) -> Result<Option<(Gap, Position)>, StorageError> {
        let start = page.after.unwrap_or(reader.view().base().offset);
        let mut expired = None::<(Gap, Position)>;
        reader.seek(start);
        while page.items < self.items_max
            && page.passed_bytes < PASSED_BYTES_MAX
            && let Some(item) = reader.next_item()?
        {
            let record = match item {
                Item::Record(record) => record,
                Item::Gap(gap, position) => return Ok(expired.or(Some((gap, position)))),
            };
            let (position, bytes) = (record.position, record.payload.len());
            let gap = |first, reason| {
                let last = position.offset;
                Some((
                    Gap {
                        first,
                        last,
                        reason,
                    },
                    position,
                ))
            };
            let Ok(fact) = Fact::decode_stored(record.payload) else {
                return Ok(expired.or(gap(position.offset, GapReason::Damaged)));
            };
            let is_wanted = !evidence::is_hidden(&fact)
                && self.filter.is_none_or(|filter| filter.matches(&fact));
            if is_wanted && now_unix_ms.is_some_and(|now| fact.has_expired(now)) {
                let first = expired.map_or(position.offset, |(run, _)| run.first);
                expired = gap(first, GapReason::Expired);
                page.passed_bytes += bytes;
                continue;
            }
            if expired.is_some() || (is_wanted && page.bytes + bytes > self.bytes_max) {
                break;
            }
            if is_wanted {
                visit(Fetched::Fact(record, fact));
                (page.items, page.bytes) = (page.items + 1, page.bytes + bytes);
            } else {
                page.passed_bytes += bytes;
            }
            page.reach(position);
        }
        if page.end.is_none() && expired.is_none() {
            page.end = Some(reader.position_at(start)?);
        }
        Ok(expired)
    }

    /// What an operator must know of a gap that a consumer is given.
    fn finding(&self, rows: &dyn Rows, gap: Gap) -> Option<Finding<'_>> {
        let name = self.consumer?;
        // Only a consumer that was owed trimmed facts has missed them.
        let is_owed = || self.cursor(rows).ok()?.filter(|&cursor| cursor < gap.last);
        match gap.reason {
            GapReason::Trimmed => is_owed().map(|_| Finding::Missed(self.log, name, gap)),
            GapReason::Expired => Some(Finding::Expired(self.log, name, gap)),
            GapReason::Damaged | GapReason::Skipped => None,
        }
    }
}
