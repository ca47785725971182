//! What it costs to refuse a small workbook that unpacks past a limit.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::gateway::{DESTINATION, PREDICATE};
use crate::machine::run_with_peak;
use crate::setup::Bench;
use crate::table::{Row, Target, Unit};

const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const ROW: &str = "<row><c><v>1.50</v></c></row>   ";
const TEXT: &str = "<si><t/></si>";
/// Rows and texts are written so many at a time. A run of rows is 1 MiB.
const RUN: usize = 1 << 15;

pub fn run(bench: &Bench) -> Result<()> {
    let folder = bench.folder()?;
    let path = folder.path().join("book.xlsx");
    // The archive's directory gives the first away. The second shows only when it is unpacked.
    for (what, row_runs, text_runs, reason) in [
        ("a sheet over 1 GiB", 1025, 0, "more than 1024 MiB"),
        ("over 4M elements of text", 1, 64, "too many entries"),
    ] {
        write_workbook(&path, row_runs, text_runs)?;
        let mut command = Command::new(&bench.bsfg);
        command
            .args(["append", "--xlsx", "--dry-run", "--to", DESTINATION])
            .args(["--id", "{file}-{row}", "--subject", "s"])
            .args(["--predicate", PREDICATE]);
        let watch = bench.time("refuse a workbook", &[])?;
        let (outcome, peak) = run_with_peak(command.arg(&path))?;
        let seconds = watch.stop()?;
        let complaint = String::from_utf8_lossy(&outcome.stderr);
        ensure!(
            !outcome.status.success() && outcome.stdout.is_empty() && complaint.contains(reason),
            "a workbook with {what} was not refused for that: {complaint}"
        );
        let work = format!("Refusing a workbook with {what}");
        Row::new(&work, Unit::Seconds, seconds).print(Target::None);
        Row::new(format!("{work}, peak memory"), Unit::Mib, peak).print(Target::None);
    }
    Ok(())
}

fn write_workbook(path: &Path, row_runs: usize, text_runs: usize) -> Result<()> {
    let mut zip = ZipWriter::new(File::create(path)?);
    let link = |kind, target| {
        format!(
            r#"<Relationships><Relationship Id="r" Type="{RELATIONS}/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let sheets = r#"<workbook><sheets><sheet name="Data" r:id="r"/></sheets></workbook>"#;
    for (name, xml) in [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "sheet.xml")),
        ("xl/workbook.xml", sheets.into()),
    ] {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(xml.as_bytes())?;
    }
    let sheet = ["<worksheet><sheetData>", ROW, "</sheetData></worksheet>"];
    for (name, [start, item, end], runs) in [
        ("xl/sheet.xml", sheet, row_runs),
        ("xl/sharedStrings.xml", ["<sst>", TEXT, "</sst>"], text_runs),
    ] {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(start.as_bytes())?;
        let run = item.repeat(RUN);
        (0..runs).try_for_each(|_| zip.write_all(run.as_bytes()))?;
        zip.write_all(end.as_bytes())?;
    }
    zip.finish()?;
    Ok(())
}
