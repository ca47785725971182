//! A journal is written, mangled and recovered. It must give out only true records, in order,
//! and go on working. With forged checksums it must at least neither panic nor hang.

use std::ops::Range;

use crate::{garble, steps};
use bsfg_core::{
    Offset,
    journal::{Item, Journal, Stamp, scratch_bytes, verify},
    storage::{Geometry, Segments, Storage, StorageError},
};

const SEGMENT_BYTES: usize = 1024;
const SALT: u32 = 0x0101_0101;

/// A medium with no opinions, unlike the simulator's, which would object to the mangling.
struct Memory(Geometry, Vec<[u8; SEGMENT_BYTES]>);

impl Segments for Memory {
    fn geometry(&self) -> Geometry {
        self.0
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        buffer.copy_from_slice(&self.1[segment as usize][at as usize..][..buffer.len()]);
        Ok(())
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        let mut bytes = self.1[segment as usize].iter();
        let last = bytes.rposition(|&byte| byte != self.0.blank);
        Ok(last.map_or(0, |last| last as u32 + 1))
    }
}

impl Storage for Memory {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        Ok(0..self.1.len() as u64)
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.1.truncate(segment as usize);
        self.1.push([self.0.blank; SEGMENT_BYTES]);
        Ok(())
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.1[segment as usize][at as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        Ok(())
    }

    fn erase(&mut self, _: u64) -> Result<(), StorageError> {
        unreachable!("nothing is trimmed")
    }
}

fn append(journal: &mut Journal<Memory>, scratch: &mut [u8]) -> Result<Offset, StorageError> {
    if !journal.fits(8) {
        journal.begin_segment()?;
        journal.commit()?;
    }
    let offset = journal.staged().head().offset.next();
    journal.append(Stamp::default(), &[&offset.0.to_le_bytes()], scratch)
}

/// Returns whether it forged a checksum.
fn mangle(memory: &mut Memory, verb: u8, bytes: &[u8]) -> Option<bool> {
    let (&[low, high], bytes) = bytes.split_first_chunk()?;
    let place = usize::from(u16::from_le_bytes([low, high])) % (memory.1.len() * SEGMENT_BYTES);
    let (number, at) = (place / SEGMENT_BYTES, place % SEGMENT_BYTES);
    let (blank, segment) = (memory.0.blank, &mut memory.1[number]);
    let end = SEGMENT_BYTES.min(at + 4 * bytes.len());
    match verb % 6 {
        0 => garble(&mut segment[at..], bytes),
        1 => segment[at..end].fill(blank),
        2 => segment[at..].fill(blank),
        3 => segment.copy_within(at..end, usize::from(*bytes.first()?).min(at)),
        4 => {
            garble(&mut segment[at % 92..92], bytes);
            let crc = crc32fast::hash(&segment[..92]) ^ number as u32;
            segment[92..96].copy_from_slice(&crc.to_le_bytes());
        }
        _ => {
            let header = segment.get_mut(at..at + 16)?;
            garble(header, bytes);
            let address = [
                &(number as u64).to_le_bytes()[..],
                &(at as u32).to_le_bytes(),
            ];
            let crc = crc32fast::hash(&[&header[..12], &address.concat()].concat()) ^ SALT;
            header[12..].copy_from_slice(&crc.to_le_bytes());
        }
    }
    Some(verb % 6 > 3)
}

/// The offsets of the intact records.
fn read(journal: &mut Journal<Memory>, scratch: &mut [u8], is_forged: bool) -> Vec<Offset> {
    let _ = verify(&mut journal.read_staged(scratch), |_| {});
    let mut reader = journal.read_staged(scratch);
    let (mut reached, mut intact) = (reader.view().base().offset, Vec::new());
    while let Ok(Some(item)) = reader.next_item() {
        let offset = item.end().offset;
        assert!(offset > reached, "the reader stands still");
        if let Item::Record(record) = item {
            assert_eq!(offset, reached.next());
            assert!(is_forged || record.payload == offset.0.to_le_bytes());
            intact.push(offset);
        }
        reached = offset;
    }
    assert!(is_forged || reached == reader.view().head().offset);
    intact
}

pub fn run(script: &[u8]) -> bool {
    let Some((&[shape, records], script)) = script.split_first_chunk() else {
        return false;
    };
    let mut geometry = Geometry::flash(0, 64, 1 << (shape % 6));
    if shape >= 128 {
        geometry = Geometry::DISK;
    }
    geometry.segment_bytes = SEGMENT_BYTES as u32;
    let scratch = &mut [0; scratch_bytes(SEGMENT_BYTES)];
    let mut journal = Journal::new(Memory(geometry, Vec::new()), [1; 20].into());
    journal
        .recover(bsfg_core::journal::Witness::NONE, scratch)
        .expect("a blank medium recovers");
    for record in 0..=records % 40 {
        append(&mut journal, scratch).expect("a record is staged");
        if record % 3 == 0 {
            journal.commit().expect("a record is committed");
        }
    }

    let mut memory = Memory(geometry, journal.storage().1.clone());
    let forged = steps(script).filter_map(|(verb, bytes)| mangle(&mut memory, verb, bytes));
    let is_forged = forged.fold(false, |any, is_forged| any | is_forged);
    let mut journal = Journal::new(memory, [2; 20].into());
    if journal
        .recover(bsfg_core::journal::Witness::NONE, scratch)
        .is_err()
    {
        assert!(is_forged, "mere damage stopped recovery");
        return false;
    }
    let mut intact = read(&mut journal, scratch, is_forged);
    intact.extend(append(&mut journal, scratch));
    let recovered = journal
        .commit()
        .and_then(|()| journal.recover(bsfg_core::journal::Witness::NONE, scratch));
    assert!(is_forged || recovered.is_ok());
    let after = read(&mut journal, scratch, is_forged);
    assert!(is_forged || after == intact, "{intact:?} became {after:?}");
    !intact.is_empty()
}
