//! Blocks of segments that were lately read or written. A segment's bytes never change and its id
//! is never used again, so no block goes stale; one can only be shorter than it might be.

use std::num::NonZero;

use lru::LruCache;
use parking_lot::Mutex;

pub(super) const BLOCK_BYTES: usize = 32 << 10;
/// 32 MiB in all.
const BLOCKS_MAX: NonZero<usize> = NonZero::new(1024).unwrap();
/// A segment's id, and the address at which the block starts.
type Key = (i64, usize);

pub(super) struct Cache(Mutex<LruCache<Key, Vec<u8>>>);

impl Default for Cache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(BLOCKS_MAX)))
    }
}

impl Cache {
    /// Fills as much of the start of `buffer` as it can, and says how much that is.
    pub fn read(&self, segment: i64, at: usize, buffer: &mut [u8]) -> usize {
        let mut blocks = self.0.lock();
        let mut filled = 0;
        while filled < buffer.len() {
            let skip = (at + filled) % BLOCK_BYTES;
            let block = blocks.get_or_insert_mut((segment, at + filled - skip), Vec::new);
            let bytes = block.len().saturating_sub(skip).min(buffer.len() - filled);
            if bytes == 0 {
                break;
            }
            buffer[filled..][..bytes].copy_from_slice(&block[skip..][..bytes]);
            filled += bytes;
        }
        filled
    }

    /// Takes in committed bytes, where they start a block or carry one on.
    pub fn keep(&self, segment: i64, mut at: usize, mut bytes: &[u8]) {
        let mut blocks = self.0.lock();
        while !bytes.is_empty() {
            let skip = at % BLOCK_BYTES;
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - skip));
            let block = blocks.get_or_insert_mut((segment, at - skip), Vec::new);
            if let Some(new) = block
                .len()
                .checked_sub(skip)
                .and_then(|known| part.get(known..))
            {
                block.extend_from_slice(new);
                block.shrink_to(BLOCK_BYTES);
            }
            (at, bytes) = (at + part.len(), rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_kept_in_whatever_order_reads_back_true() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut segment = vec![0; 5 * BLOCK_BYTES];
        random.fill(&mut segment);
        let mut hit_bytes = 0;
        for id in 0..200 {
            let cache = Cache::default();
            for step in 0..20 {
                let at = random.usize(..3 * BLOCK_BYTES);
                let bytes = &segment[at..][..random.usize(..2 * BLOCK_BYTES)];
                if step % 2 == 0 {
                    cache.keep(id, at, bytes);
                } else {
                    let mut buffer = vec![0; bytes.len()];
                    let filled = cache.read(id, at, &mut buffer);
                    assert!(buffer[..filled] == bytes[..filled]);
                    assert_eq!(cache.read(id + 1, at, &mut buffer), 0);
                    hit_bytes += filled;
                }
            }
        }
        assert!(hit_bytes > 0);
    }

    #[test]
    fn a_long_scan_is_bounded_and_spares_the_block_in_use() {
        let cache = Cache::default();
        cache.keep(0, 0, b"tail");
        for block in 0..2 * BLOCKS_MAX.get() {
            cache.keep(1, block * BLOCK_BYTES, b"x");
            assert_eq!(cache.read(0, 0, &mut [0; 4]), 4);
        }
        assert_eq!(cache.read(1, 0, &mut [0]), 0);
    }
}
