//! Files that are still being written, and pipes that stay open.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::*;

const BEGUN: &str = "time,tank,level\n2024-05-01 10:00:00,T1,1234.5\n2024-05-01 10:01:00,T1,12";

fn levels(imported: &Imported) -> Vec<String> {
    imported
        .objects
        .iter()
        .map(|object| cell(object, "level"))
        .collect()
}

#[test]
fn half_a_line_waits_for_the_writer_that_has_the_file_open() {
    let folder = tempfile::tempdir().unwrap();
    let (path, options) = (folder.path().join("log.csv"), options(UTC));
    let mut writer = File::create(&path).unwrap();
    for (piece, expected) in [
        (&BEGUN[..7], &[][..]),
        (&BEGUN[7..], &["1234.5"]),
        ("36.0", &["1234.5"]),
    ] {
        writer.write_all(piece.as_bytes()).unwrap();
        assert_eq!(
            levels(
                &import_path(&path, &options)
                    .whole()
                    .noted("still being written")
            ),
            expected
        );
    }
    drop(writer);
    assert_eq!(
        levels(&import_path(&path, &options).whole()),
        ["1234.5", "1236.0"]
    );
}

#[test]
fn half_a_line_waits_for_a_writer_that_closes_the_file_between_writes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, is_read) = (folder.path().join("log.csv"), AtomicBool::new(false));
    fs::write(&path, BEGUN).unwrap();
    let imported = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..300).take_while(|_| !is_read.load(Ordering::Relaxed)) {
                thread::sleep(std::time::Duration::from_millis(100));
                File::options()
                    .append(true)
                    .open(&path)
                    .unwrap()
                    .write_all(b"3")
                    .unwrap();
            }
        });
        let imported = import_path(&path, &options(UTC));
        is_read.store(true, Ordering::Relaxed);
        imported
    });
    assert_eq!(
        levels(&imported.whole().noted("still being written")),
        ["1234.5"]
    );
}

#[test]
fn half_a_json_line_is_not_refused() {
    let line = r#"{"message_id":"m","subject":"s","predicate":"p","object":1}"#;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{line}\n{}", &line[..20]).unwrap();
    let imported = import_path(file.path(), &Flags::parse_from(["bsfg"]).options);
    assert_eq!(imported.whole().noted("still being written").ids, ["m"]);
}

#[test]
fn a_pipes_rows_come_as_soon_as_the_layout_is_clear() {
    let read = |pieces: &[&str]| {
        let pieces: Vec<_> = pieces.iter().map(|piece| piece.as_bytes()).collect();
        import_pipe(&pieces, true, UTC)
    };
    assert_eq!(levels(&read(&[BEGUN])), ["1234.5"]);
    assert_eq!(
        levels(&read(&[BEGUN, "36.0\r", "\n"])),
        ["1234.5", "1236.0"]
    );
    assert_eq!(
        levels(&read(&["time,level\n", "UTC,mm\n", "2024-05-01,7\n"])),
        ["7"]
    );

    let unclear = ["time,level\n12/01/2024,1\n", "13/01/2024,2\n"];
    assert!(read(&unclear[..1]).noted("--date-order").ids.is_empty());
    assert_eq!(
        read(&unclear).times,
        ["2024-01-12 00:00:00", "2024-01-13 00:00:00"]
    );
}
