//! Historian exports, through `bsfg append --csv`.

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
#[ignore = "needs ../shared/data"]
fn the_real_export_goes_in_with_one_command() {
    let path = outside_data("machine-temperature.csv")
        .display()
        .to_string();
    let mut zone = Zone::new("PlantA");
    zone.start();
    let import = |id| {
        zone.run(
            &[
                &["append", &path, "--id", id, "--time", "timestamp"],
                &FLAGS[..],
            ]
            .concat(),
        )
    };

    assert!(import("{row}").success().stderr.contains("22695 appended"));
    let stored = zone.ok(&["tail"]);
    assert_eq!(
        raw_objects(&stored.stdout)[0],
        r#"{"timestamp":"2013-12-02 21:15:00","value":73.96732207}"#
    );
    assert_eq!(
        stored.json_lines()[0]["produced_at_unix_ms"],
        1_386_018_900_000_u64
    );

    let said = import("{timestamp}")
        .refused("22683 appended, 0 duplicate, 12 refused")
        .stderr;
    let text = std::fs::read_to_string(&path).unwrap();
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
    let (early, late) = (peak_after(8_000), peak_after(32_000));
    assert!(
        late < early + (12 << 20),
        "32 MB more input took it from {early} to {late} bytes"
    );
    assert!(import.finish().success().stderr.contains("40000 appended"));
}
