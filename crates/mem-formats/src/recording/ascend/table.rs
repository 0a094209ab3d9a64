//! `operator_memory.csv` and `memory_record.csv`.

use user_files::table;

use super::profile::{AscendProfile, WORKSPACE};
use super::row::Row;
use crate::Error;
use crate::error::quoted;

/// A title or a note may stand above the header.
const HEADER_LINES: usize = 20;
const NANOSECOND_DIGITS: usize = 3;
const GE_PREFIX: &str = "cann::";

/// A header, with each column's name in lower case and apart from its unit.
struct Table<'a> {
    columns: Vec<(String, String)>,
    rows: table::Table<'a>,
}

/// A row of a [`Table`].
struct Cells<'a> {
    table: &'a Table<'a>,
    row: table::Row<'a>,
}

impl<'a> Table<'a> {
    /// Finds the first header that has all of `needed`.
    fn find(text: &'a str, needed: &[&str]) -> Option<Self> {
        let split = |title: &str| {
            let title = title.to_lowercase().replace('_', " ");
            let (name, unit) = title.split_once('(').unwrap_or((&title, ""));
            (
                name.trim().to_owned(),
                unit.trim().trim_end_matches(')').to_owned(),
            )
        };
        let mut tables = table::Table::candidates(text, HEADER_LINES).map(|rows| Self {
            columns: rows.titles().map(split).collect(),
            rows,
        });
        tables.find(|table| needed.iter().all(|name| table.column(name).is_some()))
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(found, _)| found == name)
    }

    fn for_each_row(
        &self,
        mut visit: impl FnMut(&Cells<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.rows.for_each_row(
            |row| row.is_full(1),
            |row| {
                row.require_all_cells()?;
                visit(&Cells { table: self, row })
            },
        )
    }
}

impl Cells<'_> {
    /// `None` if the column is missing or the cell is empty.
    fn cell(&self, name: &str) -> Option<(usize, &str)> {
        let column = self.table.column(name)?;
        let text = self.row.cell(column)?;
        (!matches!(text, "" | "N/A" | "NULL" | "nan")).then_some((column, text))
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.cell(name).map(|(_, text)| text)
    }

    fn fault(&self, column: usize, problem: &str) -> Error {
        let place = format!(
            "row {}, column {}",
            self.row.number(),
            quoted(self.table.rows.titles().nth(column).unwrap_or_default())
        );
        Error::at(
            place,
            format!(
                "{} {problem}",
                quoted(self.row.cell(column).unwrap_or_default())
            ),
        )
    }

    fn bytes(&self, name: &str) -> Result<Option<u64>, Error> {
        let Some((column, text)) = self.cell(name) else {
            return Ok(None);
        };
        let unit: u64 = match self.table.columns[column].1.as_str() {
            "b" | "byte" | "bytes" => 1,
            "kb" => 1 << 10,
            "mb" => 1 << 20,
            "gb" => 1 << 30,
            _ => return Err(self.fault(column, "has no unit; restore (KB) or (MB) in the header")),
        };
        match self.row.with_point(text).parse::<f64>() {
            Ok(number) if number.is_finite() => {
                Ok(Some((number.abs() * unit as f64).round() as u64))
            }
            _ => Err(self.fault(
                column,
                "is not a plain number; use the file as the profiler wrote it",
            )),
        }
    }

    /// In nanoseconds. The 19 digits of a time are more than a float holds.
    fn time(&self, name: &str) -> Result<Option<i128>, Error> {
        let Some((column, text)) = self.cell(name) else {
            return Ok(None);
        };
        let text = self.row.with_point(text);
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        if let (Ok(whole), true) = (
            whole.parse::<i64>(),
            fraction.bytes().all(|digit| digit.is_ascii_digit()),
        ) {
            let digits = fraction
                .bytes()
                .chain(std::iter::repeat(b'0'))
                .take(NANOSECOND_DIGITS);
            return Ok(Some(digits.fold(whole.into(), |time, digit| {
                10 * time + i128::from(digit - b'0')
            })));
        }
        let problem = if text.parse::<f64>().is_ok() {
            "is a time that a spreadsheet has rounded, so the order of events is lost; use the file as the profiler wrote it"
        } else {
            "is not a time in microseconds; use the file as the profiler wrote it"
        };
        Err(self.fault(column, problem))
    }

    fn device(&self) -> String {
        match self.text("device type").or(self.text("device")) {
            Some(name) if name.contains(':') => name.to_lowercase(),
            _ => format!("npu:{}", self.text("device id").unwrap_or("0")),
        }
    }

    fn allocation(&self) -> Result<Row, Error> {
        let name = self.text("name").unwrap_or_default();
        let allocated_at = self.time("allocation time")?;
        let released_at = if self.table.column("release time").is_some() {
            self.time("release time")?
        } else {
            self.time("duration")?
                .zip(allocated_at)
                .map(|(duration, start)| start + duration)
        };
        let no_size = || {
            Error::at(
                format!("row {}", self.row.number()),
                "it has no size; use the file as the profiler wrote it",
            )
        };
        let stream = self
            .text("stream ptr")
            .and_then(|stream| stream.parse::<f64>().ok());
        Ok(Row {
            name: name.to_owned(),
            bytes: self.bytes("size")?.ok_or_else(no_size)?,
            allocated_at,
            released_at,
            reusable_at: self.time("active release time")?,
            total_allocated: self.bytes("allocation total allocated")?,
            total_reserved: self.bytes("allocation total reserved")?,
            stream: stream.map_or(0, f64::to_bits),
            is_ge: name.starts_with(GE_PREFIX),
        })
    }
}

