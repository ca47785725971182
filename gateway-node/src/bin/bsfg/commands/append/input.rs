//! What `bsfg append` reads.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bsfg_base::text::printable;
use bsfg_connectors::formats::{self, Sink, csv};
use indicatif::ProgressBar;

use crate::output::byte_progress;

#[derive(clap::Args)]
#[group(id = "input")]
pub struct Options {
    /// One JSON fact a line, or a table with --csv [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    csv: csv::Options,
}

pub struct Input {
    bytes: Box<dyn Read + Send>,
    csv: csv::Options,
    progress: ProgressBar,
}

impl Options {
    /// The bar is hidden where it would get in the way of typing, or of a command that `prints`.
    pub fn open(self, prints: bool) -> Result<(Input, ProgressBar)> {
        let (bytes, size): (Box<dyn Read + Send>, _) = match &self.file {
            Some(path) if path.as_os_str() != "-" => {
                let file =
                    File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
                let size = Some(file.metadata()?)
                    .filter(|m| m.is_file())
                    .map(|m| m.len());
                (Box::new(file), size)
            }
            _ => (Box::new(io::stdin()), None),
        };
        let is_typed = size.is_none() && io::stdin().is_terminal();
        let progress = if is_typed || (prints && io::stdout().is_terminal()) {
            ProgressBar::hidden()
        } else {
            byte_progress(size)
        };
        Ok((
            Input {
                bytes,
                csv: self.csv,
                progress: progress.clone(),
            },
            progress,
        ))
    }
}

impl Input {
    pub fn read(self, sink: &mut impl Sink) -> Result<()> {
        let progress = &self.progress;
        let text = bsfg_base::text::decoded(progress.wrap_read(self.bytes));
        if self.csv.csv {
            let note = |note: &str| progress.suspend(|| eprintln!("note: {}", printable(note)));
            csv::read(text, &self.csv, sink, note)
        } else {
            formats::lines::read(text, sink)
        }
    }
}
