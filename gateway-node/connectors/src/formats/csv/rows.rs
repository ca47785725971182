//! From a row's cells to a draft.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use bsfg_core::fact::Draft;
use bsfg_core::fact::line::Quoted;

use super::layout::{Layout, same_name};
use super::number::{self, Mark, Style};
use super::records::Record;
use super::time::Clock;
use super::{Fault, Options};
use crate::formats::template::Template;

const NOT_UTF8: &str = "is not UTF-8; save the file as CSV UTF-8";

struct Column {
    name: String,
    /// The header gives it no name, so it appears only where it holds something.
    unnamed: bool,
    kind: Kind,
    /// This row's cell, in its one spelling.
    value: String,
}

enum Kind {
    Text,
    /// `mostly_numbers` lasts until the user has been told of an exception.
    NumberOrText {
        style: Style,
        mostly_numbers: bool,
    },
    Time(Clock),
}

enum Field {
    Row,
    Column(usize),
}

pub struct Rows<'a> {
    columns: Vec<Column>,
    named_columns: usize,
    /// Id, subject and predicate, each with this row's text.
    templates: Vec<(Template<Field>, String)>,
    object: String,
    row: u64,
    note: &'a dyn Fn(&str),
    noted_utc: bool,
}

impl<'a> Rows<'a> {
    pub fn new(layout: &Layout, options: &Options, note: &'a dyn Fn(&str)) -> Result<Self> {
        let columns = columns(layout, options)?;
        let find = |name: &String| {
            find_column(
                &columns
                    .iter()
                    .map(|column| column.name.as_str())
                    .collect::<Vec<_>>(),
                name,
            )
            .with_context(|| {
                let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
                format!(
                    "there is no column {name:?}; the header on line {} has {names:?}",
                    layout.header.line
                )
            })
        };
        for name in options.time.iter().chain(&options.text) {
            find(name)?;
        }
        let field = |name: &String| match find(name) {
            Err(_) if name == "row" => Ok(Field::Row),
            found => found.map(Field::Column),
        };
        let templates = [&options.id, &options.subject, &options.predicate]
            .into_iter()
            .flatten();
        let templates = templates.map(|template| Ok((template.resolve(field)?, String::new())));
        Ok(Self {
            templates: templates.collect::<Result<_>>()?,
            named_columns: layout.header.extent(),
            columns,
            object: String::new(),
            row: 0,
            note,
            noted_utc: false,
        })
    }

    pub fn draft(&mut self, record: &Record) -> Result<Draft<'_>, Fault> {
        self.row += 1;
        let (found, expected) = (record.len(), self.named_columns);
        if found < expected || (found > self.columns.len() && record.extent() > self.columns.len())
        {
            return Err(Fault::Invalid(format!(
                "the header has {expected} cells and this row has {found}"
            )));
        }
        let produced_at_unix_ms = self.read_cells(record)?;
        for (template, text) in &mut self.templates {
            template.render(text, |field, out| {
                match field {
                    Field::Row => write!(out, "{}", self.row).expect("a string has room"),
                    Field::Column(index) => match &self.columns[*index] {
                        Column { name, value, .. } if value.is_empty() => {
                            return Err(Fault::Invalid(format!(
                                "{name}: is empty, and a template needs it"
                            )));
                        }
                        Column { value, .. } => out.push_str(value),
                    },
                }
                Ok(())
            })?;
        }
        let [id, subject, predicate] = [0, 1, 2].map(|index| self.templates[index].1.as_str());
        let mut draft = Draft::new(id, subject, predicate, &self.object);
        draft.produced_at_unix_ms = produced_at_unix_ms;
        Ok(draft)
    }

    /// Fills in the object and each column's value, and gives the row's time.
    fn read_cells(&mut self, record: &Record) -> Result<Option<u64>, Fault> {
        let (mut time, mut cells) = (None, record.cells());
        self.object.clear();
        self.object.push('{');
        for Column {
            name,
            unnamed,
            kind,
            value,
        } in &mut self.columns
        {
            let blame = |fault| match fault {
                Fault::Invalid(why) => Fault::Invalid(format!("{name}: {why}")),
                Fault::Ambiguous(why) => Fault::Ambiguous(format!("{name}: {why}")),
            };
            let cell = cells.next().unwrap_or(Some(""));
            let cell = cell.ok_or_else(|| blame(Fault::Invalid(NOT_UTF8.into())))?;
            value.clear();
            let is_number = match kind {
                Kind::Text => false,
                Kind::NumberOrText {
                    style,
                    mostly_numbers,
                } => {
                    let is_number = number::write(cell, *style, value).map_err(blame)?;
                    if !is_number && !cell.is_empty() && std::mem::take(mostly_numbers) {
                        let line = record.line;
                        (self.note)(&format!(
                            "line {line}: {name}: {cell:?} and any like it are kept as text"
                        ));
                    }
                    is_number
                }
                Kind::Time(clock) => {
                    time = Some(clock.read(cell, value).map_err(blame)?);
                    if clock.assumed_utc && !std::mem::replace(&mut self.noted_utc, true) {
                        (self.note)(
                            "times without an offset are read as UTC; --time-zone changes that",
                        );
                    }
                    false
                }
            };
            if value.is_empty() {
                value.push_str(cell);
            }
            if *unnamed && cell.is_empty() {
                continue;
            }
            let (comma, key) = (if self.object.len() > 1 { "," } else { "" }, Quoted(&name));
            let written = match (cell.is_empty(), is_number) {
                (true, _) => write!(self.object, "{comma}{key}:null"),
                (_, true) => write!(self.object, "{comma}{key}:{value}"),
                _ => write!(self.object, "{comma}{key}:{}", Quoted(&value)),
            };
            written.expect("a string has room");
        }
        self.object.push('}');
        Ok(time)
    }
}

