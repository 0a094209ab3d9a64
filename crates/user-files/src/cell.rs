//! Text in a CSV cell, which a spreadsheet must show and not run.

use std::borrow::Cow;

/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];
/// Before a formula, it makes that text.
const TEXT_MARK: char = '\'';

/// Also one that has marks already, so that adding one more can be undone.
fn is_formula(text: &str) -> bool {
    let unmarked = text.trim_start_matches(TEXT_MARK);
    unmarked.trim_start().starts_with(FORMULA_STARTS)
}

/// `text` as it goes between two commas: marked if it is like a formula, and quoted if any spreadsheet might split it.
pub fn to_cell(text: &str) -> Cow<'_, str> {
    let text: Cow<'_, str> = match is_formula(text) {
        true => format!("{TEXT_MARK}{text}").into(),
        false => text.into(),
    };
    if text.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text
    }
}

/// Takes [`to_cell`]'s mark off a cell that has been read.
pub fn from_cell(cell: &str) -> &str {
    let unmarked = cell.strip_prefix(TEXT_MARK);
    unmarked.filter(|rest| is_formula(rest)).unwrap_or(cell)
}
