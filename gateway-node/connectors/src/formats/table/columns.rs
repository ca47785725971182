//! A table's columns: their names, and how each one's cells are read.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::amounts::{Amounts, Locale};
use super::number::Mark;
use super::options::same_name;
use super::profile::{Marks, Profile};
use super::{Import, Record};
use crate::formats::NAME_THE_ENCODING;

/// As many as a spreadsheet has.
pub const COLUMNS_MAX: usize = 16_384;

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// The header gives it no name, so it appears only where it holds something.
    pub is_unnamed: bool,
    pub profile: Profile,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Text,
    NumberOrText(Amounts),
    Time,
}

pub struct Columns {
    pub header: Record,
    pub list: Vec<Column>,
    pub locale: Locale,
}

impl Columns {
    /// `profiles` has an item for each of the header's cells.
    pub fn new(
        header: Record,
        profiles: Vec<Profile>,
        delimiter: Option<u8>,
        import: Import<'_>,
    ) -> Result<Self> {
        let (options, line) = (import.options, header.line);
        ensure!(
            header.undecoded().is_none(),
            "line {line}: the header cannot be decoded; {NAME_THE_ENCODING}"
        );
        ensure!(
            header.len() <= COLUMNS_MAX,
            "line {line}: the header has more than {COLUMNS_MAX} columns"
        );
        let column = |((name, written), profile): ((String, &str), Profile)| Column {
            name,
            is_unnamed: written.is_empty(),
            profile,
            kind: Kind::Text,
        };
        let list = names(&header, import).into_iter().zip(header.cells());
        let mut columns = Self {
            list: list.zip(profiles).map(column).collect(),
            header,
            locale: Locale {
                given: options.decimal,
                delimiter,
                shown: Marks::default(),
            },
        };
        let [time, text, number] =
            [&options.time, &options.text, &options.number].map(|flag| columns.find_all(flag));
        let (time, text, number) = (time?, text?, number?);

        let is_free = |index| !time.contains(&index) && !text.contains(&index);
        for (index, Column { profile, .. }) in columns.list.iter().enumerate() {
            if is_free(index) && profile.is_numbers() {
                columns.locale.shown.point |= profile.marks.point;
                columns.locale.shown.comma |= profile.marks.comma;
            }
        }
        if let (Some(given), Some(shown)) = (options.decimal, columns.locale.shown.only())
            && given != shown
        {
            let mark = if shown == Mark::Point {
                "point"
            } else {
                "comma"
            };
            bail!(
                "the file's numbers have a decimal {mark}; give --decimal {mark}, or --text for a column that holds no numbers"
            );
        }
        for (index, column) in columns.list.iter_mut().enumerate() {
            let is_forced = number.contains(&index);
            if time.contains(&index) {
                column.kind = Kind::Time;
            } else if is_free(index) && (is_forced || !column.profile.is_codes()) {
                let amounts = Amounts::new(columns.locale, &column.profile, is_forced);
                column.kind = Kind::NumberOrText(amounts);
            }
        }
        Ok(columns)
    }

    /// The columns under a later header. Those that stay keep what they have shown.
    pub fn rearranged(&self, header: &Record, import: Import<'_>) -> Result<Self> {
        let has_twins = |header: &Record| {
            let mut seen = HashSet::new();
            !header.filled().all(|name| seen.insert(name))
        };
        ensure!(
            !has_twins(header) && !has_twins(&self.header),
            "two columns have one name, and cannot be told apart"
        );
        let named = self.list.iter().filter(|column| !column.is_unnamed);
        let before: HashMap<_, _> = named.map(|column| (&*column.name, column)).collect();
        let profile = |name| before.get(name).map(|column| column.profile.clone());
        let profiles = header.cells().map(|name| profile(name).unwrap_or_default());
        let mut columns = Self::new(
            header.clone(),
            profiles.collect(),
            self.locale.delimiter,
            import,
        )?;
        for column in &mut columns.list {
            if let Some(before) = before.get(&*column.name) {
                column.kind = before.kind.clone();
            }
        }
        Ok(columns)
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        let names = self.list.iter().map(|column| column.name.as_str());
        let exact = names.clone().position(|column| column == name);
        let found = exact.or_else(|| names.clone().position(|column| same_name(column, name)));
        found.with_context(|| {
            let names: Vec<_> = names.collect();
            match self.header.line {
                0 => format!("there is no column {name:?}; --columns has {names:?}"),
                line => {
                    format!("there is no column {name:?}; the header on line {line} has {names:?}")
                }
            }
        })
    }

    pub fn find_all(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.find(name)).collect()
    }
}

/// A name for each of the header's cells, and no two the same.
fn names(header: &Record, import: Import<'_>) -> Vec<String> {
    let written: HashSet<_> = header.filled().collect();
    let (mut counts, mut renamed) = (HashMap::new(), Vec::new());
    let mut names = Vec::new();
    for (index, cell) in header.cells().enumerate() {
        let name = match cell {
            "" => format!("column_{}", index + 1),
            _ => cell.to_owned(),
        };
        let count = counts.entry(name.clone()).or_insert(0);
        *count += 1;
        if *count == 1 {
            names.push(name);
            continue;
        }
        while written.contains(&*format!("{name}_{count}")) {
            *count += 1;
        }
        renamed.push(format!("{name}_{count}"));
        names.push(format!("{name}_{count}"));
    }
    if !renamed.is_empty() {
        (import.note)(&format!(
            "some columns have the name of an earlier one, and are called {renamed:?}"
        ));
    }
    names
}