fn find_column(names: &[&str], name: &str) -> Option<usize> {
    let exact = names.iter().position(|&column| column == name);
    exact.or_else(|| names.iter().position(|column| same_name(column, name)))
}

fn columns(layout: &Layout, options: &Options) -> Result<Vec<Column>> {
    let line = layout.header.line;
    let names: Option<Vec<_>> = layout.header.cells().collect();
    let written = names.with_context(|| format!("line {line} {NOT_UTF8}"))?;
    let numbered: Vec<_> = (1..=written.len())
        .map(|number| format!("column_{number}"))
        .collect();
    let names = written.iter().zip(&numbered);
    let names: Vec<&str> = names
        .map(|(&name, number)| if name.is_empty() { number } else { name })
        .collect();
    let sample: Vec<Vec<_>> = layout
        .sample
        .iter()
        .map(|row| row.cells().collect())
        .collect();
    let cells = |index: usize| sample.iter().filter_map(move |row| *row.get(index)?);
    let means = |flag: &String, index| find_column(&names, flag) == Some(index);
    let is_time = |index| options.time.iter().any(|flag| means(flag, index));
    let is_text = |index| options.text.iter().any(|flag| means(flag, index));
    let numbers = |index| cells(index).filter(|cell| number::is_number(cell)).count();
    let is_wordy = |index| {
        let filled = cells(index).filter(|cell| !cell.is_empty()).count();
        filled > 0 && numbers(index) * 2 <= filled
    };
    let numeric =
        (0..names.len()).filter(|&index| !is_time(index) && !is_text(index) && !is_wordy(index));
    let file_mark = number::shown_mark(numeric.flat_map(cells));
    let usual_mark = match layout.delimiter {
        b';' => Mark::Comma,
        _ => Mark::Point,
    };
    let style = |index| match (options.decimal, number::shown_mark(cells(index))) {
        (Some(mark), _) => Style::Given(mark),
        (None, Some(Mark::Comma))
            if layout.delimiter == b',' && file_mark != Some(Mark::Comma) && is_wordy(index) =>
        {
            Style::Remarks
        }
        (None, Some(mark)) => Style::Shown(mark),
        // Other columns are believed only if the delimiter bears them out.
        (None, None) if file_mark == Some(usual_mark) => Style::Shown(usual_mark),
        (None, None) => Style::Unknown {
            points_are_decimal: usual_mark == Mark::Point && file_mark.is_none(),
        },
    };

    let (mut columns, mut seen) = (Vec::new(), HashSet::new());
    for (index, &name) in names.iter().enumerate() {
        ensure!(
            seen.insert(name),
            "line {line}: two columns are called {name:?}; rename one"
        );
        let kind = if is_time(index) {
            Kind::Time(Clock::new(options, cells(index)))
        } else if is_text(index) {
            Kind::Text
        } else {
            Kind::NumberOrText {
                style: style(index),
                mostly_numbers: numbers(index) * 2 > sample.len(),
            }
        };
        columns.push(Column {
            name: name.to_owned(),
            unnamed: written[index].is_empty(),
            kind,
            value: String::new(),
        });
    }
    Ok(columns)
}
