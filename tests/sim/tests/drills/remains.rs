//! Recovery from what neither a power cut nor one damaged file leaves by itself.

use bsfg_core::{Offset, journal::Witness, storage::Geometry};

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
