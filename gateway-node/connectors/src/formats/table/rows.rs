//! From a reading's cells to a draft.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result};
use bsfg_core::fact::Draft;
use bsfg_core::fact::line::Quoted;
use itertools::Itertools;

use super::columns::{Columns, Kind};
use super::time::{self, Clock};
use super::{Fault, Import, Record, Type, words};
use crate::formats::NAME_THE_ENCODING;
use crate::formats::template::Template;

enum Field<'a> {
    Row,
    File(&'a str),
    Column(usize),
}

pub struct Rows<'a> {
    import: Import<'a>,
    pub columns: Columns,
    /// Each column's index, and its name as JSON. They are in canonical order, so that the gateway
    /// need not sort each object.
    keys: Vec<(usize, String)>,
    /// Whether each column's cell in this row is a number.
    are_numbers: Vec<bool>,
    /// Each column's cell in this row, in its one spelling.
    values: Vec<String>,
    /// Whether the user has yet to be told of text among a column's numbers.
    note_due: Vec<bool>,
    cells_min: usize,
    /// The columns that tell one instrument's rows from another's.
    series: Vec<usize>,
    /// Id, subject and predicate, each with this row's text.
    templates: Vec<(Template<Field<'a>>, String)>,
    object: String,
}

impl<'a> Rows<'a> {
    pub fn new(columns: Columns, import: Import<'a>) -> Result<Self> {
        let field = |name: &String| match columns.find(name) {
            Err(_) if name == "row" => Ok(Field::Row),
            Err(_) if name == "file" => import
                .file
                .map(Field::File)
                .context("{file} is a file's name, and standard input has none"),
            found => found.map(Field::Column),
        };
        let templates = import.options.templates();
        let templates = templates.map(|template| Ok((template.resolve(field)?, String::new())));
        let templates: Vec<_> = templates.collect::<Result<_>>()?;

        let list = &columns.list;
        let is_not_time = |&index: &usize| !matches!(list[index].kind, Kind::Time);
        let fields = templates.iter().flat_map(|(template, _)| template.fields());
        let named = fields.filter_map(|field| match field {
            Field::Column(index) => Some(*index),
            _ => None,
        });
        let mut series: Vec<_> = named.filter(is_not_time).collect();
        if series.is_empty() {
            let of_words = (0..list.len()).filter(|&index| list[index].profile.is_words());
            series.extend(of_words.filter(is_not_time));
        }

        let is_needed =
            |&index: &usize| !list[index].is_unnamed && !words::is_comment(&list[index].name);
        let is_padded = import.options.short_rows || columns.locale.delimiter.is_none();
        let last_needed = (0..list.len()).rfind(is_needed).filter(|_| !is_padded);
        Ok(Self {
            import,
            keys: (0..list.len())
                .sorted_by_cached_key(|&index| list[index].name.encode_utf16().collect_vec())
                .map(|index| (index, Quoted(&list[index].name).to_string()))
                .collect(),
            are_numbers: vec![false; list.len()],
            values: vec![String::new(); list.len()],
            note_due: list.iter().map(|c| c.profile.is_numbers()).collect(),
            cells_min: last_needed.map_or(0, |index| index + 1),
            series,
            templates,
            columns,
            object: String::new(),
        })
    }

