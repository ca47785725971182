//! Which cells are numbers, and with which decimal mark.

use super::*;

/// The JSON of these cells, in a column of their own.
#[track_caller]
fn read(cells: &[&str], flags: &str) -> String {
    column(table(cells), flags, "v").join(" ")
}

fn table(cells: &[&str]) -> String {
    cells
        .iter()
        .fold("n,v\n".to_owned(), |file, cell| format!("{file}1,{cell}\n"))
}

#[test]
fn padding_and_signs_do_not_make_a_number_text() {
    assert_eq!(read(&["+021.5", "+021.7", "-003.5"], ""), "21.5 21.7 -3.5");
    assert_eq!(read(&["+12", "+13", "-2"], ""), "12 13 -2");
    assert_eq!(
        read(&["000.5", "099.9", "100.0", "007"], ""),
        "0.5 99.9 100.0 7"
    );
    assert_eq!(
        read(&["+0000012", "+1234567", "-0000000"], ""),
        "12 1234567 -0"
    );
}

#[test]
fn what_only_looks_like_a_number_stays_text() {
    let file = "a,b,c,d,e,f,g\n007,+4930123,192.168.100.200,1e,1E5,,12345678901234567890.0";
    let object = r#"{"a":"007","b":"+4930123","c":"192.168.100.200","d":"1e","e":"1E5","f":null,"g":12345678901234567890.0}"#;
    assert_eq!(objects(file, "--text e"), [object]);
    assert_eq!(read(&["007", "012"], "--number v"), "7 12");
}

#[test]
fn a_code_is_told_from_an_exponent_by_its_column() {
    assert_eq!(
        read(&["1E5", "1A7", "2B3", "2024"], ""),
        r#""1E5" "1A7" "2B3" "2024""#
    );
    assert_eq!(read(&["1E5", "2.5E-3"], ""), "1E5 2.5E-3");
    import(table(&["12", "1E5"]), "").stops(1, r#"give --text "v" or --number "v""#);
    assert_eq!(read(&["12", "1E5"], "--number v"), "12 1E5");
}

#[test]
fn a_mark_that_may_group_thousands_needs_a_flag() {
    for file in ["a;b\nx;1.234", "a,b\nx,\"1,234\"", "a\tb\nx\t1.234"] {
        import(file, "").stops(0, "--decimal");
    }
    assert_eq!(column("a;b\nx;1.234", "--decimal comma", "b"), ["1234"]);
    assert_eq!(column("a\tb\n0.5\t1.234", "", "b"), ["1.234"]);
}

#[test]
fn the_wrong_decimal_mark_stores_nothing() {
    import("a;b\nx;1,234\ny;2,5\n", "--decimal point").stops(0, "--decimal comma");
}