const ALLOCATION_COLUMNS: [&str; 3] = ["name", "size", "allocation time"];
const SAMPLE_COLUMNS: [&str; 3] = ["component", "timestamp", "total reserved"];

impl AscendProfile {
    /// Whether `text` has the header of `operator_memory.csv`.
    pub(crate) fn is_allocation_table(text: &str) -> bool {
        Table::find(text, &ALLOCATION_COLUMNS).is_some()
    }

    /// Whether `text` has the header of `memory_record.csv` or `npu_module_mem.csv`.
    pub(crate) fn is_sample_table(text: &str) -> bool {
        Table::find(text, &SAMPLE_COLUMNS).is_some()
    }

    /// Reads `operator_memory.csv`, from torch_npu, MindSpore or msprof.
    ///
    /// # Errors
    /// For a missing column or a wrong cell, with its row and column.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let table =
            Table::find(text, &ALLOCATION_COLUMNS).ok_or_else(|| Error::MissingColumns {
                columns: "`Name`, `Size(KB)` and `Allocation Time(us)`",
                file: "operator_memory.csv",
            })?;
        if table
            .column("release time")
            .or(table.column("duration"))
            .is_none()
        {
            return Err(Error::MissingColumns {
                columns: "`Release Time(us)` and `Duration(us)`, of which one is needed",
                file: "operator_memory.csv",
            });
        }
        let mut profile = Self::default();
        table.for_each_row(|cells| {
            let row = cells.allocation()?;
            if row.allocated_at.or(row.released_at).is_some() {
                profile
                    .devices
                    .entry(cells.device())
                    .or_default()
                    .rows
                    .push(row);
            }
            Ok(())
        })?;
        Ok(profile)
    }

    /// Adds what `memory_record.csv` says of the other pools and the whole process.
    ///
    /// # Errors
    /// As [`parse`](Self::parse).
    pub fn add_samples(&mut self, text: &str) -> Result<(), Error> {
        let table = Table::find(text, &SAMPLE_COLUMNS).ok_or_else(|| Error::MissingColumns {
            columns: "`Component`, `Timestamp(us)` and `Total Reserved(MB)`",
            file: "memory_record.csv",
        })?;
        table.for_each_row(|cells| {
            let device = self.devices.entry(cells.device()).or_default();
            let component = cells.text("component").unwrap_or_default();
            let allocated = cells.bytes("total allocated")?;
            device.sample(component, allocated, cells.bytes("total reserved")?);
            if component.eq_ignore_ascii_case(WORKSPACE) {
                let sample = cells.time("timestamp")?.zip(allocated);
                device.workspace_samples.extend(sample);
            }
            Ok(())
        })
    }
}
