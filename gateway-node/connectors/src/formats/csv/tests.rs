use bsfg_core::fact::Draft;
use clap::Parser;

use super::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Default, PartialEq)]
struct Imported {
    /// Id, object and time.
    facts: Vec<(String, String, Option<u64>)>,
    refusals: Vec<String>,
}

impl Sink for Imported {
    fn fact(&mut self, _: u64, draft: Draft<'_>) -> Result<()> {
        self.facts.push((
            draft.message_id.into(),
            draft.object_json.into(),
            draft.produced_at_unix_ms,
        ));
        Ok(())
    }

    fn refuse(&mut self, line: u64, refusal: Refusal) -> Result<()> {
        self.refusals.push(format!("{line} {}", refusal.message));
        Ok(())
    }
}

fn import(file: impl AsRef<[u8]>, flags: &str) -> Result<Imported, String> {
    let flags = format!("bsfg --csv --id {{row}} --subject s --predicate p {flags}");
    let options = Flags::parse_from(flags.split_whitespace()).options;
    let mut imported = Imported::default();
    let outcome = read(
        bsfg_base::text::decoded(file.as_ref()),
        &options,
        &mut imported,
        |_| (),
    );
    outcome
        .map(|()| imported)
        .map_err(|error| format!("{error:#}"))
}

fn objects(file: &str, flags: &str) -> Vec<String> {
    import(file, flags)
        .unwrap()
        .facts
        .into_iter()
        .map(|fact| fact.1)
        .collect()
}

fn times(file: &str, flags: &str) -> Vec<u64> {
    import(file, flags)
        .unwrap()
        .facts
        .iter()
        .map(|fact| fact.2.unwrap())
        .collect()
}

const CLEAN: &str = "at,tag,value\n2024-01-31 14:05:00,007,1.10\n2024-02-01 09:00:00,T2,-1234.5\n";

#[test]
fn a_row_becomes_an_object_with_its_digits_intact() {
    let first = r#"{"at":"2024-01-31 14:05:00","tag":"007","value":1.10}"#;
    assert_eq!(
        import(CLEAN, "--time at").unwrap().facts[0],
        ("1".into(), first.into(), Some(1_706_709_900_000))
    );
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
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN
            .replace(',', ";")
            .replace('.', ",")
            .replace("1234", "1.234"),
        CLEAN.replace("-1234.5", "\"-1,234.5\""),
        CLEAN.replace('\n', ",,\n\n,,,,\n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Line 3, hourly\nExported,2024-02-02,\n\n{CLEAN}"),
        CLEAN.replace("1.10\n", "1.10\nat,tag,value\n"),
    ];
    for flags in ["", "--time at", "--time AT"] {
        let clean = import(CLEAN, flags);
        for variant in variants
            .iter()
            .map(String::as_bytes)
            .chain([utf16.as_slice()])
        {
            assert_eq!(
                import(variant, flags),
                clean,
                "{}",
                String::from_utf8_lossy(variant)
            );
        }
    }
}

#[test]
fn common_spellings_of_a_time_give_the_same_fact() {
    let fact = |time| import(format!("at;v\n{time};1"), "--time at");
    for time in [
        "2024-01-31T14:05:00",
        "2024/1/31 14:05",
        "31.01.2024 14:05",
        "31.1.2024, 14:05:00,000",
        "31/01/2024 14:05",
        "1/31/2024 2:05 PM",
        "1/31/24 2:05:00 pm",
        "31-Jan-24 14:05:00",
        "January 31, 2024 14:05",
        "20240131T140500",
    ] {
        assert_eq!(fact(time), fact("2024-01-31 14:05:00"), "{time}");
    }
    for time in [
        "2024-01-31 14:05:00 UTC",
        "2024-01-31T14:05:00+0000",
        "1706709900",
        "1706709900000",
    ] {
        assert_eq!(fact(time), fact("2024-01-31T14:05:00Z"), "{time}");
    }
    assert_eq!(
        times("at\n2024-01-31T15:05+01:00", "--time at --time-zone -05:00"),
        [1_706_709_900_000]
    );
    assert_eq!(
        times("at\n031/2024-1405", "--time at --time-format %j/%Y-%H%M"),
        [1_706_709_900_000]
    );
}

#[test]
fn what_only_looks_like_a_number_stays_text() {
    let file = "a,b,c,d,e,f,g\n007,+4930123,192.168.100.200,1e,1E5,,12345678901234567890.0";
    let object = r#"{"a":"007","b":"+4930123","c":"192.168.100.200","d":"1e","e":"1E5","f":null,"g":12345678901234567890.0}"#;
    assert_eq!(objects(file, "--text e"), [object]);
}

#[test]
fn an_ambiguous_file_stops_and_names_the_flag_that_settles_it() {
    let autumn = "at\n2024-10-27 02:30\n2024-10-27 02:00\n2024-10-27 02:45\n";
    let berlin = "--time at --time-zone Europe/Berlin";
    for (file, flags, words) in [
        ("at\n01/02/2024", "--time at", "--date-order"),
        ("a;b\nx;1.234", "", "--decimal"),
        ("a,b\nx,\"1,234\"", "", "--decimal"),
        (autumn, berlin, "--repeated-hour"),
        ("Site,Hamburg\n\na,b\n1,2\n3,4", "", "--header-line"),
        ("1,2\n3,4", "", "no header"),
        ("a,a\n1,2", "", "two columns"),
        ("a,b\n1,2", "--time c", "no column \"c\""),
        ("a,b\n1,2\n3,\"4\n5,6\n", "", "line 3: a quote"),
    ] {
        let error = import(file, flags).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(
        objects("at\n01/02/2024", "--time at --date-order dmy"),
        [r#"{"at":"2024-02-01 00:00:00"}"#]
    );
    assert_eq!(
        objects("a;b\nx;1.234", "--decimal comma"),
        [r#"{"a":"x","b":1234}"#]
    );
    assert_eq!(
        objects("Site,Hamburg\n\na,b\n1,2", "--header-line 3"),
        [r#"{"a":1,"b":2}"#]
    );
    let minutes = [30, 60, 105].map(|minutes| 1_729_987_200_000 + minutes * 60_000);
    assert_eq!(
        times(autumn, &format!("{berlin} --repeated-hour in-order")),
        minutes
    );
}

#[test]
fn a_bad_row_is_named_by_its_line_and_keeps_its_number() {
    let imported = import(
        b"a,b\r\n\r\n1,\"x\r\ny\"\r\n2\r\n3,\xb0C\r\n4,5,6\r\n7,8\r\n",
        "",
    )
    .unwrap();
    let facts: Vec<_> = imported
        .facts
        .iter()
        .map(|fact| (fact.0.as_str(), fact.1.as_str()))
        .collect();
    assert_eq!(
        facts,
        [("1", r#"{"a":1,"b":"x\ny"}"#), ("5", r#"{"a":7,"b":8}"#)]
    );
    assert_eq!(
        imported.refusals,
        [
            "5 the header has 2 cells and this row has 1",
            "6 b: is not UTF-8; save the file as CSV UTF-8",
            "7 the header has 2 cells and this row has 3",
        ]
    );
}

#[test]
fn an_endless_row_is_refused_without_being_read() {
    let options =
        Flags::parse_from("bsfg --csv --id {row} --subject s --predicate p".split(' ')).options;
    let endless = b"a,b\n1,2\n3,\"".chain(std::io::repeat(b'x'));
    let error = read(endless, &options, &mut Imported::default(), |_| ()).unwrap_err();
    assert!(error.to_string().starts_with("line 3"), "{error}");
}
