//! A historian's export of one machine's temperature: the real one, or else one of the same shape.

use std::fs;
use std::path::PathBuf;

use super::{binary, repository};

const ROWS: u64 = 22_695;
/// After this row the clock goes back an hour, so twelve timestamps come twice.
const CLOCK_STEP_ROW: u64 = 10_149;
/// 2013-12-02 21:15:00.
const START_UNIX_S: i64 = 1_386_018_900;

/// A CSV file with the columns `timestamp` and `value`, and a row every five minutes.
pub fn readings_file() -> PathBuf {
    let real = repository().join("../shared/data/machine-temperature.csv");
    if real.exists() {
        return real;
    }
    println!("there is no {}: using generated readings", real.display());
    let path = binary("bsfg").with_file_name("generated-readings.csv");
    // Renamed into place, since other tests may be reading it.
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    fs::write(&file, generate()).unwrap();
    file.persist(&path).unwrap();
    path
}

fn generate() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |row: u64| {
        let step = if row < CLOCK_STEP_ROW { row } else { row - 12 };
        let time = jiff::Timestamp::from_second(START_UNIX_S + 300 * step as i64).unwrap();
        // Some values end in zeros, and some have more digits than a float keeps.
        let digits: String = (0..random.usize(1..=18))
            .map(|_| random.digit(10))
            .collect();
        let degrees = random.u8(60..100);
        format!("{},{degrees}.{digits}\n", time.strftime("%F %T"))
    };
    "timestamp,value\n".to_owned() + &(0..ROWS).map(row).collect::<String>()
}
