//! Workbooks: one sheet, read a row at a time as a table. A row's number is its line.

mod cells;
mod limits;

use std::io::{BufReader, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use calamine::{
    DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxCellFormulaMetadataRecord, XlsxCellReader,
};

use self::limits::DAMAGED;
use super::table::{COLUMNS_MAX, Import, Record, SAMPLE_BYTES, Table, Type, same_name};
use super::{LINE_BYTES_MAX, Sink};

pub fn read(mut input: impl Read + Seek, import: Import<'_>, sink: &mut impl Sink) -> Result<()> {
    limits::check(&mut input)?;
    input.rewind()?;
    let mut workbook = Xlsx::new(BufReader::new(input)).context(DAMAGED)?;
    let sheet = choose_sheet(&mut workbook, import.options.sheet.as_deref())?;
    let mut rows = Rows::new(&mut workbook, &sheet)?;

    let (mut sample, mut bytes) = (Vec::new(), 0);
    while bytes < SAMPLE_BYTES
        && let Some(row) = rows.next()?
    {
        bytes += row.bytes();
        sample.push(row.clone());
    }
    ensure!(!sample.is_empty(), "the sheet {sheet:?} is empty");
    let mut table = Table::new(&sample, None, import)?;
    for row in sample {
        table.push(&row, sink)?;
    }
    while let Some(row) = rows.next()? {
        table.push(row, sink)?;
    }
    table.finish(sink)
}

fn choose_sheet<R: Read + Seek>(workbook: &mut Xlsx<R>, wanted: Option<&str>) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let all: Vec<_> = sheets.iter().map(|sheet| &sheet.name).collect();
    if let Some(wanted) = wanted {
        let found = all.iter().find(|name| same_name(name, wanted));
        let missing = || format!("there is no sheet {wanted:?}; the workbook has {all:?}");
        return found.map(|&name| name.clone()).with_context(missing);
    }
    let mut filled = Vec::new();
    for sheet in sheets
        .iter()
        .filter(|sheet| sheet.visible == SheetVisible::Visible)
    {
        if !matches!(Rows::new(workbook, &sheet.name)?.next(), Ok(None)) {
            filled.push(&sheet.name);
        }
    }
    match filled[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            "no visible sheet holds anything; the workbook has {all:?}, and --sheet reads a hidden one"
        ),
        _ => bail!("the workbook has the sheets {filled:?}; say which with --sheet"),
    }
}

/// Gathers a sheet's cells into rows.
struct Rows<'a, R: Read + Seek> {
    /// `None` after the last cell.
    cells: Option<XlsxCellReader<'a, R>>,
    /// The first cell of the next row.
    ahead: Option<XlsxCellFormulaMetadataRecord<'a>>,
    record: Record,
}

impl<'a, R: Read + Seek> Rows<'a, R> {
    fn new(workbook: &'a mut Xlsx<R>, sheet: &str) -> Result<Self> {
        Ok(Self {
            cells: Some(workbook.worksheet_cells_reader(sheet).context(DAMAGED)?),
            ahead: None,
            record: Record::default(),
        })
    }

    /// The next cell that has a value or a formula.
    fn next_cell(&mut self) -> Result<Option<XlsxCellFormulaMetadataRecord<'a>>> {
        if let Some(cell) = self.ahead.take() {
            return Ok(Some(cell));
        }
        while let Some(cells) = &mut self.cells {
            match cells.next_cell_with_formula_metadata().context(DAMAGED)? {
                Some(cell) if cell.value == DataRef::Empty && cell.formula.is_none() => {}
                Some(cell) => return Ok(Some(cell)),
                None => self.cells = None,
            }
        }
        Ok(None)
    }

    /// The next row that is not blank.
    fn next(&mut self) -> Result<Option<&Record>> {
        while let Some(first) = self.next_cell()? {
            let (row, line) = (first.pos.0, u64::from(first.pos.0) + 1);
            ensure!(line > self.record.line, DAMAGED);
            self.record.start(line, line);
            self.ahead = Some(first);
            while let Some(cell) = self.next_cell()? {
                if cell.pos.0 != row {
                    self.ahead = Some(cell);
                    break;
                }
                self.push(cell.pos.1 as usize, &cell.value)
                    .with_context(|| format!("line {line}"))?;
            }
            if self.record.extent() > 0 {
                return Ok(Some(&self.record));
            }
        }
        Ok(None)
    }

    fn push(&mut self, column: usize, value: &DataRef<'_>) -> Result<()> {
        ensure!((self.record.len()..COLUMNS_MAX).contains(&column), DAMAGED);
        ensure!(
            *value != DataRef::Empty,
            "the formula in column {} has no saved result; open the workbook in a spreadsheet, and save it",
            column + 1
        );
        (self.record.len()..column).for_each(|_| self.record.push("", Type::Text));
        let (text, kind) = cells::spelt(value);
        self.record.push(&text, kind);
        ensure!(
            self.record.bytes() <= LINE_BYTES_MAX,
            "the row is far too long"
        );
        Ok(())
    }
}
