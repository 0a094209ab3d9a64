//! Finds the header line, its delimiter and its columns.

use user_files::table::Table;

use crate::Error;
use crate::error::quoted;

/// How far down the header may be.
const MAX_TITLE_LINES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Id,
    Lower,
    Upper,
    Size,
    Alignment,
    Hint,
    Gaps,
    Offset,
}

const NAMES: [(&str, Column); 13] = [
    ("id", Column::Id),
    ("lower", Column::Lower),
    ("upper", Column::Upper),
    ("size", Column::Size),
    ("alignment", Column::Alignment),
    ("hint", Column::Hint),
    ("gaps", Column::Gaps),
    ("offset", Column::Offset),
    ("buffer", Column::Id),
    ("buffer_id", Column::Id),
    ("start", Column::Lower),
    ("begin", Column::Lower),
    ("end", Column::Upper),
];
const REQUIRED: usize = 4;

#[derive(Debug)]
pub(super) struct Header<'a> {
    pub(super) table: Table<'a>,
    /// Each known column's position and the name that it goes by.
    pub(super) columns: [Option<(usize, &'static str)>; 8],
    /// The names of the other columns.
    pub(super) ignored: Vec<String>,
}

impl<'a> Header<'a> {
    pub(super) fn find(text: &'a str) -> Result<Self, Error> {
        let mut closest: Option<Header> = None;
        for candidate in Table::candidates(text, MAX_TITLE_LINES) {
            let (header, repeated) = Self::from_table(candidate);
            match (header.required_found(), repeated) {
                (REQUIRED, None) => return Ok(header),
                (REQUIRED, Some([first, second])) => {
                    return Err(Error::at(
                        format!("row {}", header.table.line()),
                        format!("columns `{first}` and `{second}` mean the same; remove one"),
                    ));
                }
                (found, _) if found > closest.as_ref().map_or(1, Header::required_found) => {
                    closest = Some(header)
                }
                _ => {}
            }
        }
        Err(match closest {
            Some(header) => {
                let missing: Vec<&str> = (0..REQUIRED)
                    .filter(|&at| header.columns[at].is_none())
                    .map(|at| NAMES[at].0)
                    .collect();
                Error::at(
                    format!("row {}", header.table.line()),
                    format!(
                        "the header has no column `{}`; it needs id, lower, upper and size",
                        missing.join("` or `")
                    ),
                )
            }
            None if text.trim().is_empty() => Error::in_file(
                "it is empty; save or copy it again. Even a lifetime CSV with no buffers has the header id,lower,upper,size",
            ),
            None => Error::in_file(format!(
                "it starts with {}, which is no format that npumem reads, and has no out-of-memory message; a lifetime CSV needs the header id,lower,upper,size",
                quoted(text.trim_start().lines().next().unwrap_or_default())
            )),
        })
    }

    fn from_table(table: Table<'a>) -> (Self, Option<[&'static str; 2]>) {
        let mut columns = [None; 8];
        let mut ignored = Vec::new();
        let mut repeated = None;
        for (position, title) in table.titles().enumerate() {
            let plain = title.to_lowercase().replace([' ', '-'], "_");
            if let Some(&(name, column)) = NAMES.iter().find(|(name, _)| *name == plain) {
                let earlier = columns[column as usize].replace((position, name));
                repeated = repeated.or(earlier.map(|(_, earlier)| [earlier, name]));
            } else if !plain.is_empty() {
                ignored.push(title.into());
            }
        }
        (
            Self {
                table,
                columns,
                ignored,
            },
            repeated,
        )
    }

    pub(super) fn fault(&self, row: usize, column: Column, problem: impl Into<String>) -> Error {
        let (position, name) = self.columns[column as usize].unwrap_or((0, "?"));
        Error::at(
            format!("row {row}, column {} (`{name}`)", position + 1),
            problem,
        )
    }

    fn required_found(&self) -> usize {
        self.columns[..REQUIRED].iter().flatten().count()
    }

    /// Whether lifetimes and gaps include their end, which is what the name `end` means.
    pub(super) fn is_inclusive(&self) -> bool {
        matches!(self.columns[Column::Upper as usize], Some((_, "end")))
    }
}
