//! Where pages go, and how it is known that one has been taken.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use bsfg_base::os::open::{Kind, kind};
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
        pipe::stdout().map(Self::Stdout)
    }

    pub fn is_command(&self) -> bool {
        matches!(self, Self::Command(_))
    }

    /// A bar would get in the way of facts on a terminal, directly or through a pipe.
    pub(super) fn progress(&self, is_long: bool) -> io::Result<ProgressBar> {
        Ok(match self {
            Self::Stdout(file) if is_long && kind(file)? == Kind::File => {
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
                // Windows' console takes UTF-16, which the standard stream sees to.
                io::stdout().write_all(printable_json(text).as_bytes())?
            }
            Self::Stdout(file) if to_confirm && kind(file)? == Kind::Pipe => {
                pipe::hand_over(file, text.as_bytes()).context(UNCONFIRMED)?;
            }
            Self::Stdout(file) => {
                file.write_all(text.as_bytes())?;
                if to_confirm && kind(file)? == Kind::File {
                    file.sync_data()?;
                }
            }
        }
        Ok(())
    }
}
