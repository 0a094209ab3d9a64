//! One row of a lifetime CSV as a buffer.

use mem_reuse::{Buffer, Gap};
use user_files::{from_cell, table};

use super::header::{Column, Header};
use super::number;
use crate::Error;
use crate::error::quoted;

pub(super) struct Row<'a> {
    pub(super) header: &'a Header<'a>,
    pub(super) cells: table::Row<'a>,
}

impl Row<'_> {
    pub(super) fn fault(&self, column: Column, problem: impl Into<String>) -> Error {
        self.header.fault(self.cells.number(), column, problem)
    }

    pub(super) fn is_comment(&self) -> bool {
        let mut cells = self.cells.cells();
        cells.next().is_some_and(|first| first.starts_with('#')) && cells.all(str::is_empty)
    }

    /// One of its three numbers may be wrong: a quote must not hide a faulty row either.
    pub(super) fn looks_like_a_buffer(&self) -> bool {
        let columns = [Column::Lower, Column::Upper, Column::Size];
        let has_cell = |column: Column| {
            self.header.columns[column as usize]
                .is_some_and(|(at, _)| self.cells.cell(at).is_some())
        };
        let numbers = columns
            .into_iter()
            .filter_map(|column| self.number_in(column));
        columns.into_iter().all(has_cell) && numbers.count() >= columns.len() - 1
    }

    /// Whether it is a spreadsheet's total of the rows `above`, whose sizes add up to `sum`.
    pub(super) fn is_total(&self, above: &[Buffer], sum: u64) -> Result<bool, Error> {
        let id = self.cell(Column::Id).trim_end_matches([':', ' ']);
        let is_labelled = ["total", "sum", "grand total"]
            .iter()
            .any(|label| id.eq_ignore_ascii_case(label));
        if !is_labelled || above.is_empty() || self.number_in(Column::Size) != Some(sum.into()) {
            return Ok(false);
        }
        let times = match (self.number_in(Column::Lower), self.number_in(Column::Upper)) {
            (Some(lower), Some(upper)) => (lower, upper),
            _ => {
                return Ok(self
                    .optional(Column::Lower)
                    .or(self.optional(Column::Upper))
                    .is_none());
            }
        };
        let starts = above
            .iter()
            .map(|buffer| i128::from(buffer.lifetime().start));
        let ends = above.iter().map(|buffer| {
            i128::from(buffer.lifetime().end) - i128::from(self.header.is_inclusive())
        });
        let extremes = starts.clone().min().zip(ends.clone().max());
        if times == (starts.sum(), ends.sum()) || Some(times) == extremes {
            let problem = "this looks like a total of the rows above; delete it, or rename it if it is a buffer";
            return Err(self.fault(Column::Id, problem));
        }
        Ok(false)
    }

    fn number_in(&self, column: Column) -> Option<i128> {
        number::parse(self.cell(column), self.header.table.delimiter()).ok()
    }

    fn cell(&self, column: Column) -> &str {
        self.header.columns[column as usize]
            .and_then(|(position, _)| self.cells.cell(position))
            .unwrap_or_default()
    }

    fn whole(&self, column: Column, text: &str) -> Result<i128, Error> {
        number::parse(text, self.header.table.delimiter())
            .map_err(|problem| self.fault(column, problem))
    }

    fn bytes(&self, column: Column, text: &str) -> Result<u64, Error> {
        let value = self.whole(column, text)?;
        let remedy = if column == Column::Offset {
            "leave the cell empty to let the planner choose"
        } else {
            "correct it"
        };
        let problem = if value < 0 {
            "is negative"
        } else {
            "does not fit in 64 bits"
        };
        u64::try_from(value).map_err(|_| self.fault(column, format!("{value} {problem}; {remedy}")))
    }

    fn time(&self, column: Column, text: &str, is_end: bool) -> Result<i64, Error> {
        let value = self
            .whole(column, text)?
            .saturating_add((is_end && self.header.is_inclusive()).into());
        i64::try_from(value).map_err(|_| {
            self.fault(
                column,
                format!("{value} does not fit in 63 bits; use a coarser unit of time"),
            )
        })
    }

    fn optional(&self, column: Column) -> Option<&str> {
        Some(self.cell(column)).filter(|cell| !cell.is_empty())
    }

    pub(super) fn to_buffer(&self) -> Result<Buffer, Error> {
        let id = self
            .optional(Column::Id)
            .ok_or_else(|| self.fault(Column::Id, "the cell is empty; give the buffer an id"))?;
        // An id is written out again among other columns, so it must not look like a row of any table.
        if id.contains('\n')
            && id.split(',').count() >= 4
            && let Some((at, _)) = self.header.columns[Column::Id as usize]
        {
            return Err(self.cells.runs_on(at).into());
        }
        let lower = self.time(Column::Lower, self.cell(Column::Lower), false)?;
        let upper = self.time(Column::Upper, self.cell(Column::Upper), true)?;
        if upper < lower {
            return Err(self.fault(
                Column::Upper,
                format!(
                    "{} is before the start, {lower}; swap the two or correct one",
                    self.cell(Column::Upper)
                ),
            ));
        }
        let mut buffer = Buffer::new(
            from_cell(id),
            lower..upper,
            self.bytes(Column::Size, self.cell(Column::Size))?,
        );
        if let Some(cell) = self.optional(Column::Alignment) {
            match self.bytes(Column::Alignment, cell)? {
                0 => {
                    return Err(self.fault(
                        Column::Alignment,
                        "an alignment cannot be 0; use 1 for none",
                    ));
                }
                alignment => buffer = buffer.with_alignment(alignment),
            }
        }
        if let Some(cell) = self.optional(Column::Hint)
            && self.whole(Column::Hint, cell)? >= 0
        {
            buffer = buffer.with_hint(self.bytes(Column::Hint, cell)?);
        }
        if let Some(cell) = self.optional(Column::Offset) {
            buffer = buffer.with_fixed_offset(self.bytes(Column::Offset, cell)?);
        }
        for gap in self.cell(Column::Gaps).split_whitespace() {
            buffer = buffer.with_gap(self.gap(gap)?);
        }
        match buffer.fault() {
            Some(problem) => Err(self.fault(
                if buffer.gaps().is_empty() {
                    Column::Size
                } else {
                    Column::Gaps
                },
                format!("buffer {} {problem}", quoted(id)),
            )),
            None => Ok(buffer),
        }
    }

    fn gap(&self, text: &str) -> Result<Gap, Error> {
        let column = Column::Gaps;
        let malformed = || {
            self.fault(
                column,
                format!(
                    "{} is not a gap; write LOWER-UPPER or LOWER-UPPER@FROM:TO",
                    quoted(text)
                ),
            )
        };
        let (times, held) = text
            .split_once('@')
            .map_or((text, None), |(times, held)| (times, Some(held)));
        // The first character may be a sign.
        let (dash, _) = times
            .match_indices('-')
            .find(|&(at, _)| at > 0)
            .ok_or_else(malformed)?;
        let during = self.time(column, &times[..dash], false)?
            ..self.time(column, &times[dash + 1..], true)?;
        let Some(held) = held else {
            return Ok(Gap::empty(during));
        };
        let (from, to) = held.split_once(':').ok_or_else(malformed)?;
        Ok(Gap::partial(
            during,
            self.bytes(column, from)?..self.bytes(column, to)?,
        ))
    }
}
