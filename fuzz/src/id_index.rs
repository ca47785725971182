//! A file of the id index that opens can be searched and read through, even if its checksums were
//! forged. It has as many entries as it says, and a search finds no others.

use bsfg_store::index::run::{Run, Span, filter_mask};

use crate::file_of;

/// A version, a span, a count of entries, the filter's size and checksum, and each block's first
/// fingerprint and checksum.
type Summary = (u8, Span, usize, usize, u32, Vec<(u64, u32)>);

const BLOCK_BYTES: usize = 2048;

pub fn run(file: &[u8]) -> bool {
    check(file);
    forge(file).is_some_and(|file| check(&file))
}

/// The same file, with every checksum right.
fn forge(file: &[u8]) -> Option<Vec<u8>> {
    let (rest, &[a, b, c, d, ..]) = file.split_last_chunk::<8>()?;
    let summary_bytes = u32::from_le_bytes([a, b, c, d]) as usize;
    let (body, summary) = rest.split_at(rest.len().checked_sub(summary_bytes)?);
    let (version, span, entries, filter_bytes, _, mut blocks): Summary =
        postcard::from_bytes(summary).ok()?;
    let (stored, filter) = body.split_at(body.len().saturating_sub(filter_bytes));
    for ((_, crc), block) in blocks.iter_mut().zip(stored.chunks(BLOCK_BYTES)) {
        *crc = crc32fast::hash(block);
    }
    let filter_crc = crc32fast::hash(filter);
    let summary: Summary = (version, span, entries, filter_bytes, filter_crc, blocks);
    let summary = postcard::to_stdvec(&summary).ok()?;
    let footer = [summary.len() as u32, crc32fast::hash(&summary)].map(u32::to_le_bytes);
    Some([body, &summary, footer.as_flattened()].concat())
}

fn check(file: &[u8]) -> bool {
    let Ok(run) = Run::open(file_of(file).path()) else {
        return false;
    };
    let Ok(entries) = run.entries().collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    assert_eq!(entries.len(), run.count());
    let some = entries.iter().step_by(16).map(|entry| entry.0);
    for fingerprint in some.chain([0, u64::MAX]) {
        run.may_hold(fingerprint, filter_mask(fingerprint));
        let visit = |offset| assert!(entries.contains(&(fingerprint, offset)));
        run.find(fingerprint, visit).expect("its blocks are sound");
    }
    true
}
