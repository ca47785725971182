//! Tables, from CSV or a workbook: each reading becomes a fact whose object is keyed by the header.

mod amounts;
mod columns;
mod header;
mod held;
mod number;
mod options;
mod profile;
mod record;
mod roles;
mod rows;
mod time;
mod words;

use anyhow::{Context, Result, anyhow, bail};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::Draft;

pub(super) use self::columns::COLUMNS_MAX;
use self::columns::Columns;
use self::header::Header;
pub(super) use self::header::commonest;
use self::held::Held;
pub use self::options::Options;
pub(super) use self::options::same_name;
use self::profile::Profile;
pub(super) use self::record::{Record, Type, is_reading};
use self::roles::{Role, Shape, UNIT_ROWS_MAX};
use self::rows::Rows;
use self::time::Clock;
pub(crate) use self::time::zone as time_zone;
use super::Sink;

/// How much of the file's start decides its delimiter, header, decimal mark and date order.
pub(super) const SAMPLE_BYTES: usize = 1 << 20;
/// How many skipped rows are named. The rest are counted.
const SKIPS_NAMED: u64 = 10;
/// How many rows of title and units are known again where files were joined end to end.
const PREAMBLE_ROWS_MAX: usize = 100;

/// One file's import.
#[derive(Clone, Copy)]
pub struct Import<'a> {
    pub options: &'a Options,
    /// What `{file}` stands for.
    pub file: Option<&'a str>,
    /// Is told what was skipped or assumed.
    pub note: &'a dyn Fn(&str),
}

/// Why a row is not a fact.
#[derive(Debug, PartialEq)]
enum Fault {
    /// The row is wrong, and the next may be right.
    Invalid(String),
    /// The row has two readings, and a flag must choose. Going on would store rows out of order.
    Ambiguous(String),
}

impl Fault {
    fn blame(self, column: &str) -> Self {
        match self {
            Self::Invalid(why) => Self::Invalid(format!("{column}: {why}")),
            Self::Ambiguous(why) => Self::Ambiguous(format!("{column}: {why}")),
        }
    }
}

pub(super) struct Table<'a> {
    import: Import<'a>,
    header_line: u64,
    data_line: u64,
    preamble: Vec<Record>,
    sample_rows: usize,
    shape: Shape,
    rows: Rows<'a>,
    clock: Option<Clock<'a>>,
    held: Held,
    /// What `{row}` stands for.
    row: u64,
    skipped: u64,
}

impl<'a> Table<'a> {
    /// Finds the layout from the file's first rows. A workbook has no `delimiter`.
    pub fn new(sample: &[Record], delimiter: Option<u8>, import: Import<'a>) -> Result<Self> {
        let options = import.options;
        let Header {
            mut names,
            above,
            below,
            is_guessed,
        } = Header::find(sample, options)?;
        // Under a changed header, a column's cells are another's.
        let change = {
            let is_form = header::is_form_of(&names);
            below
                .iter()
                .position(|row| is_form(row) && !row.same_as(&names))
        };
        let below = &below[..change.unwrap_or(below.len())];
        if delimiter.is_none() {
            // A workbook stores no empty cells, not even those above a column without a name.
            let width = below.iter().map(Record::len).max().unwrap_or(0);
            (names.len()..width).for_each(|_| names.push("", Type::Text));
        }
        // Where files were joined end to end, the header and its `units` come again in the body.
        let profiled = |units: &[Record], body: &[Record], import| {
            let mut profiles = vec![Profile::default(); names.len()];
            let known = || units.iter().take(UNIT_ROWS_MAX).chain([&names]);
            let rows = body
                .iter()
                .filter(|row| !known().any(|known| known.same_as(row)));
            rows.for_each(|row| Profile::add_row(&mut profiles, row));
            Columns::new(names.clone(), profiles, delimiter, import)
        };

        let unit_rows = match options.data_line {
            Some(line) => below.iter().take_while(|row| row.line < line).count(),
            None => match below
                .iter()
                .take(UNIT_ROWS_MAX + 1)
                .position(Record::holds_data)
            {
                None | Some(0) => 0,
                Some(leading) => {
                    let (leading, body) = below.split_at(leading);
                    let columns = profiled(leading, body, import.in_silence())?;
                    Shape::new(&columns, body.len(), options).unit_rows(leading, body)?
                }
            },
        };
        let (units, body) = below.split_at(unit_rows);
        let columns = profiled(units, body, import)?;
        let shape = Shape::new(&columns, body.len(), options);
        // Above a later header there may be readings, and a reading may come twice.
        let preamble = units
            .iter()
            .chain(above)
            .filter(|row| !shape.could_be_reading(row));
        let preamble: Vec<_> = preamble.take(PREAMBLE_ROWS_MAX).cloned().collect();
        let is_header = |row: &&Record| {
            shape.role(row, || false) == Ok(Role::OtherHeader)
                && !preamble.iter().any(|known| known.same_as(row))
        };
        if is_guessed && let Some(rival) = body.iter().find(is_header) {
            return Err(header::rivals(names.line, rival.line));
        }
        if !above.is_empty() {
            (import.note)(&format!(
                "the header is on line {}; the rows above it were skipped",
                names.line
            ));
        }
        let after_units = units.last().map_or(0, |row| row.line + 1);
        Ok(Self {
            import,
            header_line: names.line,
            data_line: options.data_line.unwrap_or(after_units),
            preamble,
            sample_rows: body.len(),
            shape,
            clock: Clock::new(&columns, body, import)?,
            rows: Rows::new(columns, import)?,
            held: Held::default(),
            row: 0,
            skipped: 0,
        })
    }

