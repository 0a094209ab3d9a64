//! The one reader of delimited tables as spreadsheets save them. What the columns mean is the caller's knowledge.

use std::borrow::Cow;
use std::fmt;

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::quoted;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const LINE_ENDS: [char; 2] = ['\n', '\r'];

/// A header, and the text below it.
#[derive(Clone, Debug)]
pub struct Table<'a> {
    header: StringRecord,
    /// The header's line, from 1.
    line: usize,
    delimiter: u8,
    body: &'a str,
}

/// A row of a [`Table`].
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    table: &'a Table<'a>,
    cells: &'a StringRecord,
    number: usize,
    is_unfinished: bool,
}

/// A row that does not fit its table.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
#[non_exhaustive]
pub struct RowError {
    /// Such as `row 2, column 5`.
    pub place: String,
    /// What is wrong, and the remedy.
    pub problem: String,
}

impl<'a> Table<'a> {
    /// Each of the first `lines` lines as a header, split at each common delimiter that it holds. A title may stand
    /// above the real one, so take the first that has your columns.
    pub fn candidates(text: &'a str, lines: usize) -> impl Iterator<Item = Self> {
        let mut rest = text;
        let contents = std::iter::from_fn(move || {
            let (content, end) = rest.split_at(rest.find(LINE_ENDS).unwrap_or(rest.len()));
            let is_done = rest.is_empty();
            rest = end
                .strip_prefix("\r\n")
                .or(end.get(1..))
                .unwrap_or_default();
            (!is_done).then_some((content.trim_start_matches('#'), rest))
        });
        (1..=lines)
            .zip(contents)
            .flat_map(|(line, (content, body))| {
                let present = DELIMITERS
                    .into_iter()
                    .filter(|byte| content.as_bytes().contains(byte));
                present.filter_map(move |delimiter| {
                    let header = reader(content, delimiter).into_records().next()?.ok()?;
                    Some(Self {
                        header,
                        line,
                        delimiter,
                        body,
                    })
                })
            })
    }

    /// The names of the columns.
    pub fn titles(&self) -> impl ExactSizeIterator<Item = &str> + DoubleEndedIterator {
        (0..self.header.len()).map(|column| clean(&self.header[column]))
    }

    /// The header's line, from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// What parts the cells.
    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Calls `visit` with each row, except blank ones and repeats of the header.
    ///
    /// A cell may have several lines, but a stray quote hides rows in just that way. `is_row` tells the two apart:
    /// it says whether one line, read without regard to quotes, looks like a row.
    ///
    /// # Errors
    /// For such a quote, for a cell beyond the header's last, and those of `visit`.
    pub fn for_each_row<E: From<RowError>>(
        &self,
        is_row: impl Fn(Row<'_>) -> bool,
        mut visit: impl FnMut(Row<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut reader = reader(self.body, self.delimiter);
        let mut cells = StringRecord::new();
        let mut number = self.line + 1;
        let mut counted = 0;
        // Text that is valid, in rows of any length, gives the reader nothing to fail on.
        while let Ok(true) = reader.read_record(&mut cells) {
            // The reader's position is before the line ends that it skips.
            let from = cells.position().map_or(0, |at| at.byte() as usize);
            let start = self.body.len() - self.body[from..].trim_start_matches(LINE_ENDS).len();
            number += line_ends(&self.body.as_bytes()[counted..start]);
            counted = start;
            let is_last = reader.position().byte() == self.body.len() as u64;
            let row = Row {
                table: self,
                cells: &cells,
                number,
                is_unfinished: is_last && !self.body.ends_with(LINE_ENDS),
            };
            if row.cells().all(str::is_empty) || cells.iter().eq(&self.header) {
                continue;
            }
            if let Some(column) = row.runaway_quote(&is_row) {
                return Err(row.runs_on(column).into());
            }
            row.refuse_extra_cells()?;
            visit(row)?;
        }
        Ok(())
    }

    /// Up to the last that has a name.
    fn columns(&self) -> usize {
        let last = self.titles().rposition(|title| !title.is_empty());
        last.map_or(0, |last| last + 1)
    }
}

impl<'a> Row<'a> {
    /// The line that it starts on, from 1.
    pub fn number(self) -> usize {
        self.number
    }

    /// Its cells, without the spaces around them.
    pub fn cells(self) -> impl Iterator<Item = &'a str> {
        self.cells.iter().map(clean)
    }

    /// The cell in this column, from 0, if it has that many.
    pub fn cell(self, column: usize) -> Option<&'a str> {
        self.cells.get(column).map(clean)
    }

