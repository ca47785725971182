//! Words that tell units, totals and missing values from names and readings.

use super::Record;

/// Of more than one letter, since a single one may well name a column.
const UNITS: &str = "bar mbar barg pa hpa kpa mpa psi psig kw mw kwh mwh wh kva kvar mv kv ma hz khz rpm \
    kg mg lb mm cm km ml m2 m3 nm kn ms sec ppm ppb degc degf deg db utc hh:mm hh:mm:ss";

/// English, German, French, Spanish, Italian, Dutch, Nordic, Polish, Czech, Russian and East Asian.
const TOTALS: &str = "total totals subtotal sub-total sum average avg mean summary summe gesamt gesamtsumme \
    zwischensumme mittelwert durchschnitt somme moyenne sous-total suma promedio totale totaal summa \
    totalt yhteensä razem celkem итого всего 合計 合计 总计 平均";
const STATISTICS: &str = "min max minimum maximum median count stdev stddev anzahl";

const MISSING: &str =
    "n/a na nan null none nil bad error err fault invalid inf -inf +inf over under off";

fn is_among(words: &str, cell: &str) -> bool {
    let is_same = |word: &str| word.chars().eq(cell.chars().flat_map(char::to_lowercase));
    words
        .split(' ')
        .any(|word| word.len() == cell.len() && is_same(word))
}

fn is_unit(cell: &str) -> bool {
    let is_bracketed = cell.starts_with(['[', '(']) && cell.ends_with([']', ')']);
    let is_ratio = |(top, bottom): (&str, &str)| top.len() <= 4 && bottom.len() <= 4;
    let is_symbol = cell.len() <= 6 && (cell.contains(['°', '%', '²', '³', 'µ']));
    !is_missing(cell)
        && (is_bracketed
            || is_symbol
            || cell.split_once('/').is_some_and(is_ratio)
            || is_among(UNITS, cell))
}

/// Whether `row` has units, and nothing else but single signs such as `V` and `-`.
pub fn are_units(row: &Record) -> bool {
    let mut cells = row.filled();
    cells
        .clone()
        .all(|cell| is_unit(cell) || cell.chars().count() == 1)
        && cells.any(is_unit)
        && !row.holds_data()
}

/// Whether `cell` is just a word such as `Total` or `Max`.
pub fn is_total(cell: &str) -> bool {
    let cell = cell.trim_end_matches([':', '.', ' ']);
    is_among(TOTALS, cell) || is_among(STATISTICS, cell) || cell.eq_ignore_ascii_case("grand total")
}

/// Whether `cell` has a word such as `Total` or `Max`.
pub fn mentions_total(cell: &str) -> bool {
    cell.split([' ', ':', '.'])
        .any(|word| is_among(TOTALS, word) || is_among(STATISTICS, word))
}

/// Whether `cell` stands for a value that the instrument did not have.
pub fn is_missing(cell: &str) -> bool {
    cell.starts_with('#') || !cell.contains(char::is_alphanumeric) || is_among(MISSING, cell)
}

/// Whether a column of this name is the free text that loggers leave out when there is none.
pub fn is_comment(name: &str) -> bool {
    is_among(
        "comment comments remark remarks note notes kommentar bemerkung commentaire",
        name,
    )
}

/// Whether a column of this name is likely to hold the time of day, whatever its spelling.
pub fn is_time_of_day(name: &str) -> bool {
    is_among("time hour zeit uhrzeit heure hora ora tijd tid", name)
}
