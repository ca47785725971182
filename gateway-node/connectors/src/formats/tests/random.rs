//! Random tables, written in random layouts, locales and zones, give their own values or a stop.
//!
//! `BSFG_TABLE_SEEDS` sets how many tables are tried.

use fastrand::Rng;
use jiff::SignedDuration;
use jiff::tz::TimeZone;

use super::*;

const SEEDS: u64 = 1_500;

const ZONES: [&str; 6] = [
    "UTC",
    "Europe/Berlin",
    "America/Chicago",
    "Australia/Lord_Howe",
    "Asia/Kolkata",
    "Europe/London",
];
/// Each with the `--date-order` that it may need.
const DATES: [(&str, &str); 9] = [
    ("%Y-%m-%d", ""),
    ("%Y/%m/%d", ""),
    ("%d-%b-%Y", ""),
    ("%d.%m.%Y", "dmy"),
    ("%d/%m/%Y", "dmy"),
    ("%-m/%-d/%Y", "mdy"),
    ("%m.%d.%Y", "mdy"),
    ("%m/%d/%y", "mdy"),
    ("%y-%m-%d", "ymd"),
];
const CLOCKS: [&str; 5] = [
    "%H:%M:%S",
    "%H.%M.%S",
    "%-I:%M:%S %p",
    "%H:%M:%S%.3f",
    "%H:%M:%S%:z",
];
const REMARKS: [&str; 7] = [
    "ok",
    "",
    "a, b; c",
    "5\" pipe",
    "two\nlines",
    "größer",
    "Total",
];

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

/// How numbers are written.
struct Locale {
    decimal: char,
    grouping: Option<char>,
    is_padded: bool,
}

impl Locale {
    /// A number with so many `places`, as JSON and as the file has it.
    fn number(&self, random: &mut Rng, digits: u32, places: usize) -> (String, String) {
        let whole = random.u32(..10_u32.pow(digits));
        let fraction: String = (0..places).map(|_| random.digit(10)).collect();
        let sign = if whole > 0 && random.u8(..4) == 0 {
            "-"
        } else {
            ""
        };
        let written = match self.grouping {
            _ if self.is_padded => {
                format!("{}{whole:05}", if sign.is_empty() { "+" } else { sign })
            }
            Some(grouping) if whole >= 1_000 => {
                format!("{sign}{}{grouping}{:03}", whole / 1_000, whole % 1_000)
            }
            _ => format!("{sign}{whole}"),
        };
        match places {
            0 => (format!("{sign}{whole}"), written),
            _ => (
                format!("{sign}{whole}.{fraction}"),
                format!("{written}{}{fraction}", self.decimal),
            ),
        }
    }
}

/// A row's instant, and the JSON of its other columns.
type Truth = (String, Vec<(String, String)>);

struct Case {
    file: Vec<u8>,
    /// Those that any user would give, and those that settle the file's doubts.
    flags: [String; 2],
    rows: Vec<Truth>,
}

/// Some instants near a change of the zone's clocks, or anywhere in the year.
fn instants(random: &mut Rng, zone: &TimeZone) -> Vec<Timestamp> {
    let anywhere = Timestamp::from_second(1_704_067_200 + 60 * random.i64(0..500_000)).unwrap();
    let change = zone.following(anywhere).next().filter(|_| random.bool());
    let step = SignedDuration::from_mins(pick(random, &[10, 30, 60, 1_440]));
    let start = change.map_or(anywhere, |change| change.timestamp()) - step * random.i32(0..12);
    let mut instants: Vec<_> = (0..random.i32(1..24)).map(|n| start + step * n).collect();
    if random.u8(..5) == 0 {
        instants.reverse();
    }
    instants
}

