//! Damage to stored bytes costs the records that it touches, as a gap, and nothing else.

use bsfg_core::{
    Offset, Refusal,
    journal::{Finding, verify},
    log::WhenFull,
    storage::Geometry,
    table::{DAMAGE_KEY, Damage, Mirror, RowsMut, Table},
};
use bsfg_sim::{
    media::{Drive, Machine},
    rows::RowMap,
};

use crate::bench::{Bench, SCRATCH_BYTES, fact};

fn filled(geometry: Geometry, max_bytes: u64, facts: u64) -> Bench {
    let mut bench = Bench::new(1, geometry, max_bytes);
    for id in 1..=facts {
        bench.stage(id).unwrap();
        if id % 3 == 0 || id == facts {
            bench.log.commit().unwrap();
        }
    }
    bench
}

/// The offsets in gaps, in a log whose facts are all where they were put.
fn lost(bench: &mut Bench, facts: u64) -> Vec<u64> {
    let found = bench.read(Offset(0));
    assert!(found.keys().copied().eq(1..=facts));
    assert!(found.iter().all(|(&at, id)| id.is_none_or(|id| id == at)));
    found
        .keys()
        .copied()
        .filter(|at| found[at].is_none())
        .collect()
}

fn find(bench: &Bench, id: u64) -> (u64, usize) {
    let fact = fact(id);
    let mut image = bench.drive.image().into_iter();
    let at = |bytes: Vec<u8>| bytes.windows(fact.len()).position(|bytes| bytes == fact);
    let found = image.find_map(|(segment, bytes)| Some((segment, at(bytes)?)));
    found.unwrap()
}

#[test]
fn damage_to_any_byte_costs_at_most_one_fact() {
    let flash = |unit| Geometry::flash(832, 5, unit);
    for geometry in [Geometry::DISK, flash(1), flash(8)] {
        for (segment, bytes) in filled(geometry, 5000, 14).drive.image() {
            for at in 0..bytes.len() {
                let mut bench = filled(geometry, 5000, 14);
                bench.drive.flip(segment, at, 1 << (at % 8));
                bench.restart().unwrap();
                let missing = lost(&mut bench, 14);
                assert!(missing.len() <= 1, "{missing:?} for {segment}:{at}");
                assert_eq!(bench.append(15).unwrap().offset, Offset(15));
                bench.restart().unwrap();
                assert_eq!(lost(&mut bench, 15), missing);
            }
        }
    }
}

#[test]
fn damage_that_sets_a_logs_clock_back_keeps_no_fact_past_its_time() {
    for (facts, kept) in (2..12).flat_map(|facts| (0..60).map(move |n| (facts, n * 16))) {
        let mut bench = filled(Geometry::DISK, 5000, 1);
        (bench.policy.keep_s, bench.policy.when_full) = (Some(8), WhenFull::Refuse);
        bench.uptime_s = 90 * 86_400;
        for id in 2..=facts {
            bench.append(id).unwrap();
        }
        let (segment, mut bytes) = bench.drive.image().pop().unwrap();
        bytes.truncate(kept);
        bench.witness.reach = Some(bench.log.view().reach());
        bench.drive.replace(segment, Some(bytes));
        bench.restart().unwrap();
        for id in 20..60 {
            (bench.uptime_s, bench.confirmed) = (id as u32 * 10, bench.log.view().head().offset);
            assert!(bench.append(id).is_ok(), "{facts} facts, {kept} bytes kept");
        }
    }
}

#[test]
fn a_start_block_alone_shows_that_the_offsets_before_it_were_given_out() {
    let mut bench = filled(Geometry::DISK, 5000, 14);
    let (closed, mut image) = (bench.log.view().closed_through(), bench.drive.image());
    let (_, at) = find(&bench, closed.0);
    let [.., (_, older), (_, newest)] = &mut image[..] else {
        panic!("the log has one segment")
    };
    older.truncate(at);
    newest.truncate(192);
    bench.drive = Drive::from_image(&bench.machine, image);
    bench.restart().unwrap();
    assert_eq!(lost(&mut bench, closed.0), [closed.0]);
    assert_eq!(bench.append(99).unwrap().offset, closed.next());
}

#[test]
fn a_torn_fact_never_stands_in_for_one_whose_segment_is_gone() {
    let mut bench = filled(Geometry::DISK, 5000, 2);
    bench.stage(98).unwrap();
    bench.stage(99).unwrap();
    let (segment, at) = find(&bench, 98);
    bench.drive.flip(segment, at, 1);
    assert!(bench.restart().unwrap().is_some(), "the tail is torn");
    (3..=14).for_each(|id| _ = bench.append(id).unwrap());
    let mut image = bench.drive.image();
    assert!(image.len() > 2);
    image[1].1.clear();
    bench.drive = Drive::from_image(&bench.machine, image);
    bench.restart().unwrap();
    assert!(lost(&mut bench, 14).starts_with(&[3, 4]));
}

