use bsfg_core::position::{LogId, Tag};

use super::*;

fn position(offset: u64) -> Position {
    Position::new(LogId([1; 16]), Offset(offset), Tag([2; 8]))
}

/// An index of the keys `1..=count`, with a checkpoint after every hundred and all merges done.
fn filled(folder: &std::path::Path, count: u64) -> Fingerprints {
    let mut index = Fingerprints::new(folder.into());
    for offset in 1..=count {
        index.insert(&offset.to_le_bytes(), Offset(offset), 0);
        if offset % 100 == 0 {
            index.checkpoint(position(offset));
            settle(&mut index);
        }
    }
    index
}

fn settle(index: &mut Fingerprints) {
    while index.merge.is_some() {
        std::thread::yield_now();
        index.compact();
    }
}

fn find(index: &mut Fingerprints, key: u64) -> Result<Vec<u64>, IndexCorrupt> {
    let mut found = Vec::new();
    index.candidates(&key.to_le_bytes(), &mut |offsets| {
        found.push(offsets.start().0)
    })?;
    Ok(found)
}

#[test]
fn every_key_is_found_through_merges_and_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut index = filled(folder.path(), 6350);
    assert!(index.runs.len() <= 9, "{} runs", index.runs.len());
    (1..=6350).for_each(|key| assert_eq!(find(&mut index, key).unwrap(), [key]));

    let mut index = Fingerprints::new(folder.path().into());
    assert_eq!(index.resume(Offset(0)), position(6300));
    (1..=6300).for_each(|key| assert_eq!(find(&mut index, key).unwrap(), [key]));
    assert!(find(&mut index, 6301).unwrap().is_empty());
}

#[test]
fn no_key_that_is_there_is_said_to_be_lacking_and_nearly_all_others_are() {
    let folder = tempfile::tempdir().unwrap();
    let index = filled(folder.path(), 6350);
    let mut lacking = 0;
    for first in (1..=6335u64).step_by(14) {
        let pairs = (first..first + 16).flat_map(|key| [key, key + 10_000]);
        let keys: Vec<_> = pairs.map(u64::to_le_bytes).collect();
        let lacked = index.lacks(&keys.iter().map(|key| &key[..]).collect::<Vec<_>>());
        assert_eq!(lacked & 0x5555_5555, 0, "from {first}");
        lacking += lacked.count_ones();
    }
    assert!(lacking > 453 * 15, "{lacking}");
}

#[test]
fn thousands_of_keys_are_found_before_their_checkpoint_and_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut index = Fingerprints::new(folder.path().into());
    (1..=5000u64).for_each(|key| index.insert(&key.to_le_bytes(), Offset(key), 0));
    (1..=5000).for_each(|key| assert_eq!(find(&mut index, key).unwrap(), [key]));
    index.checkpoint(position(5000));
    (1..=5000).for_each(|key| assert_eq!(find(&mut index, key).unwrap(), [key]));
}

#[test]
fn few_absent_keys_get_past_a_filter() {
    let folder = tempfile::tempdir().unwrap();
    let index = filled(folder.path(), 1600);
    let passes = |key: &u64| {
        let fingerprint = index.fingerprint(&key.to_le_bytes());
        index.runs[0].may_hold(fingerprint, filter_mask(fingerprint))
    };
    assert!((10_000..110_000).filter(passes).count() < 1000);
}

#[test]
fn a_lost_run_is_never_taken_for_a_trimmed_one() {
    let folder = tempfile::tempdir().unwrap();
    filled(folder.path(), 600).runs[0].delete();
    assert_eq!(
        Fingerprints::new(folder.path().into()).resume(Offset(0)),
        Position::ORIGIN
    );
}

#[test]
fn trimmed_runs_give_their_space_back_and_the_rest_resume() {
    let folder = tempfile::tempdir().unwrap();
    let mut index = filled(folder.path(), 600);
    index.trim(Offset(500));
    settle(&mut index);
    assert_eq!(index.resume(Offset(500)), position(600));
    assert_eq!(index.runs.iter().map(|run| run.count()).sum::<usize>(), 100);
    assert_eq!(find(&mut index, 501).unwrap(), [501]);
}

#[test]
fn an_index_that_has_forgotten_facts_which_a_restore_brought_back_starts_over() {
    let folder = tempfile::tempdir().unwrap();
    let mut index = filled(folder.path(), 600);
    index.trim(Offset(500));
    settle(&mut index);
    assert_eq!(index.resume(Offset(499)), Position::ORIGIN);
}

#[test]
fn a_flipped_byte_anywhere_is_noticed_and_never_hides_a_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = filled(folder.path(), 100).runs[0].path.clone();
    let intact = fs::read(&path).unwrap();
    for at in (0..intact.len()).step_by(7) {
        let mut bytes = intact.clone();
        bytes[at] ^= 0x10;
        fs::write(&path, bytes).unwrap();
        let mut index = Fingerprints::new(folder.path().into());
        let is_noticed =
            index.resume(Offset(0)) == Position::ORIGIN || find(&mut index, 50).is_err();
        assert!(is_noticed, "byte {at}");
    }
}