fn generate(random: &mut Rng) -> Case {
    let zone_name = pick(random, &ZONES);
    let zone = TimeZone::get(zone_name).unwrap();
    let decimal = pick(random, &['.', ',']);
    let locale = Locale {
        decimal,
        grouping: pick(
            random,
            &[
                None,
                None,
                Some('\''),
                Some(if decimal == '.' { ',' } else { '.' }),
            ],
        ),
        is_padded: random.u8(..6) == 0,
    };
    let delimiter = pick(
        random,
        if decimal == '.' {
            &[",", ",", "\t", "|", ";"]
        } else {
            &[";", ";", "\t", "|"]
        },
    );
    // Semicolons and decimal commas are taken to mean that a dotted date has its day first.
    let is_continental = delimiter == ";" || decimal == ',';
    let (date, order) = std::iter::repeat_with(|| pick(random, &DATES))
        .find(|&(date, _)| date != "%m.%d.%Y" || !is_continental)
        .unwrap();
    let (clock, is_split) = (pick(random, &CLOCKS), random.u8(..3) == 0);

    let numbers: Vec<_> = (0..random.usize(1..4))
        .map(|_| (random.u32(1..6), random.usize(..5)))
        .collect();
    let mut names: Vec<String> = ["time", "tag", "remark", "lot"].map(Into::into).into();
    names.extend((0..numbers.len()).map(|n| format!("v{n}")));
    names.extend(is_split.then(|| "date".into()));
    let mut places: Vec<_> = (0..names.len()).collect();
    random.shuffle(&mut places);
    let (quotes_all, ending) = (random.u8(..4) == 0, pick(random, &["\n", "\r\n", "\r"]));
    let line = |cells: &[String], places: &[usize]| {
        let quoted = places.iter().map(|&place| match &cells[place] {
            cell if quotes_all || cell.contains(['"', '\n']) || cell.contains(delimiter) => {
                format!("\"{}\"", cell.replace('"', "\"\""))
            }
            cell => cell.clone(),
        });
        quoted.collect::<Vec<_>>().join(delimiter) + ending
    };

    let mut flags = format!(
        "--time-zone {zone_name} {} --time time",
        if is_split { "--time date" } else { "" }
    );
    let mut text = String::new();
    let has_header = random.u8(..8) > 0;
    if has_header {
        text += &pick(
            random,
            &["", "", "Line 3\n\n", "Exported 2024-02-02\nRate: 0,5\n"],
        )
        .replace('\n', ending);
        text += &line(&names, &places);
        if random.u8(..4) == 0 {
            let unit = |name: &String| if name.starts_with('v') { "Deg C" } else { "" }.to_owned();
            text += &line(&names.iter().map(unit).collect::<Vec<_>>(), &places);
        }
    } else {
        let names: Vec<_> = places.iter().map(|&place| &*names[place]).collect();
        flags += &format!(" --columns {}", names.join(","));
    }

    let (tags, mut rows) = (pick(random, &[&["FT1"][..], &["FT1", "007"]]), Vec::new());
    for instant in instants(random, &zone) {
        for &tag in tags {
            let local = instant.to_zoned_datetime(zone.clone());
            let [date, clock] = [date, clock].map(|format| local.strftime(format).to_string());
            let remark = pick(random, &REMARKS);
            let lot = format!(
                "{}{}{}",
                random.u8(1..10),
                pick(random, &['A', 'B', 'E']),
                random.u8(..10)
            );
            let time = if is_split {
                clock
            } else {
                format!("{date} {clock}")
            };
            let mut cells = vec![time, tag.into(), remark.into(), lot];
            let json = |cell: &String| {
                serde_json::to_string(&Some(cell).filter(|cell| !cell.is_empty())).unwrap()
            };
            let mut values: Vec<_> = cells[1..].iter().map(json).collect();
            for &(digits, places) in &numbers {
                let (value, cell) = match random.u8(..20) {
                    0 => ("null".into(), String::new()),
                    _ => locale.number(random, digits, places),
                };
                values.push(value);
                cells.push(cell);
            }
            cells.push(date);
            if has_header && !rows.is_empty() && random.u8(..30) == 0 {
                random.shuffle(&mut places);
                text += &line(&names, &places);
            }
            text += &line(&cells, &places);
            let values = names[1..].iter().cloned().zip(values).collect();
            rows.push((instant.strftime("%F %T").to_string(), values));
        }
    }
    text += pick(random, &["", "", "", "# end\n", "$RT_COUNT$\n"]);

    let file = match random.u8(..6) {
        0 => format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        1 => {
            flags += " --encoding windows-1252";
            encoding_rs::WINDOWS_1252.encode(&text).0.into()
        }
        _ => text.into_bytes(),
    };
    let mark = if decimal == '.' { "point" } else { "comma" };
    let order = if order.is_empty() {
        String::new()
    } else {
        format!("--date-order {order}")
    };
    let settling =
        format!("{order} --decimal {mark} --text lot --repeated-hour in-order --subject {{tag}}");
    Case {
        file,
        flags: [flags, settling],
        rows,
    }
}

/// Gives whether the whole table was read.
#[track_caller]
fn check(seed: u64, case: &Case, flags: &str, imported: &Imported) -> bool {
    let context = || {
        format!(
            "seed {seed}: {flags}\n{}\n{imported:#?}",
            String::from_utf8_lossy(&case.file)
        )
    };
    assert!(
        imported.refusals.is_empty() && imported.ids.len() <= case.rows.len(),
        "{}",
        context()
    );
    for ((time, object), (instant, values)) in
        imported.times.iter().zip(&imported.objects).zip(&case.rows)
    {
        assert_eq!(time, instant, "{}", context());
        for (name, value) in values {
            assert_eq!(&cell(object, name), value, "{}", context());
        }
    }
    match &imported.stop {
        Some(stop) => assert!(stop.contains(" --"), "{}", context()),
        None => assert_eq!(imported.ids.len(), case.rows.len(), "{}", context()),
    }
    imported.stop.is_none()
}

#[test]
fn a_random_table_gives_its_own_values_or_a_stop() {
    let seeds = std::env::var("BSFG_TABLE_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let mut whole = [0; 2];
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let case = generate(&mut random);
        for (whole, flags) in whole
            .iter_mut()
            .zip([&case.flags[0], &case.flags.join(" ")])
        {
            *whole += u64::from(check(
                seed,
                &case,
                flags,
                &import_pipe(&[&case.file], false, flags),
            ));
            let pieces: Vec<_> = case.file.chunks(random.usize(20..200)).collect();
            check(seed, &case, flags, &import_pipe(&pieces, false, flags));
        }
    }
    // A reader that always stopped would pass all the rest.
    println!("of {seeds} tables, {whole:?} were read whole without and with the settling flags");
    assert!(
        whole[0] * 2 > seeds && whole[1] * 10 > seeds * 9,
        "{whole:?}"
    );
}
