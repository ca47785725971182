//! The `folder` input.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use bsfg_tests::harness::*;
use serde_json::Value;

const HEADER: &str = "tag,n\n";
const TABLE: &str =
    "to = 'PlantA'\nid = '{file}-{row}'\nsubject = 'sensor:{tag}'\npredicate = 'measured'";

/// Gives the folder that `zone` is to watch.
fn watch(zone: &Zone, keys: &str) -> PathBuf {
    let path = zone.scratch("drop");
    fs::create_dir(&path).unwrap();
    zone.configure(&format!(
        "[[inputs]]\nname = 'drop'\nkind = 'folder'\npath = '{path}'\n{keys}"
    ));
    path.into()
}

fn watching_csv(keys: &str) -> (Zone, PathBuf) {
    let mut zone = Zone::new("PlantA");
    let folder = watch(
        &zone,
        &format!("format = 'csv'\nmatch = '*.csv'\n{TABLE}\n{keys}"),
    );
    zone.start();
    (zone, folder)
}

fn rows(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|n| format!("T1,{n}\n")).collect()
}

fn table(numbers: impl IntoIterator<Item = u64>) -> String {
    HEADER.to_owned() + &rows(numbers)
}

fn numbers(facts: &[Value]) -> Vec<u64> {
    facts
        .iter()
        .map(|fact| fact["object"]["n"].as_u64().unwrap())
        .collect()
}

/// Waits for the row with `last`, and gives the number in each row.
fn numbers_through(zone: &Zone, last: u64) -> Vec<u64> {
    wait_for(&format!("row {last}"), || {
        Some(numbers(&zone.tail(&[]))).filter(|all| all.contains(&last))
    })
}

fn names(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries
        .map(|it| it.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn open_log(path: &Path) -> File {
    let mut log = File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    log.write_all(HEADER.as_bytes()).unwrap();
    log
}

/// `rotate` makes the second file of the first, and leaves the first empty or absent.
fn logger_is_followed(seed: u64, rotate: fn(&Path, &Path)) {
    const FILES: u64 = 5;
    const ROWS: u64 = 40;
    let (mut zone, folder) = watching_csv("");
    let (live, rotated) = (folder.join("log.csv"), |age: u64| {
        folder.join(format!("log.csv.{age}"))
    });
    let mut random = fastrand::Rng::with_seed(seed);
    for file in 0..FILES {
        let mut log = open_log(&live);
        for n in file * ROWS + 1..=(file + 1) * ROWS {
            let row = rows([n]);
            let (start, end) = row.split_at(random.usize(1..row.len()));
            log.write_all(start.as_bytes()).unwrap();
            // Every other file is sure to be read in mid-line, and the others may be rotated unread.
            if file % 2 == 0 && n % ROWS == ROWS / 2 {
                numbers_through(&zone, n - 1);
            }
            // The logger's pace, which spreads the kills over the input's work.
            sleep(Duration::from_millis(random.u64(..60)));
            if random.u8(..25) == 0 {
                zone.kill_and_restart();
            }
            log.write_all(end.as_bytes()).unwrap();
        }
        for age in (1..=file).rev() {
            fs::rename(rotated(age), rotated(age + 1)).unwrap();
        }
        rotate(&live, &rotated(1));
    }
    let last = FILES * ROWS + 1;
    open_log(&live).write_all(rows([last]).as_bytes()).unwrap();
    assert_eq!(numbers_through(&zone, last), Vec::from_iter(1..=last));
    assert!(!zone.alerts().contains(&"unread_file".into()));
}

fn truncate(path: &Path) {
    File::create(path).unwrap();
}

#[test]
fn a_log_that_is_renamed_gives_each_row_once_and_in_order_despite_kills() {
    logger_is_followed(1, |live, old| fs::rename(live, old).unwrap());
}

#[test]
fn a_log_that_is_copied_and_truncated_gives_each_row_once_and_in_order_despite_kills() {
    logger_is_followed(2, |live, old| {
        fs::copy(live, old).unwrap();
        truncate(live);
    });
}

#[test]
fn a_copy_that_is_seen_before_its_log_is_truncated_repeats_no_row() {
    let (mut zone, folder) = watching_csv("");
    let live = folder.join("log.csv");
    zone.stop();
    fs::write(&live, table(1..=3)).unwrap();
    fs::copy(&live, folder.join("log.csv.1")).unwrap();
    fs::write(folder.join("later.csv"), table([4])).unwrap();
    zone.start();
    zone.wait_for_facts(4);

    fs::write(&live, table([5])).unwrap();
    let mut stored = numbers_through(&zone, 5);
    stored.sort_unstable();
    assert_eq!(stored, [1, 2, 3, 4, 5]);
}

#[test]
fn a_replaced_file_and_files_with_equal_headers_are_all_read() {
    let (zone, folder) = watching_csv("");
    fs::write(folder.join("a.csv"), table(1..=2)).unwrap();
    fs::write(folder.join("b.csv"), table(3..=4)).unwrap();
    zone.wait_for_facts(4);
    fs::write(folder.join("a.csv"), table(5..=6)).unwrap();
    fs::write(folder.join("b.tmp"), table(7..=9)).unwrap();
    fs::rename(folder.join("b.tmp"), folder.join("b.csv")).unwrap();

    let mut stored = numbers(&zone.wait_for_facts(9));
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(1..=9));
}

#[test]
fn a_file_that_is_copied_in_slowly_crosses_three_zones_whole_and_once() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    let folder = watch(&plant, "format = 'file'\nto = 'Enterprise'");
    let archive = enterprise.scratch("archive");
    enterprise.configure(&format!(
        "[[outputs]]\nname = 'archive'\nkind = 'folder'\npath = '{archive}'"
    ));
    [&mut dmz, &mut plant, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);
    let files = Path::new(&archive).join("files");
    let send_note = |name: &str| {
        fs::write(folder.join(name), name).unwrap();
        wait_until(name, || files.join(name).exists());
    };

    let mut random = fastrand::Rng::with_seed(3);
    let mut content = b"%PDF-1.7\n".to_vec();
    content.resize_with(600_000, || random.u8(..));
    let mut copy = File::create(folder.join("batch 7.pdf")).unwrap();
    // The copy stalls for as long as a later file takes to arrive.
    for (piece, note) in content.chunks(300_000).zip(["a.txt", "b.txt"]) {
        copy.write_all(piece).unwrap();
        send_note(note);
    }
    drop(copy);
    wait_until("the file", || files.join("batch 7.pdf").exists());
    plant.kill_and_restart();
    send_note("c.txt");

    assert!(fs::read(files.join("batch 7.pdf")).unwrap() == content);
    assert!(
        names(&files)
            .iter()
            .eq(["a.txt", "b.txt", "batch 7.pdf", "c.txt"])
    );
    assert_eq!(enterprise.tail(&[]).len(), 4);
}

