//! What `bsfg append` reads.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::text::printable;
use bsfg_connectors::formats::{self, Input, Sink};
use indicatif::ProgressBar;

use crate::output::byte_progress;

#[derive(clap::Args)]
#[group(id = "input")]
pub struct Options {
    /// One JSON fact a line, or a table with --csv; several are read in order [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: formats::Options,
}

/// A sink for the facts of one file after another.
pub trait FileSink: Sink {
    /// What follows is from the file with this index.
    fn begin(&mut self, file: usize);
}

pub struct Inputs {
    paths: Vec<PathBuf>,
    format: formats::Options,
    progress: ProgressBar,
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Options {
    /// The bar is hidden where it would get in the way of typing, or of a command that `prints`.
    pub fn check(mut self, prints: bool) -> Result<(Inputs, ProgressBar)> {
        if self.files.is_empty() {
            self.files.push("-".into());
        }
        self.check_ids()?;
        let mut size = Some(0);
        for path in &self.files {
            let metadata = (!is_stdin(path)).then(|| path.metadata()).transpose();
            let metadata = metadata.with_context(|| format!("cannot open {}", path.display()))?;
            let file = metadata.filter(|metadata| metadata.is_file());
            size = size.zip(file).map(|(size, file)| size + file.len());
        }
        let is_typed = size.is_none() && io::stdin().is_terminal();
        let progress = if is_typed || (prints && io::stdout().is_terminal()) {
            ProgressBar::hidden()
        } else {
            byte_progress(size)
        };
        let inputs = Inputs {
            paths: self.files,
            format: self.format,
            progress: progress.clone(),
        };
        Ok((inputs, progress))
    }

    /// Rows of different files that got the same id would be lost as duplicates, or refused.
    fn check_ids(&self) -> Result<()> {
        let (Some(id), [_, _, ..]) = (&self.format.table.id, &self.files[..]) else {
            return Ok(());
        };
        if id.fields().any(|name| name != "row" && name != "file") {
            return Ok(());
        }
        ensure!(
            id.fields().any(|name| name == "file"),
            "--id would give each file the same ids; put {{file}} in it, as in '{{file}}-{{row}}'"
        );
        let mut names = HashSet::new();
        match self
            .files
            .iter()
            .filter_map(|path| path.file_name())
            .find(|&name| !names.insert(name))
        {
            Some(name) => bail!(
                "two files are called {}, so {{file}} would give them the same ids; import them apart, each with its own --id",
                name.display()
            ),
            None => Ok(()),
        }
    }
}

impl Inputs {
    /// What messages call each file. A single input needs no name.
    pub fn names(&self) -> Vec<String> {
        match &self.paths[..] {
            [_] => Vec::new(),
            paths => paths
                .iter()
                .map(|path| path.display().to_string())
                .collect(),
        }
    }

    /// A file that stops the import stops those after it, which would need the same flag.
    pub fn read(self, sink: &mut impl FileSink) -> Result<()> {
        let names = self.names();
        for (index, path) in self.paths.iter().enumerate() {
            sink.begin(index);
            let Some(name) = names.get(index) else {
                return self.read_one(path, "", sink);
            };
            let outcome = self.read_one(path, &format!("{name}: "), sink);
            outcome.with_context(|| format!("{name} (file {} of {})", index + 1, names.len()))?;
        }
        Ok(())
    }

    fn read_one(&self, path: &Path, prefix: &str, sink: &mut impl Sink) -> Result<()> {
        let mut input = if is_stdin(path) {
            Input::stdin()
        } else {
            Input::open(path)
        }?;
        let (progress, start) = (self.progress.clone(), self.progress.position());
        input.watch(move |position| progress.set_position(start + position));
        let note = |note: &str| {
            let note = format!("note: {prefix}{note}");
            self.progress.suspend(|| eprintln!("{}", printable(&note)));
        };
        let size = input.size();
        formats::read(input, &self.format, sink, &note)?;
        if let Some(size) = size {
            self.progress.set_position(start + size);
        }
        Ok(())
    }
}
