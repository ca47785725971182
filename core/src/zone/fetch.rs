//! What an application gets when it reads a log.

use super::{Finding, Host, consumer::Consumer, damage};
use crate::{
    Refusal,
    fact::Fact,
    journal::{Item, Record},
    position::{Gap, GapReason, Offset, Position},
    route::LogName,
    table::Rows,
};

#[derive(Clone, Copy, Debug)]
pub struct Fetch<'a> {
    pub stream: &'a str,
    pub log: LogName<'a>,
    pub consumer: Option<&'a str>,
    /// Where to start instead of at the consumer's cursor, or at the oldest fact.
    pub after: Option<Offset>,
    /// The most facts and gaps to give.
    pub items_max: usize,
    /// The most bytes of facts to give. It must allow the largest fact.
    pub bytes_max: usize,
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum Fetched<'a> {
    Fact(Record<'a>, Fact<'a>),
    Gap(Gap),
}

impl Fetch<'_> {
    /// The offset that the page starts after, unless it starts at the oldest fact.
    pub fn start(&self, rows: &dyn Rows) -> Result<Option<Offset>, Refusal> {
        let consumer = self
            .consumer
            .map(|name| Consumer::new(self.stream, self.log, name));
        let cursor = consumer
            .transpose()?
            .and_then(|consumer| consumer.cursor(rows));
        Ok(self.after.or(cursor))
    }

    /// Shows `visit` a page, and returns the position with which to confirm it. No cursor moves.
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
        let (mut after, mut end) = (start, None);
        let (mut items, mut bytes) = (0, 0);
        loop {
            let gap = host.read(self.log, |reader| {
                reader.seek(after.unwrap_or(reader.view().base().offset));
                while items < self.items_max
                    && let Some(item) = reader.next_item()?
                {
                    let record = match item {
                        Item::Record(record) => record,
                        Item::Gap(gap, position) => return Ok(Some((gap, position))),
                    };
                    let Position { offset, .. } = record.position;
                    if bytes + record.payload.len() > self.bytes_max {
                        break;
                    }
                    let Ok(fact) = Fact::decode_stored(record.payload) else {
                        let gap = Gap::between(offset.previous(), offset, GapReason::Damaged);
                        return Ok(gap.zip(Some(record.position)));
                    };
                    visit(Fetched::Fact(record, fact));
                    (items, bytes) = (items + 1, bytes + record.payload.len());
                    (after, end) = (Some(offset), Some(record.position));
                }
                if end.is_none() {
                    end = Some(reader.position_at(after.unwrap_or(reader.view().base().offset))?);
                }
                Ok(None)
            });
            let gap = match gap {
                Ok(Some((found, _))) => damage::note(host, (self.stream, self.log), found).and(gap),
                _ => gap,
            };
            let (gap, position) = match (gap, end) {
                (Ok(Some(gap)), _) => gap,
                // What comes before an unreadable segment is still given.
                (_, Some(end)) => return Ok(end),
                (_, None) => return Err(Refusal::StorageFailed),
            };
            // Only a consumer that was owed trimmed facts has missed them.
            if let Some(name) = self.consumer
                && self.after.is_none()
                && gap.reason == GapReason::Trimmed
            {
                // The consumer is told all the same.
                let _ = (host.report(Finding::Missed(self.log, name, gap)))
                    .and_then(|()| host.commit());
            }
            visit(Fetched::Gap(gap));
            (items, after, end) = (items + 1, Some(gap.last), Some(position));
        }
    }
}
