//! A file or a pipe, read so that a format can tell a pause, and an unfinished line, from the end.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bsfg_base::os::open::{self, FileExt, Kind};
use bsfg_base::os::pipe;

use super::writers::{self, Unfinished};

/// How long a pipe's bytes wait for more to follow. A program that pours out a file is quicker, so
/// its output is read just as the file would be.
const PAUSE: Duration = Duration::from_millis(250);

/// Besides bytes, `read` gives two signals as errors:
///
/// - `Interrupted`, once, when a pipe has run dry. A format then acts on what it has.
/// - `Unfinished` in place of the end, if the last line has no line end and may yet grow.
pub struct Input {
    file: File,
    name: Option<String>,
    /// `None` for a pipe or a terminal.
    size: Option<u64>,
    limit: Option<u64>,
    position: u64,
    last_bytes: [u8; 2],
    pause_due: Option<Instant>,
    is_finished: bool,
    /// The end is final once it is reached, even if the file then grows.
    end: Option<Result<(), Unfinished>>,
    watcher: Box<dyn Fn(u64)>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.file_name().map(|name| name.to_string_lossy().into());
        let input = File::open(path)
            .map_err(Into::into)
            .and_then(|file| Self::new(file, name));
        input.with_context(|| format!("cannot open {}", path.display()))
    }

    /// The first `size` bytes of a file. Unless it `is_finished`, more is expected after them.
    pub(crate) fn part(file: File, name: String, size: u64, is_finished: bool) -> Result<Self> {
        Ok(Self {
            limit: Some(size),
            is_finished,
            ..Self::new(file, Some(name))?
        })
    }

    pub fn stdin() -> Result<Self> {
        Self::new(pipe::stdin()?, None)
    }

    fn new(mut file: File, name: Option<String>) -> Result<Self> {
        let kind = open::kind(&file)?;
        ensure!(kind != Kind::Folder, "it is a folder; name the files in it");
        let metadata = (kind == Kind::File).then(|| file.metadata()).transpose()?;
        Ok(Self {
            position: file.stream_position().unwrap_or(0),
            file,
            name,
            size: metadata.map(|it| it.len()),
            limit: None,
            last_bytes: [b'\n'; 2],
            pause_due: None,
            is_finished: false,
            end: None,
            watcher: Box::new(|_| ()),
        })
    }

    /// The file's name without its folder.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// Has `watcher` told the position after each read.
    pub fn watch(&mut self, watcher: impl Fn(u64) + 'static) {
        self.watcher = Box::new(watcher);
    }

    pub(super) fn assume_finished(&mut self) {
        self.is_finished = true;
    }

    pub(super) fn is_workbook(&self) -> bool {
        let mut start = [0; 4];
        self.size.is_some()
            && self.file.read_exact_at(&mut start, 0).is_ok()
            && &start == b"PK\x03\x04"
    }

    fn has_paused(&mut self) -> io::Result<bool> {
        let Some(due) = self.pause_due else {
            return Ok(false);
        };
        let wait = due.saturating_duration_since(Instant::now());
        let is_dry = !pipe::is_readable_within(&self.file, wait)?;
        if is_dry {
            self.pause_due = None;
        }
        Ok(is_dry)
    }

    fn check_end(&self) -> io::Result<Result<(), Unfinished>> {
        if self.limit.is_some() && !self.is_finished {
            return Ok(Err(Unfinished::Growing));
        }
        // The zero is the second half of a line end in UTF-16.
        let at_line_end = matches!(self.last_bytes, [_, b'\n' | b'\r'] | [b'\n' | b'\r', 0]);
        if at_line_end || self.is_finished || self.size.is_none() {
            return Ok(Ok(()));
        }
        writers::check(&self.file, self.position)
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(end) = self.end {
            return end.map(|()| 0).map_err(io::Error::other);
        }
        if self.has_paused()? {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let room = self
            .limit
            .map_or(u64::MAX, |it| it.saturating_sub(self.position));
        let len = (&self.file).take(room).read(out)?;
        self.last_bytes = match out[..len] {
            [] if out.is_empty() => return Ok(0),
            [] => {
                self.end = Some(self.check_end()?);
                return self.read(out);
            }
            [last] => [self.last_bytes[1], last],
            [.., before, last] => [before, last],
        };
        if self.size.is_none() {
            self.pause_due.get_or_insert_with(|| Instant::now() + PAUSE);
        }
        self.position += len as u64;
        (self.watcher)(self.position);
        Ok(len)
    }
}

impl Seek for Input {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.end = None;
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}

/// Why a read failed, with [`Unfinished`] where a caller can find it.
pub(super) fn failure(error: io::Error) -> anyhow::Error {
    match error.downcast::<Unfinished>() {
        Ok(unfinished) => unfinished.into(),
        Err(error) => anyhow::Error::from(error).context("cannot read the input"),
    }
}
