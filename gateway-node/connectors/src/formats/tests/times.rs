//! Spellings of times, their zones, and dates in columns of their own.

use super::*;

fn one(time: &str) -> String {
    format!("time;v\n{time};1\n")
}

#[test]
fn common_spellings_of_a_time_give_the_same_fact() {
    let fact = |time| import(one(time), UTC).whole();
    for time in [
        "2024-01-31T14:05:00",
        "2024/1/31 14:05",
        "31.01.2024 14:05",
        "31.1.2024, 14:05:00,000",
        "31.01.2024 14.05.00",
        "31.01.2024 14:05:00:000",
        "31/01/2024 14:05",
        "1/31/2024 2:05 PM",
        "1/31/24 2:05:00 pm",
        "2024-01-31 2:05:00 p.m.",
        "31-Jan-24 14:05:00",
        "January 31, 2024 14:05",
        "20240131T140500",
        "20240131140500",
        "DT#2024-01-31-14:05:00",
    ] {
        assert_eq!(fact(time), fact("2024-01-31 14:05:00"), "{time}");
    }
    for time in [
        "2024-01-31 14:05:00 UTC",
        "2024-01-31T14:05:00+0000",
        "1706709900",
        "1706709900000",
        "1706709900000000",
        "1706709900000000000",
        "1706709900.000",
    ] {
        assert_eq!(fact(time), fact("2024-01-31T14:05:00Z"), "{time}");
    }
}

#[test]
fn unusual_times_give_their_instants() {
    for (time, flags, instant) in [
        ("2024-01-31 24:00:00", "", "2024-02-01 00:00:00"),
        ("2024-01-31 12:05 AM", "", "2024-01-31 00:05:00"),
        (
            "2024-01-31 14:05:00.123456789",
            "",
            "2024-01-31 14:05:00.123",
        ),
        ("1706709900,25", "", "2024-01-31 14:05:00.25"),
        ("1706709900123456789", "", "2024-01-31 14:05:00.123"),
        (
            "2024-01-31T15:05+01:00",
            "--time-zone -05:00",
            "2024-01-31 14:05:00",
        ),
        ("2024-01-31 15:05 GMT+1", "", "2024-01-31 14:05:00"),
        ("2024-07-01 12:00:00 CEST", "", "2024-07-01 10:00:00"),
        (
            "2024-10-27 02:30:00 CET",
            "--time-zone Europe/Berlin",
            "2024-10-27 01:30:00",
        ),
        (
            "2024-01-31 08:05 CST",
            "--time-zone America/Chicago",
            "2024-01-31 14:05:00",
        ),
        (
            "031/2024-1405",
            "--time-format %j/%Y-%H%M",
            "2024-01-31 14:05:00",
        ),
    ] {
        assert_eq!(
            times(one(time), &format!("{UTC} {flags}")),
            [instant],
            "{time}"
        );
    }
    for time in [
        "2024-01-31 24:00:01",
        "2024-01-31 13:05 PM",
        "2024-01-31 18.5",
        "2024-01-31-05:00",
        "45322.5",
    ] {
        assert_eq!(import(one(time), UTC).refusals.len(), 1, "{time}");
    }
}

#[test]
fn a_time_without_a_zone_is_not_stored() {
    import("time,level\n2024-07-01 10:00:00,1.5\n", "--time time").stops(0, "--time-zone");
    assert_eq!(
        times(one("2024-07-01T10:00:00Z"), "--time time"),
        ["2024-07-01 10:00:00"]
    );
    import(one("2024-01-31 08:05 CST"), UTC).stops(0, "--time-zone");
    import(
        one("2024-07-01 12:00 CET"),
        "--time time --time-zone Europe/Berlin",
    )
    .stops(0, "--time-zone");
}

#[test]
fn a_zone_may_be_spelt_as_the_header_spells_it() {
    let file = "\"Plot Title: Cold room\"\n\"#\",\"Date Time, GMT+01:00\",\"Temp, °C\"\n\
        1,10/13/19 11:00:00 AM,4.199\n2,10/13/19 11:05:00 AM,4.545\n";
    let time = "--time Date~Time,~GMT+01:00";
    for zone in ["GMT+01:00", "UTC+1", "+0100"] {
        let flags = format!("{time} --time-zone {zone}");
        assert_eq!(
            times(file, &flags),
            ["2019-10-13 10:00:00", "2019-10-13 10:05:00"]
        );
    }
    import(file, time).stops(0, "give --time-zone, such as GMT+01:00");
    import(file, &format!("{time} --time-zone Europe/Berlin")).noted("the header says GMT+01:00");
}

#[test]
fn a_date_and_a_time_of_day_may_have_a_column_each() {
    let file = "Date;Time;flow\n14/03/2024;18:00:00;2,6\n14/03/2024;19:00:00;2,0\n15/03/2024;06:30:00;2,2\n";
    for file in [
        file,
        &file.replace(':', "."),
        &file.replace("2024", "2024 00:00:00"),
    ] {
        for flags in ["--time Date --time Time", "--time Time --time Date"] {
            let imported = import(file, &format!("{flags} --time-zone Europe/Berlin")).whole();
            assert_eq!(
                imported.times,
                [
                    "2024-03-14 17:00:00",
                    "2024-03-14 18:00:00",
                    "2024-03-15 05:30:00"
                ]
            );
            assert_eq!(
                imported.objects[0],
                r#"{"Date":"2024-03-14","Time":"18:00:00","flow":2.6}"#
            );
        }
        for half in ["Date", "Time"] {
            import(file, &format!("--time {half} --time-zone UTC"))
                .stops(0, r#"--time "Date" --time "Time""#);
        }
    }
    assert_eq!(
        times(file, "--time Date --text Time --time-zone UTC")[0],
        "2024-03-14 00:00:00"
    );

    let parts = "--time y --time d --time hm --time-format %Y~%j~%H%M --time-zone UTC";
    assert_eq!(
        times("y,d,hm,v\n2024,31,1405,1\n", parts),
        ["2024-01-31 14:05:00"]
    );
}

#[test]
fn a_dotted_date_may_have_its_month_first() {
    let file = "time,temp\n04.08.2021 21:00:00,18.7\n04.09.2021 09:00:00,18.9\n";
    let flags = format!("{UTC} --date-order mdy");
    assert_eq!(
        times(file, &flags),
        ["2021-04-08 21:00:00", "2021-04-09 09:00:00"]
    );
    import(file, UTC).stops(0, "--date-order");
    assert_eq!(
        times(file.replace("04.09", "04.13"), UTC)[0],
        "2021-04-08 21:00:00"
    );

    let continental = import(one("04.08.2021 21:00:00"), UTC)
        .whole()
        .noted("day first");
    assert_eq!(continental.times, ["2021-08-04 21:00:00"]);
    import(one("04/08/2021 21:00:00"), UTC).stops(0, "--date-order");
}

#[test]
fn the_wrong_order_of_day_and_month_stores_nothing() {
    let file = "time,v\n12/01/2024,1\n13/01/2024,2\n14/01/2024,3\n";
    import(file, &format!("{UTC} --date-order mdy"))
        .stops(0, "--date-order does not fit 2 of the first 3 rows");
}

#[test]
fn minutes_and_seconds_without_an_hour_are_refused() {
    let imported = import("time,v\n2024-01-31 05:00.3,1\n", UTC);
    assert_eq!((imported.ids.len(), imported.refusals.len()), (0, 1));
}
