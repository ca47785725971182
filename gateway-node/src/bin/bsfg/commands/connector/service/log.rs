//! A service's log: its standard error with the time of each line, in two files of bounded size.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use bsfg_base::os::service::Stderr;
use jiff::Timestamp;

/// At this size the log becomes `NAME.log.old`.
const BYTES_MAX: u64 = 8 << 20;

pub struct Log {
    stderr: Stderr,
    writer: JoinHandle<()>,
}

impl Log {
    pub fn of_stderr(path: PathBuf) -> io::Result<Self> {
        open(&path)?;
        let (stderr, pipe) = Stderr::capture()?;
        let writer = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                // A full disk must not stop the connectors.
                _ = add(&path, &String::from_utf8_lossy(&line));
            }
        });
        Ok(Self { stderr, writer })
    }

    /// Returns once all that was said is in the file.
    pub fn close(self) {
        drop(self.stderr);
        _ = self.writer.join();
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn add(path: &Path, line: &str) -> io::Result<()> {
    if path.metadata().is_ok_and(|log| log.len() >= BYTES_MAX) {
        // A viewer may be holding it. Until that lets go, the log grows.
        _ = fs::rename(path, path.with_added_extension("old"));
    }
    open(path)?.write_all(format!("{:.3} {line}\r\n", Timestamp::now()).as_bytes())
}
