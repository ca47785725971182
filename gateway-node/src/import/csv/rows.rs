//! From a row's cells to a draft.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use bsfg_core::fact::Draft;
use bsfg_core::fact::line::Quoted;

use super::layout::Layout;
use super::number::{self, Style};
use super::records::Record;
use super::time::Clock;
use super::{Fault, Options};
use crate::import::template::Template;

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
    NumberOrText(Style),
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
    /// Taken when it is used, since there is only one thing to say.
    note: Option<&'a dyn Fn(&str)>,
}

impl<'a> Rows<'a> {
    pub fn new(layout: &Layout, options: &Options, note: &'a dyn Fn(&str)) -> Result<Self> {
        let columns = columns(layout, options)?;
        let find = |name: &String| {
            columns
                .iter()
                .position(|column| &column.name == name)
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
            note: Some(note),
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
                Kind::NumberOrText(style) => number::write(cell, *style, value).map_err(blame)?,
                Kind::Time(clock) => {
                    time = Some(clock.read(cell, value).map_err(blame)?);
                    if let Some(note) = self.note.take_if(|_| clock.assumed_utc) {
                        note("times without an offset are read as UTC; --time-zone changes that");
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

fn columns(layout: &Layout, options: &Options) -> Result<Vec<Column>> {
    let line = layout.header.line;
    let names: Option<Vec<_>> = layout.header.cells().collect();
    let names = names.with_context(|| format!("line {line} {NOT_UTF8}"))?;
    let sample: Vec<Vec<_>> = layout
        .sample
        .iter()
        .map(|row| row.cells().collect())
        .collect();
    let cells = |index: usize| sample.iter().filter_map(move |row| *row.get(index)?);
    let is_time = |name: &str| options.time.as_deref() == Some(name);
    let is_text = |name: &str| options.text.iter().any(|text| text == name);
    let numeric =
        (0..names.len()).filter(|&index| !is_time(names[index]) && !is_text(names[index]));
    let file_mark = number::shown_mark(numeric.flat_map(cells));

    let (mut columns, mut seen) = (Vec::new(), HashSet::new());
    for (index, &written) in names.iter().enumerate() {
        let name = match written {
            "" => format!("column_{}", index + 1),
            name => name.to_owned(),
        };
        ensure!(
            seen.insert(name.clone()),
            "line {line}: two columns are called {name:?}; rename one"
        );
        let kind = if is_time(&name) {
            Kind::Time(Clock::new(options, cells(index)))
        } else if is_text(&name) {
            Kind::Text
        } else {
            let shown = number::shown_mark(cells(index))
                .or(file_mark)
                .map(Style::Shown);
            let unknown = Style::Unknown {
                points_are_decimal: layout.delimiter != b';',
            };
            Kind::NumberOrText(
                options
                    .decimal
                    .map(Style::Given)
                    .or(shown)
                    .unwrap_or(unknown),
            )
        };
        columns.push(Column {
            name,
            unnamed: written.is_empty(),
            kind,
            value: String::new(),
        });
    }
    Ok(columns)
}
