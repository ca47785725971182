//! Turning users' files into facts, in bounded memory.

pub mod csv;
mod input;
pub mod lines;
pub mod table;
pub mod template;
#[cfg(test)]
mod tests;
pub(crate) mod writers;
mod xlsx;

use std::io::Read;

use anyhow::{Result, ensure};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::input::Input;
use self::table::Import;
use self::writers::Unfinished;

/// The longest line or row: room for the largest fact with every byte escaped.
pub(crate) const LINE_BYTES_MAX: usize = 8 * FACT_BYTES_MAX;

const NAME_THE_ENCODING: &str = "name the file's encoding, as in --encoding windows-1252";

#[derive(Clone, clap::Args)]
#[group(id = "format")]
pub struct Options {
    /// The input's encoding, such as windows-1252 or shift_jis [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Take a last line that has no line end, even if the file may still be being written
    #[arg(long)]
    finished: bool,
    #[command(flatten)]
    pub table: table::Options,
}

/// Where an input's facts go, in order, each with the number of the line on which it starts.
pub trait Sink {
    fn fact(&mut self, line: u64, draft: Draft<'_>) -> Result<()>;
    /// Takes note of a line that cannot be a fact.
    fn refuse(&mut self, line: u64, refusal: Refusal) -> Result<()>;
}

/// Reads `input` to its end, or to the first row that has two readings. `note` is told what was
/// skipped or assumed.
pub fn read(
    mut input: Input,
    options: &Options,
    sink: &mut impl Sink,
    note: &dyn Fn(&str),
) -> Result<()> {
    let file = input.name().map(str::to_owned);
    let import = Import {
        options: &options.table,
        file: file.as_deref(),
        note,
    };
    if input.is_workbook() {
        ensure!(
            options.table.csv,
            "the input is a workbook or an archive; for a workbook, give --xlsx, --id, --subject and --predicate"
        );
        return xlsx::read(input, import, sink);
    }
    if options.finished {
        input.assume_finished();
    }
    let text = decoded(input, options.encoding);
    let outcome = if options.table.csv {
        csv::read(text, import, sink)
    } else {
        lines::read(text, sink)
    };
    match outcome {
        Err(error) if error.downcast_ref() == Some(&Unfinished::Growing) => {
            note(&error.to_string());
            Ok(())
        }
        outcome => outcome,
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("not a known encoding; write one like windows-1252, shift_jis or utf-16le")
}

/// The input as UTF-8. A byte-order mark outranks `encoding`.
fn decoded(bytes: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    // UTF-8 passes through untouched, so that a bad byte is refused and not replaced.
    let encoding = encoding.filter(|&encoding| encoding != UTF_8);
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .utf8_passthru(encoding.is_none())
        .bom_override(true)
        .strip_bom(true)
        .build(bytes)
}

fn too_long() -> Refusal {
    Refusal::new(
        Code::TooLarge,
        format!("fact: exceeds the limit of {FACT_BYTES_MAX} bytes"),
    )
}
