//! Recovery from what neither a power cut nor one damaged file leaves by itself.

use bsfg_core::{
    Offset,
    journal::Witness,
    storage::Geometry,
    table::{Damage, Table},
    zone::start,
};
use bsfg_sim::{
    media::{Drive, Machine},
    rows::RowMap,
};

use crate::bench::{Bench, SCRATCH_BYTES};

#[test]
fn a_log_none_of_whose_segments_can_be_read_starts_again_after_them() {
    let mut bench = Bench::new(1, Geometry::DISK, 4000);
    (1..=12).for_each(|id| _ = bench.append(id).unwrap());
    let image = bench.drive.image();
    assert!(image.len() > 2);
    for (segment, _) in image {
        bench.drive.replace(segment, Some(Vec::new()));
    }
    bench.restart().unwrap();
    bench.append(99).unwrap();
    bench.restart().unwrap();
    assert_eq!(bench.read(Offset(0)), [(1, Some(99))].into());
}

#[test]
fn a_front_whose_sector_has_been_used_again_is_not_believed() {
    let mut bench = Bench::new(1, Geometry::flash(640, 3, 1), u64::MAX);
    bench.confirmed = Offset(u64::MAX);
    bench.append(1).unwrap();
    let front = Some(bench.log.view().front());
    (2..=40).for_each(|id| _ = bench.append(id).unwrap());
    let before = bench.log.view();
    assert!(before.segments().start > 0);
    let witness = Witness { front, reach: None };
    bench.log.recover(witness, &mut [0; SCRATCH_BYTES]).unwrap();
    assert_eq!(bench.log.view().base(), before.base());
    bench.append(41).unwrap();
}

#[test]
fn a_lost_segment_before_an_unfinished_one_is_left_behind_without_a_witness() {
    let mut bench = Bench::new(1, Geometry::DISK, 4000);
    (1..=12).for_each(|id| _ = bench.append(id).unwrap());
    let end = bench.log.view().segments().end;
    for segment in [end - 2, end - 1] {
        bench.drive.replace(segment, Some(Vec::new()));
    }
    bench.restart().unwrap();
    let offset = bench.append(99).unwrap().offset;
    bench.restart().unwrap();
    let found = bench.read(Offset(0));
    assert_eq!((found[&1], found[&offset.0]), (Some(1), Some(99)));
}

#[test]
fn a_power_cut_keeps_a_table_that_has_only_just_been_made() {
    for seed in 0..20 {
        let drive = Drive::new(&Machine::new(seed), Geometry::DISK);
        let (mut rows, scratch) = (RowMap::default(), &mut [0; SCRATCH_BYTES]);
        let mut table = Table::new(drive.clone(), [1; 20].into());
        table.recover(&mut rows, scratch).unwrap();
        table.compact(&mut rows, scratch).unwrap();
        drive.lose_power();
        let mut table = Table::new(drive, [2; 20].into());
        table.recover(&mut rows, scratch).unwrap();
        start::expect_table(&mut table, &mut rows, true);
        assert_eq!(Damage::of(&rows), None);
    }
}