#[test]
fn a_flipped_byte_in_fact_500_of_1000_is_a_gap_of_one() {
    // Its payload, and the length in its header.
    for back in [-5, 26] {
        let mut bench = filled(Geometry::DISK, u64::MAX, 1000);
        let (segment, at) = find(&bench, 500);
        bench
            .drive
            .flip(segment, (at as isize - back) as usize, 0xFF);
        assert_eq!(bench.restart(), Ok(None));
        assert_eq!(lost(&mut bench, 1000), [500]);
        assert_eq!(bench.append(1001).unwrap().offset, Offset(1001));

        let mut damaged = Vec::new();
        let note = |finding: Finding<'_>| match finding {
            Finding::Damaged(gap, _) => damaged.push((gap.first.0, gap.last.0)),
            Finding::Chained(..) | Finding::Unchained(..) => {}
            other => panic!("{other:?}"),
        };
        let scratch = &mut [0; SCRATCH_BYTES];
        bench.log.read(scratch, |log| verify(log, note)).unwrap();
        assert_eq!(damaged, [(500, 500)]);
    }
}

#[test]
fn losing_the_first_sector_of_any_segment_spares_the_rest_and_the_cap() {
    for facts in [20, 100] {
        for (segment, bytes) in filled(Geometry::DISK, 16_000, facts).drive.image() {
            let mut bench = filled(Geometry::DISK, 16_000, facts);
            let before = bench.log.view().bytes();
            for (at, &byte) in bytes.iter().enumerate().take(256) {
                bench.drive.flip(segment, at, byte);
            }
            bench.restart().unwrap();
            assert_eq!(lost(&mut bench, facts).len(), 1);
            assert!(bench.log.view().bytes() + 2100 > before);
            let refusal = (facts + 1..).find_map(|id| bench.append(id).err());
            assert!(matches!(refusal, Some(Refusal::StreamFull(_))));
            let stored: usize = bench.drive.image().iter().map(|(_, b)| b.len()).sum();
            assert!(stored < 19_000, "{stored} bytes");
        }
    }
}

#[test]
fn a_torn_tail_is_reported_once_and_its_bytes_are_kept() {
    for geometry in [Geometry::DISK, Geometry::flash(2048, 2, 4)] {
        let mut bench = filled(geometry, u64::MAX, 4);
        bench.stage(5).unwrap();
        let (segment, at) = find(&bench, 5);
        bench.drive.flip(segment, at, 0xFF);
        let torn = bench.restart().unwrap().expect("a torn tail");
        assert!(torn.bytes.contains(&(at as u32)));
        assert_eq!(bench.restart(), Ok(None));
        assert_eq!(bench.append(5).unwrap().offset, Offset(5));
        assert_eq!(lost(&mut bench, 5), []);
        let (_, bytes) = &bench.drive.image()[0];
        assert_eq!(bytes[at + 1..][..8], fact(5)[1..9]);
    }
}

#[test]
fn damage_to_any_byte_of_a_table_is_reported_or_harmless() {
    let scratch = &mut [0; SCRATCH_BYTES];
    let (machine, mut rows) = (Machine::new(1), RowMap::default());
    let drive = Drive::new(&machine, Geometry::DISK);
    let mut table = Table::new(drive.clone(), [1; 20].into());
    table.recover(&mut rows, scratch).unwrap();
    for key in 0..4 {
        table.put(&[key], b"old", &mut rows, scratch).unwrap();
    }
    table.compact(&mut rows, scratch).unwrap();
    let earlier = rows.clone();
    table.put(&[0], b"new", &mut rows, scratch).unwrap();
    table.commit(&mut rows, scratch).unwrap();

    for (segment, bytes) in drive.image() {
        for at in 0..bytes.len() {
            let copy = Drive::from_image(&machine, drive.image());
            copy.flip(segment, at, 0x10);
            let (mut table, mut found) = (Table::new(copy, [2; 20].into()), RowMap::default());
            table.recover(&mut found, scratch).unwrap();
            let is_damaged = found.get(&DAMAGE_KEY).is_some();
            found.set(&DAMAGE_KEY, &[]);
            assert!(found == rows || (is_damaged && found == earlier), "{at}");
        }
    }
}

#[test]
fn half_a_compaction_never_passes_for_the_table_when_a_file_is_lost() {
    let scratch = &mut [0; SCRATCH_BYTES];
    for steps in 0..40 {
        let machine = Machine::new(steps.into());
        let [drive, copy] = [(); 2].map(|()| Drive::new(&machine, Geometry::DISK));
        let load = |drive: &Drive| {
            let (mut table, mut rows) =
                (Table::new(drive.clone(), [1; 20].into()), RowMap::default());
            let mut mirror = Mirror::new(copy.clone(), [2; 20].into());
            (mirror.load(&mut table, &mut rows, &mut [0; SCRATCH_BYTES])).unwrap();
            (table, mirror, rows)
        };
        let (mut table, _, mut rows) = load(&drive);
        for key in 0..8 {
            table.put(&[key], b"row", &mut rows, scratch).unwrap();
        }
        table.commit(&mut rows, scratch).unwrap();
        machine.cut_after(steps);
        let _ = table.compact(&mut rows, scratch);
        machine.switch_on();

        let (mut table, mut mirror, mut rows) = load(&drive);
        (mirror.follow(&mut table, &mut rows, [scratch, &mut [0; SCRATCH_BYTES]])).unwrap();
        for (segment, _) in drive.image() {
            let damaged = Drive::from_image(&machine, drive.image());
            damaged.replace(segment, None);
            let (.., found) = load(&damaged);
            assert!(found == rows || Damage::of(&found).is_some(), "{steps}");
        }
    }
}
