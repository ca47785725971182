//! `bsfg append --csv` of a historian's export, beside the same facts as JSON Lines.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};

use crate::gateway::{DESTINATION, Gateway, PREDICATE};
use crate::machine::{output, run_with_peak};
use crate::server::Server;
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, grouped};

const MB: u64 = 1_000_000;
const TAGS: u64 = 500;
const VALUES: usize = 12;
/// The start of 2024.
const FIRST_UNIX_SECONDS: u64 = 1_704_067_200;
#[rustfmt::skip]
const FLAGS: [&str; 11] = [
    "--csv", "--to", DESTINATION, "--id", "{file}-{row}", "--subject", "sensor:{tag}",
    "--predicate", PREDICATE, "--time", "time",
];

pub async fn run(bench: &Bench) -> Result<()> {
    let folder = bench.folder()?;
    let [table, lines] = ["export.csv", "export.jsonl"].map(|name| folder.path().join(name));
    let [small, large] = [100, 1_000].map(|mb| bench.scaled(mb));
    let work = |mb| format!("`bsfg append --csv` of {} MB", grouped(mb as f64));
    let print_peak = |mb, peak| {
        Row::new(format!("{}, peak memory", work(mb)), Unit::Mib, peak).print(Target::None);
    };

    let rows = write_table(&table, small * MB)?;
    let mut dry_run = Command::new(&bench.bsfg);
    dry_run.args(["append", "--dry-run"]).args(FLAGS);
    output(dry_run.arg(&table).stdout(File::create(&lines)?))?;
    let (rate, peak) = append(bench, &FLAGS, &table, rows).await?;
    let (lines_rate, _) = append(bench, &[], &lines, rows).await?;
    Row::new(work(small), Unit::FactsPerSecond, rate)
        .beside("the same facts as JSON Lines", lines_rate)
        .print(Target::AtLeast(0.7));
    print_peak(small, peak);

    let rows = write_table(&table, large * MB)?;
    let (_, peak) = append(bench, &FLAGS, &table, rows).await?;
    print_peak(large, peak);
    Ok(())
}

/// Facts a second into a new zone, and the command's peak memory.
async fn append(bench: &Bench, flags: &[&str], path: &Path, rows: u64) -> Result<(f64, f64)> {
    let gateway = Gateway::alone(bench).await?;
    let watch = bench.time("bsfg append", &[gateway.process()])?;
    let (outcome, peak) = run_with_peak(gateway.zone.command(&["append"]).args(flags).arg(path))?;
    let seconds = watch.stop()?;
    let complaint = String::from_utf8_lossy(&outcome.stderr);
    ensure!(outcome.status.success(), "bsfg append: {complaint}");
    let found = gateway.count().await?;
    ensure!(found == rows, "sent {rows}, found {found}");
    Ok((rows as f64 / seconds, peak))
}

/// Writes rows of about 150 bytes until there are `bytes`, and gives their number.
fn write_table(path: &Path, bytes: u64) -> Result<u64> {
    let mut file = BufWriter::new(File::create(path)?);
    let names: String = (1..=VALUES).map(|it| format!(",value_{it}")).collect();
    writeln!(file, "time,tag,quality{names}")?;
    let (mut random, mut row) = (fastrand::Rng::with_seed(0), Vec::new());
    let (mut rows, mut written) = (0, 0);
    while written < bytes {
        let time = UNIX_EPOCH + Duration::from_secs(FIRST_UNIX_SECONDS + rows / TAGS);
        let (time, tag) = (humantime::format_rfc3339_millis(time), rows % TAGS);
        row.clear();
        write!(row, "{time},PlantA.Line3.Filler.TT{tag:03},good")?;
        for _ in 0..VALUES {
            write!(row, ",{}.{:02}", random.u16(..10_000), random.u8(..100))?;
        }
        row.push(b'\n');
        file.write_all(&row)?;
        (rows, written) = (rows + 1, written + row.len() as u64);
    }
    file.flush()?;
    Ok(rows)
}