    /// `row` is the reading's number under the header.
    pub fn draft(
        &mut self,
        record: &Record,
        row: u64,
        clock: Option<&mut Clock<'_>>,
    ) -> Result<Draft<'_>, Fault> {
        self.check(record)?;
        self.values.iter_mut().for_each(String::clear);
        let series = || {
            let mut hasher = DefaultHasher::new();
            self.series
                .iter()
                .for_each(|&i| record.get(i).hash(&mut hasher));
            hasher.finish()
        };
        let time = clock.map(|clock| clock.read(record, series, &mut self.values));
        let produced_at_unix_ms = time.transpose()?;
        self.read_values(record)?;
        self.write_object(record);
        for (template, text) in &mut self.templates {
            template.render(text, |field, out| {
                match *field {
                    Field::Row => write!(out, "{row}").expect("a string has room"),
                    Field::File(name) => out.push_str(name),
                    Field::Column(index) if self.values[index].is_empty() => {
                        let fault = Fault::Invalid("is empty, and a template needs it".into());
                        return Err(fault.blame(&self.columns.list[index].name));
                    }
                    Field::Column(index) => out.push_str(&self.values[index]),
                }
                Ok(())
            })?;
        }
        let [id, subject, predicate] = [0, 1, 2].map(|index| self.templates[index].1.as_str());
        let mut draft = Draft::new(id, subject, predicate, &self.object);
        draft.produced_at_unix_ms = produced_at_unix_ms;
        Ok(draft)
    }

    fn check(&self, record: &Record) -> Result<(), Fault> {
        let (found, list) = (record.len(), &self.columns.list);
        if found < self.cells_min || record.extent() > list.len() {
            let expected = self.columns.header.extent();
            let advice = match found < expected {
                true => "; if the file leaves out empty cells at the end, give --short-rows",
                false => "",
            };
            return Err(Fault::Invalid(format!(
                "the header has {expected} cells and this row has {found}{advice}"
            )));
        }
        if let Some(index) = record.cells().position(|cell| cell.contains('\0')) {
            let fault = Fault::Invalid("has zero bytes, as a power cut leaves them".into());
            return Err(fault.blame(list.get(index).map_or("", |column| &column.name)));
        }
        match record.undecoded() {
            Some(index) if self.columns.locale.delimiter.is_some() => {
                let fault = Fault::Invalid(format!("cannot be decoded; {NAME_THE_ENCODING}"));
                Err(fault.blame(&list[index].name))
            }
            _ => Ok(()),
        }
    }

    /// Fills in the values that the clock has not.
    fn read_values(&mut self, record: &Record) -> Result<(), Fault> {
        for (index, column) in self.columns.list.iter_mut().enumerate() {
            let (mut cell, value) = (record.get(index), &mut self.values[index]);
            self.are_numbers[index] = match (&mut column.kind, record.type_of(index)) {
                (Kind::NumberOrText(_), Type::Number) => true,
                (Kind::Text | Kind::NumberOrText(_), Type::Date)
                    if !column.profile.has_timed_dates =>
                {
                    cell = cell.strip_suffix(time::MIDNIGHT).unwrap_or(cell);
                    false
                }
                (Kind::NumberOrText(amounts), _) => {
                    let written = amounts.write(cell, &column.name, value);
                    let is_number = written.map_err(|fault| fault.blame(&column.name))?;
                    if !is_number && !cell.is_empty() && std::mem::take(&mut self.note_due[index]) {
                        (self.import.note)(&format!(
                            "line {}: {}: {cell:?} and any like it are kept as text",
                            record.line, column.name
                        ));
                    }
                    is_number
                }
                (Kind::Text | Kind::Time, _) => false,
            };
            if value.is_empty() {
                value.push_str(cell);
            }
        }
        Ok(())
    }

    fn write_object(&mut self, record: &Record) {
        self.object.clear();
        self.object.push('{');
        for &(index, ref key) in &self.keys {
            let (cell, value) = (record.get(index), &self.values[index]);
            if self.columns.list[index].is_unnamed && cell.is_empty() {
                continue;
            }
            if self.object.len() > 1 {
                self.object.push(',');
            }
            self.object.push_str(key);
            self.object.push(':');
            match (cell.is_empty(), self.are_numbers[index]) {
                (true, _) => self.object.push_str("null"),
                (_, true) => self.object.push_str(value),
                _ => write!(self.object, "{}", Quoted(value)).expect("a string has room"),
            }
        }
        self.object.push('}');
    }
}
