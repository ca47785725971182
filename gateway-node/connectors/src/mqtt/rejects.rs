//! The file that keeps messages which could not become facts.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bsfg_client::proto::Refusal;
use rumqttc::Publish;
use serde_json::json;

/// Adds a line for each message, durably. The file is opened anew each time, so it can be moved away.
pub fn keep(path: &Path, rejected: &[(&Publish, Refusal)]) -> io::Result<()> {
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o640)
        .open(path)?;
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    // A crash may have left half a line, which must not swallow the next.
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    for (message, refusal) in rejected {
        let mut line = json!({
            "received_at_unix_ms": jiff::Timestamp::now().as_millisecond(),
            "topic": message.topic,
            "error": refusal.to_string(),
        });
        match str::from_utf8(&message.payload) {
            Ok(text) => line["payload"] = text.into(),
            Err(_) => line["payload_base64"] = BASE64_STANDARD.encode(&message.payload).into(),
        }
        file.write_all(format!("{line}\n").as_bytes())?;
    }
    file.sync_data()?;
    File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()
}
