//! Delimited tables as spreadsheets save them. What a header or a row holds is the caller's knowledge.

use csv::{Reader, ReaderBuilder, StringRecord};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// A reader that takes rows of any length, and no row as a header.
pub fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// One way to read one line as a header.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The line's number, from 1.
    pub line: usize,
    /// Where the next line starts in the text.
    pub end: usize,
    /// What parts its cells.
    pub delimiter: u8,
    /// Its cells, without a leading `#`.
    pub cells: StringRecord,
}

/// Each of the first `lines` lines, split at each common delimiter that it holds. The first candidate with the
/// caller's columns gives the table's delimiter.
pub fn header_candidates(text: &str, lines: usize) -> impl Iterator<Item = Candidate> {
    let mut next_start = 0;
    let numbered = (1..=lines).zip(text.split_inclusive(['\n', '\r']));
    numbered.flat_map(move |(line, content)| {
        next_start += content.len();
        let end = next_start;
        let present = DELIMITERS
            .into_iter()
            .filter(|byte| content.as_bytes().contains(byte));
        present.filter_map(move |delimiter| {
            let mut records = reader(content.trim_start_matches('#'), delimiter).into_records();
            let cells = records.next()?.ok()?;
            Some(Candidate {
                line,
                end,
                delimiter,
                cells,
            })
        })
    })
}

/// The position of a cell whose quote was never meant as one, and has swallowed rows of the table.
///
/// A cell may rightly have several lines. It is refused if a later line of it is a row by itself, or if the
/// record holds two rows once its quotes are ignored. `is_row` judges the cells of one line.
pub fn runaway_quote(
    cells: &StringRecord,
    delimiter: u8,
    is_row: impl Fn(&StringRecord) -> bool,
) -> Option<usize> {
    const LINE_ENDS: [char; 2] = ['\n', '\r'];
    if !cells.as_slice().contains(LINE_ENDS) {
        return None;
    }
    let delimiter = char::from(delimiter);
    let is_row = |line: &&str| is_row(&line.split(delimiter).collect());
    let holds_a_row = |cell: &str| cell.split(LINE_ENDS).skip(1).any(|line| is_row(&line));
    if let Some(position) = cells.iter().position(holds_a_row) {
        return Some(position);
    }
    let unquoted = Vec::from_iter(cells).join(&delimiter.to_string());
    let rows = unquoted.split(LINE_ENDS).filter(is_row).count();
    cells
        .iter()
        .position(|cell| rows > 1 && cell.contains(LINE_ENDS))
}