    /// Whether these rows are enough to go by. The error is a doubt that more rows may settle.
    pub fn is_clear(sample: &[Record], delimiter: Option<u8>, import: Import<'a>) -> Result<bool> {
        struct Counter(usize);
        impl Sink for Counter {
            fn fact(&mut self, _: u64, _: Draft<'_>) -> Result<()> {
                self.0 += 1;
                Ok(())
            }
            fn refuse(&mut self, _: u64, _: Refusal) -> Result<()> {
                Ok(())
            }
        }
        let mut table = Self::new(sample, delimiter, import.in_silence())?;
        let mut facts = Counter(0);
        sample
            .iter()
            .try_for_each(|row| table.push(row, &mut facts))?;
        table.held.release(&mut facts)?;
        // Until then, rows of words may be units.
        let has_data = sample.last().is_some_and(Record::holds_data);
        Ok((facts.0 > 0 && has_data) || table.row > UNIT_ROWS_MAX as u64)
    }

    /// Takes each of the file's rows, from its first.
    pub fn push(&mut self, record: &Record, sink: &mut impl Sink) -> Result<()> {
        let line = record.line;
        if line <= self.header_line {
            return Ok(());
        }
        let role = self.role(record);
        if !matches!(role, Ok(Role::SameHeader | Role::ChangedHeader)) {
            self.row += 1;
        }
        let draft = match role {
            Ok(Role::Reading) => self.rows.draft(record, self.row, self.clock.as_mut()),
            Ok(Role::SameHeader) => return Ok(()),
            Ok(Role::Aside(what)) => {
                self.skip(line, what);
                return Ok(());
            }
            Ok(Role::ChangedHeader) => {
                return self
                    .change_header(record)
                    .with_context(|| format!("line {line}: the header changes"));
            }
            Ok(Role::OtherHeader) => bail!(
                "line {line}: this looks like the header of another table; \
                 read that one with --header-line {line}, and with other ids"
            ),
            Err(fault) => Err(fault),
        };
        let draft = match draft {
            Ok(draft) => Ok(draft),
            Err(Fault::Invalid(why)) => Err(Refusal::new(Code::InvalidFact, why)),
            Err(Fault::Ambiguous(why)) => {
                let since = self.held.first_line();
                let since = since.map(|line| format!(" (nothing from line {line} on was stored)"));
                bail!("line {line}: {why}{}", since.unwrap_or_default());
            }
        };
        if !self.clock.as_ref().is_some_and(Clock::is_provisional) {
            self.held.release(sink)?;
            return deliver(line, draft, sink);
        }
        deliver(line, draft, &mut self.held)?;
        if self.held.is_full() {
            self.release(sink)?;
        }
        Ok(())
    }

    /// Sends on what can be, since no more rows are at hand.
    pub fn pause(&mut self, sink: &mut impl Sink) -> Result<()> {
        match self.clock.as_ref().and_then(Clock::doubt) {
            Some(_) => Ok(()),
            None => self.held.release(sink),
        }
    }

    pub fn finish(mut self, sink: &mut impl Sink) -> Result<()> {
        if self.skipped > SKIPS_NAMED {
            let more = self.skipped - SKIPS_NAMED;
            (self.import.note)(&format!(
                "{more} more rows that are no readings were skipped"
            ));
        }
        self.release(sink)
    }

    fn release(&mut self, sink: &mut impl Sink) -> Result<()> {
        match (
            self.held.first_line(),
            self.clock.as_ref().and_then(Clock::doubt),
        ) {
            (Some(line), Some(why)) => Err(anyhow!("line {line}: {why}")),
            _ => self.held.release(sink),
        }
    }

    fn role(&self, record: &Record) -> Result<Role, Fault> {
        if record.line < self.data_line {
            return Ok(Role::Aside("a row above the readings"));
        }
        if let Some(delimiter) = self.rows.columns.locale.delimiter
            && record.last_line > record.line
            && !self.import.options.multiline
            && self.shape.could_be_rows(record, delimiter)
        {
            return Err(Fault::Ambiguous(format!(
                "two stray quotes may join this row to those up to line {}; put their cells in quotes, \
                 and double the quotes within, or give --multiline if it is one row",
                record.last_line
            )));
        }
        let is_time = || {
            self.clock
                .as_ref()
                .is_some_and(|clock| clock.can_read(record))
        };
        let role = self.shape.role(record, is_time);
        if role != Ok(Role::SameHeader) && self.preamble.iter().any(|row| row.same_as(record)) {
            return Ok(Role::Aside("a repeat of a row above the readings"));
        }
        role
    }

    fn skip(&mut self, line: u64, what: &str) {
        self.skipped += 1;
        if self.skipped <= SKIPS_NAMED {
            (self.import.note)(&format!("line {line}: skipped {what}"));
        }
    }

    fn change_header(&mut self, header: &Record) -> Result<()> {
        let columns = self.rows.columns.rearranged(header, self.import)?;
        self.shape = Shape::new(&columns, self.sample_rows, self.import.options);
        if let Some(clock) = &mut self.clock {
            clock.move_to(&columns)?;
        }
        self.rows = Rows::new(columns, self.import)?;
        (self.import.note)(&format!(
            "line {}: the header changes, and the rows below are read by the new one",
            header.line
        ));
        Ok(())
    }
}

impl Import<'_> {
    fn in_silence(self) -> Self {
        Self {
            note: &|_| (),
            ..self
        }
    }
}

fn deliver(line: u64, draft: Result<Draft<'_>, Refusal>, sink: &mut impl Sink) -> Result<()> {
    match draft {
        Ok(draft) => sink.fact(line, draft),
        Err(refusal) => sink.refuse(line, refusal),
    }
}
