//! Historian exports, through `bsfg append --csv`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use bsfg_tests::harness::*;

use crate::delivery::raw_objects;

const FLAGS: [&str; 7] = [
    "--csv",
    "--to",
    "PlantA",
    "--subject",
    "machine:1",
    "--predicate",
    "measured",
];

#[test]
fn the_real_export_goes_in_with_one_command() {
    let path = readings_file().display().to_string();
    let mut zone = Zone::new("PlantA");
    zone.start();
    let import = |id| {
        zone.run(
            &[
                &["append", &path, "--id", id, "--time", "timestamp"][..],
                &["--time-zone", "UTC"],
                &FLAGS[..],
            ]
            .concat(),
        )
    };

    assert!(import("{row}").success().stderr.contains("22695 appended"));
    let stored = zone.ok(&["tail"]);
    let text = fs::read_to_string(&path).unwrap();
    let (_, value) = text.lines().nth(1).unwrap().split_once(',').unwrap();
    assert_eq!(
        raw_objects(&stored.stdout)[0],
        format!(r#"{{"timestamp":"2013-12-02 21:15:00","value":{value}}}"#)
    );
    assert_eq!(
        stored.json_lines()[0]["produced_at_unix_ms"],
        1_386_018_900_000_u64
    );

    let said = import("{timestamp}")
        .refused("22683 appended, 0 duplicate, 12 refused")
        .stderr;
    let mut seen = std::collections::HashSet::new();
    let repeats: Vec<_> = (1..)
        .zip(text.lines())
        .filter(|(_, row)| !seen.insert(row.split(',').next()))
        .collect();
    assert_eq!(repeats.len(), 12);
    for (line, _) in repeats {
        assert!(
            said.contains(&format!("line {line}: conflicting_duplicate")),
            "{said}"
        );
    }
}

#[test]
fn a_dry_run_prints_the_facts_that_an_import_stores() {
    let file = "Line 3\r\n\r\nat;value\r\n31.01.2024 14:05;1,10\r\n";
    let flags = [
        &[
            "--id",
            "{at}",
            "--time",
            "at",
            "--time-zone",
            "Europe/Berlin",
        ],
        &FLAGS[..],
    ]
    .concat();
    let mut zone = Zone::new("PlantA");
    let printed = run(zone.command(&["append", "--dry-run"]).args(&flags), file).success();
    assert_eq!(
        raw_objects(&printed.stdout),
        [r#"{"at":"2024-01-31 14:05:00","value":1.10}"#]
    );
    assert_eq!(printed.json()["produced_at_unix_ms"], 1_706_706_300_000_u64);

    zone.start();
    assert_eq!(zone.try_append(file, &flags).success().json()["line"], 4);
    assert_eq!(zone.append(printed.stdout)[0]["status"], "duplicate");
}

/// Checks that `file` gives these objects.
#[track_caller]
fn assert_reads(file: &str, flags: &[&str], objects: &[&str]) {
    assert_eq!(raw_objects(&dry_run(file, flags).success().stdout), objects);
}

fn dry_run(file: &str, flags: &[&str]) -> Outcome {
    let zone = Zone::new("PlantA");
    let mut command = zone.command(&["append", "--dry-run", "--id", "{row}"]);
    run(command.args(FLAGS).args(flags), file)
}

#[test]
fn another_column_never_turns_a_fraction_into_thousands() {
    assert_reads(
        "v,words\n1.250,\"1,2\"\n2.500,ok\n",
        &[],
        &[
            r#"{"v":1.250,"words":"1,2"}"#,
            r#"{"v":2.500,"words":"ok"}"#,
        ],
    );
    for file in [
        "v,w\n1.250,\"1,2\"\n",
        "v\tw\n1.250\t1,2\n",
        "v;w\n1,250;1.2\n",
    ] {
        dry_run(file, &[]).refused("--decimal");
    }
    assert_reads("v;w\n1.250;1,2\n", &[], &[r#"{"v":1250,"w":1.2}"#]);
}

#[test]
fn a_stray_quote_swallows_no_rows() {
    for closing in ["\"y\"", "7\" pipe"] {
        let file = format!("a,b\n1,\"5 inch\n2,x\n3,{closing}\n4,z\n");
        dry_run(&file, &[]).refused("line 2: a stray quote");
    }
    assert_reads(
        "a,b,c\n1,\"x\n\"\"y\"\"\" ,5\" pipe\n",
        &[],
        &[r#"{"a":1,"b":"x\n\"y\"","c":"5\" pipe"}"#],
    );
}

#[test]
fn a_time_with_two_readings_is_settled_by_a_flag() {
    let hour = "2024-01-31 10:00:00";
    for (cell, flag, value, time) in [
        ("24-01-31 10:00", "--date-order", "ymd", hour),
        ("24/01/31 10:00", "--date-order", "ymd", hour),
        ("24.01.31 10:00", "--date-order", "ymd", hour),
        ("31.01.24 10:00", "--date-order", "dmy", hour),
        ("2024013110", "--time-format", "%Y%m%d%H", hour),
        ("2024013110", "--time-format", "%s", "2034-02-20T01:51:50Z"),
    ] {
        let (file, object) = (format!("at\n{cell}\n"), format!(r#"{{"at":"{time}"}}"#));
        dry_run(&file, &["--time=at", "--time-zone=UTC"]).refused(flag);
        assert_reads(
            &file,
            &["--time=at", "--time-zone=UTC", flag, value],
            &[&object],
        );
    }
}

#[test]
fn neither_a_title_nor_data_is_taken_for_the_header() {
    let titled = "Report,Line 3\ntag,v\nA,1\n";
    for file in [titled, &format!("{titled}B,2\n")] {
        dry_run(file, &[]).refused("line 1 or on line 2; say which with --header-line");
    }
    assert_reads(titled, &["--header-line", "2"], &[r#"{"tag":"A","v":1}"#]);
    let ragged = "tag,unit\nA,kg\nB,kg,extra\nC,kg,extra\nD,kg,extra\n";
    dry_run(ragged, &[]).refused("line 1 or on line 3; say which with --header-line");
}

#[test]
fn memory_does_not_grow_with_the_file() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    let mut import = Process::spawn(zone.command(&["append", "--id", "{row}"]).args(FLAGS));
    let padding = "x".repeat(1_000);
    import.stdin().write_all(b"value,remark\n").unwrap();
    let mut peak_after = |rows| {
        let mut input = BufWriter::new(import.stdin());
        (0..rows).for_each(|row| writeln!(input, "{row},{padding}").unwrap());
        drop(input);
        import.peak_memory_bytes()
    };
    let (early, late) = (peak_after(3_000), peak_after(8_000));
    println!("peak memory went from {early} to {late} bytes");
    assert!(
        late < early + (6 << 20),
        "8 MB more input took it from {early} to {late} bytes"
    );
    assert!(import.finish().success().stderr.contains("11000 appended"));
}

#[test]
fn a_row_that_its_logger_has_not_finished_is_stored_whole_by_the_next_run() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    let path = zone.dir.join("log.csv");
    let import = || {
        let mut command = zone.command(&[
            "append",
            "--id={tank}-{time}",
            "--time=time",
            "--time-zone=UTC",
        ]);
        run(command.args(FLAGS).arg(&path), "").success().stderr
    };
    let mut logger = File::create(&path).unwrap();
    logger
        .write_all(b"time,tank,level\n2024-05-01 10:00:00,T1,1234.5\n2024-05-01 10:01:00,T1,12")
        .unwrap();
    assert!(import().contains("still being written"));
    logger
        .write_all(b"36.0\n2024-05-01 10:02:00,T1,1237.5\n")
        .unwrap();
    assert!(import().contains("2 appended, 1 duplicate"));
    assert_eq!(zone.tail(&[])[1]["object"]["level"], 1236.0);
}

#[test]
fn each_row_of_an_open_pipe_is_stored_as_it_comes() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    let mut import = Process::spawn(zone.command(&["append", "--id={row}"]).args(FLAGS));
    for (count, text) in (1..).zip(["tag,level\nT1,1.5\nT1,12", "36.0\n", "T1,7\n"]) {
        import.stdin().write_all(text.as_bytes()).unwrap();
        wait_until("the row", || zone.tail(&[]).len() == count);
    }
    assert_eq!(zone.tail(&[])[1]["object"]["level"], 1236.0);

    import.stdin().write_all(b"T1,1,2\nT1,3,4\n").unwrap();
    import.wait_for_stderr("line 6: invalid_fact");
    import
        .finish()
        .refused("3 appended, 0 duplicate, 2 refused");
}

#[test]
fn several_files_go_in_with_one_command() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    let paths =
        [("a.csv", "v,w\n1,2\n"), ("b.csv", "w;v\n3;4\n5;6;7\n8;9\n")].map(|(name, text)| {
            let path = zone.dir.join(name);
            fs::write(&path, text).unwrap();
            path
        });
    let import = |id| {
        run(
            zone.command(&["append", "--json", "--id", id])
                .args(FLAGS)
                .args(&paths),
            "",
        )
    };

    import("{row}").refused("put {file} in it");
    let results = import("{file}-{row}")
        .refused("b.csv: line 3: invalid_fact")
        .json_lines();
    assert_eq!(results[2]["file"], paths[1].to_str().unwrap());
    assert_eq!(ids(&zone.tail(&[])), ["a.csv-1", "b.csv-1", "b.csv-3"]);
}

#[test]
fn one_wrong_flag_gives_one_message_with_a_count() {
    let rows: String = (0..1_000)
        .map(|n| format!("2024-05-01 10:00:00,T{n}\n"))
        .collect();
    let flags = ["--time=time", "--time-zone=UTC", "--time-format=%d.%m.%Y"];
    let said = dry_run(&format!("time,tag\n{rows}"), &flags)
        .refused("and 999 more like line 2, up to line 1001")
        .stderr;
    assert_eq!(said.lines().count(), 3, "{said}");
}
