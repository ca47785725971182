//! Giving bytes to another program, and knowing that it has taken them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Write};

use anyhow::{Context, Result, ensure};

use super::system::pipe::{into_file, wait_until_empty};
pub use super::system::pipe::{is_readable_within, stdin, stdout};

/// A pipe's two ends. The first is for a child's standard input.
pub fn new() -> io::Result<(PipeReader, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader, into_file(writer)))
}

/// Writes to a pipe, and waits until its reader has taken the last byte out.
pub fn hand_over(mut pipe: &File, bytes: &[u8]) -> io::Result<()> {
    match pipe.write_all(bytes).and_then(|()| wait_until_empty(pipe)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(io::Error::other(
            "the reader left before it had taken everything",
        )),
        outcome => outcome,
    }
}

/// Runs a command, which must read all of `input` and exit with 0.
pub fn run(words: &[OsString], input: &[u8]) -> Result<()> {
    let (program, (reader, writer)) = (words[0].display(), new()?);
    let child = super::child::tied(words).stdin(reader).spawn();
    let mut child = child.with_context(|| format!("cannot run {program}"))?;
    let taken = hand_over(&writer, input);
    drop(writer);
    let status = child.wait()?;
    ensure!(status.success(), "{program} failed ({status})");
    taken.with_context(|| format!("{program} did not read its input"))
}
