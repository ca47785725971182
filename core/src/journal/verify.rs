//! Checks every record of a journal, and the chain over them.

use super::{Chain, Item, Reader};
use crate::{
    position::{Gap, Offset, Tag},
    storage::StorageError,
};

/// What a check comes across, in order.
#[derive(Clone, Copy, Debug)]
pub enum Finding<'a> {
    /// The chain at this offset, computed afresh, and the record there. The first has no record:
    /// it is where the retained history starts.
    Chained(Offset, Chain, Option<&'a [u8]>),
    /// Records that cannot be read, in this segment or in lost ones just after it.
    Damaged(Gap, u64),
    /// A record that passes its checksum but not the chain: it, or one before it, was altered.
    Altered(Offset),
    /// A readable record that follows a fault in its segment, so that its chain cannot be checked.
    Unchained(Offset, &'a [u8]),
    /// A segment whose start block is lost.
    StartDamaged(u64),
}

pub fn verify(
    reader: &mut Reader<'_>,
    mut report: impl FnMut(Finding<'_>),
) -> Result<(), StorageError> {
    let view = reader.view();
    let mut chain = None;
    let mut reached = view.base().offset;
    for segment in view.oldest_segment..view.segments_end {
        match reader.scanner.start(segment)? {
            None => report(Finding::StartDamaged(segment)),
            Some(start) => {
                match chain {
                    Some(chain) if chain != start.chain => report(Finding::Altered(start.after)),
                    Some(_) => {}
                    None => report(Finding::Chained(start.after, start.chain, None)),
                }
                chain = Some(start.chain);
            }
        }
        let last = reader.last_in(segment)?;
        reader.seek(reached);
        while reached < last
            && let Some(item) = reader.next_item()?
        {
            reached = item.end().offset;
            let record = match item {
                Item::Record(record) => record,
                Item::Gap(gap, _) => {
                    chain = None;
                    report(Finding::Damaged(gap, segment));
                    continue;
                }
            };
            let tag: Option<Tag> = chain
                .as_mut()
                .map(|chain| chain.extend(reached, record.chained));
            report(match chain {
                Some(chain) if tag == Some(record.position.tag) => {
                    Finding::Chained(reached, chain, Some(record.payload))
                }
                Some(_) => Finding::Altered(reached),
                None => Finding::Unchained(reached, record.payload),
            });
            chain = chain.filter(|_| tag == Some(record.position.tag));
        }
    }
    Ok(())
}
