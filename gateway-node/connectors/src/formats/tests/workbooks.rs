//! Workbooks, written here part by part.

use std::io::Cursor;

use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

/// Cells are split at `|`. `d` marks a date, `t` a time of day, `n` a number, `f` a formula without
/// a result, `#` the index of a shared text, and `s` any other text.
fn sheet(rows: &[&str]) -> String {
    let mut xml = "<worksheet><sheetData>".to_owned();
    for (row, cells) in (1..).zip(rows) {
        xml += &format!("<row r=\"{row}\">");
        for (column, cell) in ('A'..)
            .zip(cells.split('|'))
            .filter(|(_, cell)| !cell.is_empty())
        {
            let rest = match cell.split_at(1) {
                ("d", value) => format!("s=\"1\"><v>{value}</v>"),
                ("t", value) => format!("s=\"2\"><v>{value}</v>"),
                ("n", value) => format!("><v>{value}</v>"),
                ("f", formula) => format!("><f>{formula}</f><v/>"),
                ("#", index) => format!("t=\"s\"><v>{index}</v>"),
                (_, text) => format!("t=\"inlineStr\"><is><t>{text}</t></is>"),
            };
            xml += &format!("<c r=\"{column}{row}\" {rest}</c>");
        }
        xml += "</row>";
    }
    xml + "</sheetData></worksheet>"
}

fn workbook_with(sheets: &[(&str, String)], properties: &str, shared: &str) -> Vec<u8> {
    const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(xml.as_bytes()).unwrap();
    };
    let (mut list, mut links) = (String::new(), String::new());
    for (n, (name, xml)) in sheets.iter().enumerate() {
        add(&format!("xl/worksheets/{n}.xml"), xml);
        list += &format!(r#"<sheet name="{name}" r:id="r{n}"/>"#);
        links += &format!(
            r#"<Relationship Id="r{n}" Type="{TYPES}/worksheet" Target="worksheets/{n}.xml"/>"#
        );
    }
    let root =
        format!(r#"<Relationship Id="r" Type="{TYPES}/officeDocument" Target="xl/workbook.xml"/>"#);
    add(
        "_rels/.rels",
        &format!("<Relationships>{root}</Relationships>"),
    );
    add(
        "xl/_rels/workbook.xml.rels",
        &format!("<Relationships>{links}</Relationships>"),
    );
    add(
        "xl/workbook.xml",
        &format!("<workbook><workbookPr {properties}/><sheets>{list}</sheets></workbook>"),
    );
    let styles = r#"<xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="21"/>"#;
    add(
        "xl/styles.xml",
        &format!("<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>"),
    );
    add("xl/sharedStrings.xml", &format!("<sst>{shared}</sst>"));
    zip.finish().unwrap().into_inner()
}

fn workbook(rows: &[&str]) -> Vec<u8> {
    workbook_with(&[("Data", sheet(rows))], "", "<si><t>T2</t></si>")
}

#[test]
fn a_workbook_gives_the_same_facts_as_its_csv() {
    let book = workbook(&[
        "sLine 3",
        "",
        "stime|stag|svalue|sdue|sstate",
        "d45322.586805555555|s007|n1.234|d45352|sok",
        "d45323|#0|n-1234.5|d45353",
        "d45323.000000520833|#0||d45354|sok",
        "sTotal||n-1233.266",
    ]);
    let csv = "Line 3\n\ntime,tag,value,due,state\n2024-01-31 14:05:00,007,1.234,2024-03-01,ok\n\
        2024-02-01 00:00:00,T2,-1234.5,2024-03-02,\n2024-02-01 00:00:00.045,T2,,2024-03-03,ok\nTotal,,-1233.266,,\n";
    for flags in ["", "--time time --time-zone Europe/Berlin"] {
        let imported = import(&book, flags).whole();
        assert_eq!(imported.ids.len(), 3);
        assert_eq!(imported, import(csv, flags));
    }
    assert_eq!(column(&book, "--decimal comma", "value")[0], "1.234");
    import(&book, "--time time").stops(0, "--time-zone");
}

#[test]
fn a_workbooks_dates_may_be_split_or_count_from_1904() {
    let book = workbook(&["sDate|sTime", "d45365|t0.75", "d45366|t0"]);
    let flags = "--time Date --time Time --time-zone UTC";
    assert_eq!(
        times(&book, flags),
        ["2024-03-14 18:00:00", "2024-03-15 00:00:00"]
    );
    import(&book, "--time Date --time-zone UTC").stops(0, r#"--time "Time""#);

    let book = workbook_with(
        &[("Data", sheet(&["stime", "d43903.75"]))],
        r#"date1904="1""#,
        "",
    );
    assert_eq!(times(book, UTC), ["2024-03-14 18:00:00"]);
}

#[test]
fn one_of_several_sheets_must_be_named() {
    let [a, b, empty] = [&["sv", "n1"][..], &["sv", "n2"], &[]].map(sheet);
    let book = workbook_with(&[("A", a), ("B", b.clone())], "", "");
    import(&book, "").stops(0, r#"["A", "B"]; say which with --sheet"#);
    import(&book, "--sheet C").stops(0, r#"no sheet "C""#);
    assert_eq!(column(&book, "--sheet b", "v"), ["2"]);
    assert_eq!(
        column(workbook_with(&[("A", empty), ("B", b)], "", ""), "", "v"),
        ["2"]
    );
}

#[test]
fn a_formula_without_a_result_is_not_taken_for_an_empty_cell() {
    import(workbook(&["sa|sb", "n1|fA2*2"]), "").stops(0, "line 2: the formula in column 2");
}

#[test]
fn a_workbook_that_is_cut_short_stores_nothing() {
    let book = workbook(&["sv", "n1"]);
    import(&book[..book.len() - 30], "").stops(0, "damaged or incomplete");
}

#[test]
fn a_workbook_past_a_limit_stores_nothing() {
    let rows = sheet(&["sv", "n1"]);
    let long = format!("s{}", "x".repeat(2 << 20));
    import(workbook(&["sv", "n1", &long]), "").stops(0, "a cell unpacks to more than 1 MiB");
    let texts = " ".repeat(65 << 20);
    import(workbook_with(&[("A", rows)], "", &texts), "").stops(0, "more than 64 MiB");

    // The first entry of the archive's directory is the sheet's, with its size 24 bytes in.
    let mut book = workbook(&["sv", "n1"]);
    let size = book
        .windows(4)
        .position(|bytes| bytes == b"PK\x01\x02")
        .unwrap()
        + 24;
    for (stated, words) in [(2_u32 << 30, "more than 1024 MiB"), (10, "damaged")] {
        book[size..size + 4].copy_from_slice(&stated.to_le_bytes());
        import(&book, "").stops(0, words);
    }
}
