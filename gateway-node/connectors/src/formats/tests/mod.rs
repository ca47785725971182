//! Reads files as `bsfg append` does, and keeps all that comes of it.

mod autumn;
mod csv;
mod growing;
mod layouts;
mod numbers;
mod random;
mod times;
mod workbooks;

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;

use clap::Parser;
use jiff::Timestamp;

use super::*;

#[derive(Parser)]
#[command(args_override_self = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// `flags` are split at spaces, and `~` stands for a space within one.
fn options(flags: &str) -> Options {
    let flags = format!("bsfg --csv --id {{row}} --subject s --predicate p {flags}");
    let flags = flags.split_whitespace().map(|flag| flag.replace('~', " "));
    Flags::try_parse_from(flags).unwrap().options
}

#[derive(Debug, Default, PartialEq)]
struct Imported {
    ids: Vec<String>,
    objects: Vec<String>,
    /// In UTC, like `2024-01-31 14:05:00`.
    times: Vec<String>,
    refusals: Vec<String>,
    notes: Vec<String>,
    stop: Option<String>,
}

impl Sink for Imported {
    fn fact(&mut self, _: u64, draft: Draft<'_>) -> Result<()> {
        self.ids.push(draft.message_id.into());
        self.objects.push(draft.object_json.into());
        let time = draft
            .produced_at_unix_ms
            .map(|ms| Timestamp::from_millisecond(ms as i64).unwrap());
        self.times
            .extend(time.map(|time| time.strftime("%F %T%.f").to_string()));
        Ok(())
    }

    fn refuse(&mut self, line: u64, refusal: Refusal) -> Result<()> {
        self.refusals.push(format!("{line} {}", refusal.message));
        Ok(())
    }
}

impl Imported {
    fn by(read: impl FnOnce(&mut Self, &dyn Fn(&str)) -> Result<()>) -> Self {
        let (mut imported, notes) = (Self::default(), RefCell::new(Vec::new()));
        let outcome = read(&mut imported, &|note| {
            notes.borrow_mut().push(note.to_owned())
        });
        imported.stop = outcome.err().map(|error| format!("{error:#}"));
        imported.notes = notes.into_inner();
        imported
    }

    /// Requires that the import would exit with status 0.
    #[track_caller]
    fn whole(self) -> Self {
        assert!(self.stop.is_none() && self.refusals.is_empty(), "{self:#?}");
        self
    }

    #[track_caller]
    fn noted(self, words: &str) -> Self {
        assert!(
            self.notes.iter().any(|note| note.contains(words)),
            "{self:#?}"
        );
        self
    }

    /// Requires a stop with these `words`, after so many `facts`.
    #[track_caller]
    fn stops(&self, facts: usize, words: &str) {
        let is_named = self.stop.as_ref().is_some_and(|stop| stop.contains(words));
        assert!(is_named && self.ids.len() == facts, "{self:#?}");
    }
}

fn import_path(path: &Path, options: &Options) -> Imported {
    Imported::by(|sink, note| read(Input::open(path)?, options, sink, note))
}

fn import(bytes: impl AsRef<[u8]>, flags: &str) -> Imported {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    import_path(file.path(), &options(&format!("--finished {flags}")))
}

/// Reads a pipe that pauses after each piece. If it stays open, the import ends with an error.
fn import_pipe(pieces: &[&[u8]], stays_open: bool, flags: &str) -> Imported {
    struct Pipe<'a> {
        piece: &'a [u8],
        rest: &'a [&'a [u8]],
        stays_open: bool,
    }
    impl Read for Pipe<'_> {
        fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
            match (self.piece, self.rest) {
                ([], []) if self.stays_open => Err(std::io::Error::other("still open")),
                ([], [next, rest @ ..]) => {
                    (self.piece, self.rest) = (next, rest);
                    Err(std::io::ErrorKind::Interrupted.into())
                }
                _ => self.piece.read(out),
            }
        }
    }
    let (options, pieces) = (options(flags), [pieces, &[b""]].concat());
    let pipe = Pipe {
        piece: pieces[0],
        rest: &pieces[1..],
        stays_open,
    };
    Imported::by(|sink, note| {
        let import = Import {
            options: &options.table,
            file: None,
            note,
        };
        super::csv::read(decoded(pipe, options.encoding), import, sink)
    })
}

#[track_caller]
fn objects(file: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    import(file, flags).whole().objects
}

#[track_caller]
fn times(file: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    import(file, flags).whole().times
}

/// The JSON of one column, row by row.
#[track_caller]
fn column(file: impl AsRef<[u8]>, flags: &str, name: &str) -> Vec<String> {
    objects(file, flags)
        .iter()
        .map(|object| cell(object, name))
        .collect()
}

fn cell(object: &str, name: &str) -> String {
    use std::collections::HashMap;
    let cells: HashMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(object).unwrap();
    cells
        .get(name)
        .map_or("absent", |cell| cell.get())
        .to_owned()
}

const UTC: &str = "--time time --time-zone UTC";
