//! CSV's own syntax: delimiters, quotes, line ends and encodings.

use super::*;

const CLEAN: &str =
    "time,tag,value\n2024-01-31 14:05:00,007,1.10\n2024-02-01 09:00:00,T2,-1234.5\n";

#[test]
fn a_row_becomes_an_object_with_its_digits_intact() {
    let imported = import(CLEAN, UTC).whole();
    assert_eq!(imported.ids, ["1", "2"]);
    assert_eq!(
        imported.objects[0],
        r#"{"tag":"007","time":"2024-01-31 14:05:00","value":1.10}"#
    );
    assert_eq!(imported.times[0], "2024-01-31 14:05:00");
}

#[test]
fn files_as_people_save_them_give_the_same_facts() {
    let utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(CLEAN.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace("-1234.5", "1234.5-"),
        CLEAN.replace("-1234.5", "(1\u{a0}234.5)"),
        CLEAN.replace("1.10", "１．１０"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ", "),
        CLEAN.replace(",007", ", \"007\""),
        format!("{CLEAN}\u{1a}"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN
            .replace(',', ";")
            .replace('.', ",")
            .replace("1234", "1.234"),
        CLEAN.replace("-1234.5", "\"-1,234.5\""),
        CLEAN.replace('\n', ",,\n\n,,,,\n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Line 3, hourly\nExported,2024-02-02,\n\n{CLEAN}"),
        CLEAN.replace("1.10\n", "1.10\ntime,tag,value\n"),
    ];
    for flags in ["", UTC, "--time TIME --time-zone UTC"] {
        let clean = import(CLEAN, flags).whole();
        for variant in variants
            .iter()
            .map(String::as_bytes)
            .chain([utf16.as_slice()])
        {
            let found = Imported {
                notes: Vec::new(),
                ..import(variant, flags)
            };
            assert_eq!(found, clean, "{}", String::from_utf8_lossy(variant));
        }
    }
}

#[test]
fn a_byte_order_mark_before_each_row_changes_nothing() {
    let file = "\u{feff}\"Time\",\"Flow\"\n\u{feff}\"2024-05-01 10:00:00.045\",39.97\n\
        \u{feff}\"2024-05-01 10:01:00.045\",39.98\n";
    let expected = ["2024-05-01 10:00:00.045", "2024-05-01 10:01:00.045"];
    assert_eq!(times(file, UTC), expected);
    assert_eq!(
        column(file, "", "Time"),
        expected.map(|time| format!("{time:?}"))
    );
}

#[test]
fn another_encoding_is_read_only_when_it_is_named() {
    let header = b"time,Temp \xb0C\n2024-05-01 10:00:00,4.1\n";
    let cells = b"time,tag,value,unit\n2024-05-01 10:00:00,TT1,4.1,\xb0C\n2024-05-01 10:00:00,PT1,2.0,bar\n";
    let flag = "--encoding windows-1252";
    assert_eq!(column(header, flag, "Temp °C"), ["4.1"]);
    assert_eq!(column(cells, flag, "unit"), [r#""°C""#, r#""bar""#]);
    import(header, "").stops(0, "--encoding");
    assert!(import(cells, "").refusals[0].contains("--encoding"));

    assert_eq!(
        column(b"a,b\n1,\x89\xb7\x93\x78\n", "--encoding shift_jis", "b"),
        [r#""温度""#]
    );
    assert_eq!(
        import(b"a,b\n1,\x89\n", "--encoding shift_jis")
            .refusals
            .len(),
        1
    );
    assert_eq!(column("\u{feff}a,b\n1,°C\n", flag, "b"), [r#""°C""#]);
}

#[test]
fn a_bad_row_is_named_by_its_line_and_keeps_its_number() {
    let imported = import(
        b"a,b\r\n\r\n1,\"x\r\ny\"\r\n2\r\n3,\xb0C\r\n4,5,6\r\n7,8\r\n",
        "",
    );
    assert_eq!(imported.ids, ["1", "5"]);
    assert_eq!(
        imported.objects,
        [r#"{"a":1,"b":"x\ny"}"#, r#"{"a":7,"b":8}"#]
    );
    let reasons = imported
        .refusals
        .iter()
        .map(|refusal| refusal.split(';').next().unwrap());
    assert_eq!(
        reasons.collect::<Vec<_>>(),
        [
            "5 the header has 2 cells and this row has 1",
            "6 b: cannot be decoded",
            "7 the header has 2 cells and this row has 3",
        ]
    );
}

#[test]
fn two_stray_quotes_join_no_rows() {
    let file = "n,size,v\n1,ok,0\n2,\"5 inch,1\n3,x,2\n4,7\",3\n5,z,4\n";
    import(file, "").stops(
        1,
        "line 3: two stray quotes may join this row to those up to line 5",
    );
    assert_eq!(column(file, "--multiline", "n"), ["1", "2", "5"]);
    import("a,b\n1,2\n3,\"4\n5,6\n", "").stops(1, "line 3: a quote is never closed");

    let remark = "n,remark\n1,\"first, second\nthird, fourth\"\n2,none\n";
    assert_eq!(column(remark, "", "n"), ["1", "2"]);
}

#[test]
fn values_that_no_usual_delimiter_splits_are_not_taken_for_one_text() {
    let file = "a b\n1.5 2.5\n3.5 4.5\n";
    import(file, "").stops(0, "--delimiter");
    assert_eq!(column(file, "--delimiter ~", "b"), ["2.5", "4.5"]);
}

#[test]
fn an_endless_row_is_refused_without_being_read() {
    let options = options("").table;
    let endless = b"a,b\n1,2\n3,\"".chain(std::io::repeat(b'x'));
    let imported = Imported::by(|sink, note| {
        crate::formats::csv::read(
            endless,
            Import {
                options: &options,
                file: None,
                note,
            },
            sink,
        )
    });
    imported.stops(1, "line 3");
}

#[test]
fn a_row_that_a_power_cut_has_torn_is_refused_alone() {
    let imported = import("n,v\n1,21.5\n2,2\0\0\0\n3,21.7\n", "");
    assert_eq!(imported.ids, ["1", "3"]);
    assert!(imported.refusals[0].contains("zero bytes"), "{imported:?}");
}
