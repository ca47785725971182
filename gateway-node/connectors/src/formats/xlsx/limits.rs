//! A first pass through a workbook, since a small archive can unpack to any size, and the reader
//! keeps some parts in memory. It also finds damage before a row is stored.

use std::io::{self, BufReader, Read, Seek};

use anyhow::{Context, Result, ensure};
use quick_xml::Reader;
use quick_xml::events::Event;
use zip::ZipArchive;

const MIB: u64 = 1 << 20;
const UNPACKED_BYTES_MAX: u64 = 1024 * MIB;
/// For a cell, and for any one tag or text.
const CELL_BYTES_MAX: u64 = MIB;
const DEPTH_MAX: usize = 64;

pub const DAMAGED: &str = "the input is not an .xlsx workbook, or is damaged or incomplete";

/// What one part may hold.
struct Allowance {
    what: &'static str,
    bytes: u64,
    elements: u64,
}

impl Allowance {
    /// `None` for a part that is never read, such as a picture.
    fn of(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        let (what, bytes, elements) = if ends(&["sharedstrings.xml"]) {
            ("its table of texts", 64 * MIB, 4_000_000)
        } else if ends(&["styles.xml", "workbook.xml", "theme1.xml", ".rels"]) {
            ("its list of styles or of sheets", 16 * MIB, 500_000)
        } else if ends(&[".xml"]) {
            ("a sheet", UNPACKED_BYTES_MAX, u64::MAX)
        } else {
            return None;
        };
        Some(Self {
            what,
            bytes,
            elements,
        })
    }
}

fn too_large(what: &str, bytes: u64) -> String {
    format!(
        "the workbook is too large: {what} unpacks to more than {} MiB; save it as CSV",
        bytes / MIB
    )
}

pub fn check(workbook: impl Read + Seek) -> Result<()> {
    let mut archive = ZipArchive::new(workbook).context(DAMAGED)?;
    let (mut parts, mut total) = (Vec::new(), 0_u64);
    // The stated sizes come first, so that most refusals cost no unpacking.
    for index in 0..archive.len() {
        let name = archive
            .name_for_index(index)
            .expect("a part")
            .context(DAMAGED)?;
        let Some(allowance) = Allowance::of(&name) else {
            continue;
        };
        let size = archive.by_index_raw(index).context(DAMAGED)?.size();
        total = total.saturating_add(size);
        ensure!(
            size <= allowance.bytes,
            too_large(allowance.what, allowance.bytes)
        );
        ensure!(
            total <= UNPACKED_BYTES_MAX,
            too_large("it", UNPACKED_BYTES_MAX)
        );
        parts.push((index, size, allowance));
    }
    for (index, size, allowance) in parts {
        let mut part = archive.by_index(index).context(DAMAGED)?.take(size + 1);
        check_part(&mut part, &allowance)?;
        ensure!(part.limit() > 0, DAMAGED);
    }
    Ok(())
}

fn check_part(part: impl Read, allowance: &Allowance) -> Result<()> {
    let mut xml = Reader::from_reader(BufReader::new(part).take(CELL_BYTES_MAX));
    let (mut buffer, mut elements, mut depth) = (Vec::new(), 0, 0);
    let mut cell_depth = None;
    loop {
        buffer.clear();
        let event = xml.read_event_into(&mut buffer);
        ensure!(
            xml.get_mut().limit() > 0,
            too_large("a cell", CELL_BYTES_MAX)
        );
        match event {
            Ok(Event::Start(tag)) => {
                if matches!(tag.local_name().as_ref(), "c" | "si") {
                    cell_depth.get_or_insert(depth);
                }
                (elements, depth) = (elements + 1, depth + 1);
            }
            Ok(Event::End(_)) => {
                depth -= 1;
                cell_depth.take_if(|cell_depth| *cell_depth == depth);
            }
            Ok(Event::Empty(_)) => elements += 1,
            Ok(Event::Eof) => return Ok(()),
            Ok(_) => {}
            Err(error @ quick_xml::Error::Io(_)) => return Err(error).context(DAMAGED),
            // The reader stops at the same place, if it needs this part at all.
            Err(_) => {
                io::copy(xml.get_mut().get_mut(), &mut io::sink()).context(DAMAGED)?;
                return Ok(());
            }
        }
        ensure!(depth <= DEPTH_MAX, DAMAGED);
        ensure!(
            elements <= allowance.elements,
            "the workbook is too large: {} has too many entries; save it as CSV",
            allowance.what
        );
        if cell_depth.is_none() {
            xml.get_mut().set_limit(CELL_BYTES_MAX);
        }
    }
}
