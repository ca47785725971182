//! `--rejects`: a file, in place of the quarantine, for messages that could not become facts.

use std::io::{self, Write};
use std::path::Path;

use bsfg_base::os::access;
use bsfg_base::os::open::{FileExt, sync_folder};
use bsfg_client::proto::Refusal;
use serde_json::json;

use super::message::Message;

/// Their lines, for [`keep`].
pub fn lines<'a>(rejected: impl Iterator<Item = (&'a Message, &'a Refusal)>) -> String {
    let line = |(message, refusal): (&Message, &Refusal)| {
        let mut line = json!(message);
        line["error"] = refusal.to_string().into();
        format!("{line}\n")
    };
    rejected.map(line).collect()
}

/// Adds them durably. The file is opened anew each time, so it can be moved away.
pub fn keep(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = access::file_options(0o640)
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    // A crash may have left half a line, which must not swallow the next.
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    file.write_all(lines.as_bytes())?;
    file.sync_data()?;
    sync_folder(&std::path::absolute(path)?.with_file_name(""))
}
