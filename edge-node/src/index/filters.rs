//! An [`IdIndex`] in a fixed block of RAM: a Bloom filter for each run of sectors.
//!
//! A filter's "maybe" makes the log read that run, so the answer is exact whatever the RAM.

use core::ops::RangeInclusive;

use bsfg_core::Offset;
use bsfg_core::log::{IdIndex, IndexCorrupt};
use heapless::Deque;

const FILTERS_MAX: usize = 8;
const BITS_PER_KEY: u32 = 4;

/// The offsets that one filter covers.
struct Run {
    filter: usize,
    first_segment: u64,
    first: Offset,
    last: Offset,
}

pub struct Filters<'a> {
    bytes: &'a mut [u8],
    filters: usize,
    segments_per_run: u64,
    runs: Deque<Run, FILTERS_MAX>,
}

impl<'a> Filters<'a> {
    pub fn new(bytes: &'a mut [u8], sectors: u32) -> Self {
        let (filters, segments_per_run) = match sectors as usize {
            few @ ..=FILTERS_MAX => (few, 1),
            // One more than the ring divides into, since the oldest run is partly trimmed.
            many => (FILTERS_MAX, many.div_ceil(FILTERS_MAX - 1) as u64),
        };
        Self {
            bytes,
            filters,
            segments_per_run,
            runs: Deque::new(),
        }
    }

    fn filter_bytes(&self) -> usize {
        self.bytes.len() / self.filters
    }

    /// The byte and mask of each of a key's bits within a filter. With no RAM there are none.
    fn bits(&self, key: &[u8]) -> impl Iterator<Item = (usize, u8)> + Clone + use<> {
        let fnv = key.iter().fold(0x811c_9dc5_u32, |hash, &byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        let bits = self.filter_bytes() as u64 * 8;
        (0..if bits == 0 { 0 } else { BITS_PER_KEY }).map(move |i| {
            let seed = fnv.wrapping_add(i.wrapping_mul(0x9e37_79b9));
            let hash = (seed ^ seed >> 15).wrapping_mul(0x85eb_ca6b);
            let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
            let bit = (u64::from(hash) * bits) >> 32;
            (bit as usize / 8, 1 << (bit % 8))
        })
    }
}

impl IdIndex for Filters<'_> {
    fn clear(&mut self) {
        self.runs.clear();
    }

    fn insert(&mut self, key: &[u8], offset: Offset, segment: u64) {
        let (len, bits) = (self.filter_bytes(), self.bits(key));
        let newest = self.runs.back();
        let is_due = newest.is_none_or(|run| segment - run.first_segment >= self.segments_per_run);
        if is_due && self.runs.len() < self.filters {
            let filter = newest.map_or(0, |run| (run.filter + 1) % self.filters);
            self.bytes[filter * len..][..len].fill(0);
            _ = self.runs.push_back(Run {
                filter,
                first_segment: segment,
                first: offset,
                last: offset,
            });
        }
        if let Some(run) = self.runs.back_mut() {
            run.last = offset;
            bits.for_each(|(at, mask)| self.bytes[run.filter * len + at] |= mask);
        }
    }

    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt> {
        let (len, bits) = (self.filter_bytes(), self.bits(key));
        for run in &self.runs {
            if bits
                .clone()
                .all(|(at, mask)| self.bytes[run.filter * len + at] & mask != 0)
            {
                visit(run.first..=run.last);
            }
        }
        Ok(())
    }

    fn trim(&mut self, through: Offset) {
        while self.runs.front().is_some_and(|run| run.last <= through) {
            self.runs.pop_front();
        }
        if let Some(oldest) = self.runs.front_mut() {
            oldest.first = oldest.first.max(through.next());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(index: &mut Filters<'_>, id: u64) -> Vec<RangeInclusive<Offset>> {
        let mut found = Vec::new();
        index
            .candidates(format!("row-{id}").as_bytes(), &mut |run| found.push(run))
            .unwrap();
        found
    }

    #[test]
    fn no_retained_key_is_missed_whatever_the_ram_and_the_ring() {
        for (bytes, sectors) in [(0, 2), (3, 4), (64, 8), (64, 9), (500, 30)] {
            let mut ram = vec![0xa5; bytes];
            let mut index = Filters::new(&mut ram, sectors);
            for id in 1..1_000u64 {
                let trimmed = (id / 10 + 1).saturating_sub(sectors.into()) * 10;
                index.trim(Offset(trimmed).previous());
                index.insert(format!("row-{id}").as_bytes(), Offset(id), id / 10);
                for kept in [trimmed.max(1), id.midpoint(trimmed + 1), id] {
                    assert!(
                        candidates(&mut index, kept)
                            .iter()
                            .any(|run| run.contains(&Offset(kept)))
                    );
                }
            }
        }
    }

    #[test]
    fn two_bytes_a_fact_spare_almost_every_search() {
        let mut ram = [0; 4096];
        let mut index = Filters::new(&mut ram, 4);
        (0..2_048)
            .for_each(|id| index.insert(format!("row-{id}").as_bytes(), Offset(id + 1), id / 512));
        let searches: usize = (10_000..20_000)
            .map(|id| candidates(&mut index, id).len())
            .sum();
        assert!(searches < 200, "{searches} in 10,000");
    }
}