fn write_workbook(parts: &Path, path: &Path) {
    const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |kind, target| {
        format!(
            r#"<Relationships><Relationship Id="r" Type="{TYPES}/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let word = |text| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#);
    let row = |n| format!("<row>{}<c><v>{n}</v></c></row>", word("T1"));
    let cells = format!(
        "<row>{}{}</row>{}{}",
        word("tag"),
        word("n"),
        row(1),
        row(2)
    );
    for (name, xml) in [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        (
            "xl/_rels/workbook.xml.rels",
            link("worksheet", "worksheets/1.xml"),
        ),
        (
            "xl/workbook.xml",
            r#"<workbook><sheets><sheet name="Shift" r:id="r"/></sheets></workbook>"#.into(),
        ),
        (
            "xl/worksheets/1.xml",
            format!("<worksheet><sheetData>{cells}</sheetData></worksheet>"),
        ),
    ] {
        fs::create_dir_all(parts.join(name).parent().unwrap()).unwrap();
        fs::write(parts.join(name), xml).unwrap();
    }
    let mut zip = Command::new("python3");
    zip.current_dir(parts)
        .args(["-m", "zipfile", "-c"])
        .arg(path)
        .args(["_rels", "xl"]);
    run(&mut zip, "").success();
}

#[test]
fn a_workbook_gives_its_rows() {
    let mut zone = Zone::new("PlantA");
    let folder = watch(&zone, &format!("format = 'xlsx'\n{TABLE}"));
    zone.start();
    write_workbook(zone.scratch("parts").as_ref(), &folder.join("shift.xlsx"));
    let facts = zone.wait_for_facts(2);
    assert_eq!(numbers(&facts), [1, 2]);
    assert!(ids(&facts)[0].starts_with("shift.xlsx-"));
}

#[test]
fn an_unreadable_file_is_named_and_kept_and_read_once_the_keys_are_corrected() {
    let (zone, folder) = watching_csv("time = 'at'\ndelete = true");
    fs::write(
        folder.join("local.csv"),
        "at,tag,n\n2026-03-01 07:00:00,T1,1\n",
    )
    .unwrap();
    fs::write(
        folder.join("utc.csv"),
        "at,tag,n\n2026-03-01T06:00:00Z,T1,2\n",
    )
    .unwrap();
    wait_until("an alert that names the file", || {
        list(&zone.status()["alerts"])
            .iter()
            .any(|it| it["code"] == "unread_file" && text(&it["message"]).contains("local.csv"))
    });
    wait_until("the other file to go", || !folder.join("utc.csv").exists());
    assert_eq!(numbers(&zone.tail(&[])), [2]);
    assert!(folder.join("local.csv").exists());

    zone.configure("time_zone = 'Europe/Berlin'");
    zone.ok(&["reload"]);
    wait_until("the file and its alert to go", || {
        names(&folder).is_empty() && zone.alerts().is_empty()
    });
    let facts = zone.tail(&[]);
    assert_eq!(numbers(&facts), [2, 1]);
    assert_eq!(facts[1]["produced_at_unix_ms"], 1_772_344_800_000_u64);
}

/// Gives the zone once the file has gone.
fn file_stays_while_the_log_is_full(key: &str) -> Zone {
    const ROWS: u64 = 2_000;
    let (mut zone, folder) = watching_csv(&format!(
        "{key}\n[streams.operational.inbox]\nmax_bytes = '64 KiB'"
    ));
    zone.stop();
    fs::write(folder.join("big.csv"), table(1..=ROWS)).unwrap();
    zone.start();
    zone.wait_for_alert("stream_full");
    zone.kill_and_restart();
    wait_until("the input to wait for room", || {
        zone.status()["connectors"][0]["state"] == "waiting"
    });
    assert!(folder.join("big.csv").exists());

    let mut read = Vec::new();
    wait_until("the file to go", || {
        let has_gone = names(&folder).is_empty();
        read.extend(numbers(
            &zone
                .ok(&["fetch", "--consumer", "c", "--all", "--confirm"])
                .json_lines(),
        ));
        has_gone
    });
    assert_eq!(read, Vec::from_iter(1..=ROWS));
    zone
}

#[test]
fn a_file_is_deleted_only_once_its_facts_are_durable() {
    file_stays_while_the_log_is_full("delete = true");
}

#[test]
fn a_file_is_moved_only_once_its_facts_are_durable() {
    let zone = file_stays_while_the_log_is_full("move_to = '../done'");
    assert!(fs::read_to_string(zone.scratch("done/big.csv")).unwrap() == table(1..=2_000));
}

#[test]
fn links_are_not_followed_and_by_default_nothing_in_the_folder_changes() {
    let (mut zone, folder) = watching_csv("");
    let outside = zone.scratch("outside.csv");
    fs::write(&outside, table([99])).unwrap();
    symlink(&outside, folder.join("link.csv")).unwrap();
    fs::write(folder.join("a.csv"), table([1])).unwrap();
    fs::write(folder.join("notes.txt"), table([98])).unwrap();
    let stamps = || {
        ["a.csv", "link.csv", "notes.txt"].map(|name| {
            let file = folder.join(name).symlink_metadata().unwrap();
            (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
        })
    };
    let before = stamps();
    zone.wait_for_facts(1);
    zone.kill_and_restart();
    fs::write(folder.join("b.csv"), table([2])).unwrap();

    assert_eq!(numbers_through(&zone, 2), [1, 2]);
    assert_eq!(stamps(), before);
    assert!(
        names(&folder)
            .iter()
            .eq(["a.csv", "b.csv", "link.csv", "notes.txt"])
    );
}

#[test]
fn in_a_container_a_file_that_is_being_written_from_outside_is_not_finished() {
    let mut zone = Zone::new("PlantA");
    let folder = watch(&zone, &format!("format = 'csv'\ndelete = true\n{TABLE}"));
    let mut log = open_log(&folder.join("a.csv"));
    log.write_all(b"T1,1\nT1,12").unwrap();
    fs::write(folder.join("b.csv"), table([2])).unwrap();
    let mut contained = Command::new("unshare");
    contained.args(["--map-root-user", "--pid", "--mount-proc", "--kill-child"]);
    contained.arg(binary("bsfg")).args(["run", "--dir"]);
    zone.start_with(contained.arg(zone.dir.clone()));
    // By then the older file has rested as long.
    wait_until("the closed file's end", || !folder.join("b.csv").exists());
    numbers_through(&zone, 1);

    log.write_all(b"34\n").unwrap();
    drop(log);
    wait_until("the log's end", || names(&folder).is_empty());
    let stored = BTreeSet::from_iter(numbers(&zone.tail(&[])));
    assert_eq!(stored, [1, 2, 1234].into());
}
