//! The hour that comes twice. In Berlin, 02:00 on 27 October 2024 was both 00:00 and 01:00 UTC.

use std::collections::HashSet;

use super::*;

const BERLIN: &str = "--time time --time-zone Europe/Berlin --id {tag}-{time}";
const IN_ORDER: &str =
    "--time time --time-zone Europe/Berlin --id {tag}-{time} --repeated-hour in-order";

/// Each row's local time, and the same in UTC.
const STEADY: [(&str, &str); 6] = [
    ("01:30", "26 23:30"),
    ("02:00", "27 00:00"),
    ("02:30", "27 00:30"),
    ("02:00", "27 01:00"),
    ("02:30", "27 01:30"),
    ("03:00", "27 02:00"),
];
const HOURLY: [(&str, &str); 4] = [
    ("01:00", "26 23:00"),
    ("02:00", "27 00:00"),
    ("02:00", "27 01:00"),
    ("03:00", "27 02:00"),
];

type Row = (&'static str, (&'static str, &'static str));

fn of(tag: &'static str, times: &[(&'static str, &'static str)]) -> Vec<Row> {
    times.iter().map(|&time| (tag, time)).collect()
}

fn file(rows: &[Row]) -> String {
    let rows = rows
        .iter()
        .map(|(tag, (local, _))| format!("27.10.2024 {local};{tag};11\n"));
    format!("time;tag;value\n{}", rows.collect::<String>())
}

fn instants(rows: &[Row]) -> Vec<String> {
    rows.iter()
        .map(|(_, (_, utc))| format!("2024-10-{utc}:00"))
        .collect()
}

#[test]
fn rows_in_order_get_their_own_times_and_ids() {
    for times in [&STEADY[..], &HOURLY] {
        let (a, b) = (of("A", times), of("B", times));
        let interleaved = a.iter().zip(&b).flat_map(|(a, b)| [*a, *b]).collect();
        for mut rows in [a.clone(), [a, b].concat(), interleaved] {
            for _oldest_then_newest_first in 0..2 {
                let imported = import(file(&rows), IN_ORDER).whole();
                assert_eq!(imported.times, instants(&rows));
                assert_eq!(
                    imported.ids.iter().collect::<HashSet<_>>().len(),
                    rows.len()
                );
                rows.reverse();
            }
        }
    }
    let ids = import(file(&of("A", &HOURLY)), IN_ORDER).ids;
    assert_eq!(
        ids[1..3],
        ["A-2024-10-27 02:00:00", "A-2024-10-27T02:00:00+01:00"]
    );
}

#[test]
fn rows_in_any_other_order_get_their_own_times_or_a_stop() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let ordered = of("A", if round % 4 == 0 { &HOURLY } else { &STEADY });
        let mut rows = ordered.clone();
        random.shuffle(&mut rows);
        // Rows that only change places with their twins give a file that is in order.
        let reversed: Vec<_> = ordered.iter().rev().copied().collect();
        if [&ordered, &reversed]
            .iter()
            .any(|order| file(order) == file(&rows))
        {
            continue;
        }
        let imported = import(file(&rows), IN_ORDER);
        assert!(
            instants(&rows).starts_with(&imported.times),
            "{rows:?} {imported:#?}"
        );
        imported.stops(imported.ids.len(), "--repeated-hour");
    }
}

#[test]
fn rows_that_do_not_show_their_hour_need_another_flag() {
    let rows = of("A", &[STEADY[0], STEADY[4], STEADY[5]]);
    import(file(&rows), BERLIN).stops(1, "--repeated-hour in-order");
    import(file(&rows), IN_ORDER).stops(1, "earlier or later");
    assert_eq!(
        times(file(&rows), &format!("{BERLIN} --repeated-hour later")),
        instants(&rows)
    );
    import(file(&of("A", &STEADY[3..5])), IN_ORDER).stops(0, "earlier or later");
    let two_hourly =
        "time;tag;value\n26.10.2024 23:00;A;1\n27.10.2024 01:00;A;1\n27.10.2024 02:00;A;1\n";
    import(two_hourly, IN_ORDER).stops(2, "earlier or later");
}

#[test]
fn a_file_may_end_or_begin_in_the_first_of_the_two_hours() {
    for rows in [of("A", &STEADY[..3]), of("A", &STEADY[2..])] {
        assert_eq!(times(file(&rows), IN_ORDER), instants(&rows));
    }
}
