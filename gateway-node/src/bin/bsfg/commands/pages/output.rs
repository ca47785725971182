//! Where pages go, and how it is known that one has been taken.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use anyhow::{Context, Result};
use bsfg_base::os::pipe;
use bsfg_base::text::printable_json;
use indicatif::{ProgressBar, ProgressFinish};

pub enum Output {
    /// Unbuffered, so that what is written has left this process.
    Stdout(File),
    /// A program and its arguments, run once for each page.
    Command(Vec<OsString>),
}

impl Output {
    pub fn stdout() -> io::Result<Self> {
        Ok(Self::Stdout(
            io::stdout().as_fd().try_clone_to_owned()?.into(),
        ))
    }

    pub fn is_command(&self) -> bool {
        matches!(self, Self::Command(_))
    }

    /// A bar would get in the way of facts on a terminal, directly or through a pipe.
    pub(super) fn progress(&self, is_long: bool) -> io::Result<ProgressBar> {
        Ok(match self {
            Self::Stdout(file) if is_long && file.metadata()?.is_file() => {
                ProgressBar::no_length().with_finish(ProgressFinish::AndClear)
            }
            _ => ProgressBar::hidden(),
        })
    }

    /// If the page is `to_confirm`, this returns only once it has been taken.
    pub(super) fn deliver(&mut self, text: &str, to_confirm: bool) -> Result<()> {
        const UNCONFIRMED: &str = "the page is not confirmed";
        match self {
            _ if text.is_empty() => {}
            Self::Command(words) => pipe::run(words, text.as_bytes()).context(UNCONFIRMED)?,
            Self::Stdout(file) if file.is_terminal() => {
                file.write_all(printable_json(text).as_bytes())?
            }
            Self::Stdout(file) if to_confirm && file.metadata()?.file_type().is_fifo() => {
                pipe::hand_over(file, text.as_bytes()).context(UNCONFIRMED)?;
            }
            Self::Stdout(file) => {
                file.write_all(text.as_bytes())?;
                if to_confirm && file.metadata()?.is_file() {
                    file.sync_data()?;
                }
            }
        }
        Ok(())
    }
}