    /// A cell that is a number, with a decimal point. A spreadsheet that parts cells by `;` writes `0,5`.
    pub fn with_point(self, number: &str) -> Cow<'_, str> {
        match self.table.delimiter {
            b';' => number.replacen(',', ".", 1).into(),
            _ => number.into(),
        }
    }

    /// Whether the text ends within it, perhaps before its last cell does.
    pub fn may_be_cut(self) -> bool {
        self.is_unfinished && self.cells.len() <= self.table.columns()
    }

    /// Whether it has a cell for each column, or lacks at most `missing`.
    pub fn is_full(self, missing: usize) -> bool {
        self.cells.len() + missing >= self.table.columns()
    }

    /// For a table that a program wrote, which leaves no cell out.
    ///
    /// # Errors
    /// If it lacks a cell.
    pub fn require_all_cells(self) -> Result<(), RowError> {
        if self.is_full(0) {
            return Ok(());
        }
        let (cells, columns) = (self.cells.len(), self.table.columns());
        Err(RowError {
            place: format!("row {}", self.number),
            problem: format!(
                "it has {cells} cells under {columns} columns, so it is cut short or edited; use the file as it was written"
            ),
        })
    }

    /// The error for a cell whose quote was never meant as one.
    pub fn runs_on(self, column: usize) -> RowError {
        self.fault(
            column,
            "its quote runs on over the rows below; close or remove it",
        )
    }

    fn fault(self, column: usize, problem: impl fmt::Display) -> RowError {
        RowError {
            place: format!("row {}, column {}", self.number, column + 1),
            problem: problem.to_string(),
        }
    }

    fn refuse_extra_cells(self) -> Result<(), RowError> {
        let width = self.table.header.len();
        let mut beyond =
            (width..self.cells.len()).map(|column| (column, clean(&self.cells[column])));
        match beyond.find(|(_, cell)| !cell.is_empty()) {
            Some((column, cell)) => Err(self.fault(
                column,
                format_args!(
                    "{} is beyond the header's {width} columns; quote any cell that holds the delimiter",
                    quoted(cell)
                ),
            )),
            None => Ok(()),
        }
    }

    /// A cell is refused if a later line of it is a row by itself, or if the record holds two rows once its quotes
    /// are ignored.
    fn runaway_quote(self, is_row: impl Fn(Row<'_>) -> bool) -> Option<usize> {
        if !self.cells.as_slice().contains(LINE_ENDS) {
            return None;
        }
        let delimiter = char::from(self.table.delimiter);
        let is_row = |line: &&str| {
            let cells = &line.split(delimiter).collect();
            is_row(Row { cells, ..self })
        };
        let holds_a_row = |cell: &str| cell.split(LINE_ENDS).skip(1).any(|line| is_row(&line));
        if let Some(column) = self.cells.iter().position(holds_a_row) {
            return Some(column);
        }
        let unquoted = Vec::from_iter(self.cells).join(&delimiter.to_string());
        let rows = unquoted.split(LINE_ENDS).filter(is_row).count();
        self.cells
            .iter()
            .position(|cell| rows > 1 && cell.contains(LINE_ENDS))
    }
}

/// The rows of a file of commas that has no header.
pub fn plain_rows(text: &str) -> impl Iterator<Item = Vec<String>> {
    let records = reader(text, b',').into_records().map_while(Result::ok);
    records.map(|record| record.iter().map(Into::into).collect())
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// Strips spaces, and the quotes that a space after the delimiter hides from the CSV reader.
fn clean(cell: &str) -> &str {
    let trimmed =
        cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    let unquoted = trimmed
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    unquoted
        .filter(|_| trimmed.len() < cell.len())
        .unwrap_or(trimmed)
}

/// A line ends with a feed, a return, or both.
fn line_ends(text: &[u8]) -> usize {
    let count = |end: u8| text.iter().filter(|&&byte| byte == end).count();
    count(b'\n').max(count(b'\r'))
}
