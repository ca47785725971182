//! A file of the lineage index that opens can be searched, even if its header's checksum was forged.

use bsfg_gateway::trace::index::{BLOCK_FACTS, Chunk, Span};

use crate::file_of;

const SPAN: Span = Span {
    after: 0,
    facts: 512,
};

pub fn run(file: &[u8]) -> bool {
    check(file);
    forge(file).is_some_and(|file| check(&file))
}

/// The same file, with the header's checksum right.
fn forge(file: &[u8]) -> Option<Vec<u8>> {
    let (&[a, b, c, d, ..], rest) = file.split_first_chunk::<8>()?;
    let header = rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)?;
    Some([&[a, b, c, d], &crc32fast::hash(header).to_le_bytes(), rest].concat())
}

fn check(file: &[u8]) -> bool {
    let Some(chunk) = Chunk::load(file_of(file).into_file(), SPAN) else {
        return false;
    };
    // These fall in every bucket.
    let hashes = (0..8).map(|eighth| eighth << 61).chain([u64::MAX]);
    let (mut blocks, mut is_sound) = (Vec::new(), true);
    for hash in hashes {
        is_sound &= chunk.find(&[hash], &mut blocks).is_ok();
    }
    assert!(blocks.iter().all(|after| after.is_multiple_of(BLOCK_FACTS)));
    is_sound
}
