//! Lifetime CSV, in minimalloc's form.

mod header;
mod number;
mod row;

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::io::{self, BufWriter, Write};

use hashbrown::DefaultHashBuilder;
use mem_reuse::{Buffer, Gap};
use user_files::{table, to_cell};

use crate::Error;
use crate::error::quoted;
use header::{Column, Header};
use row::Row;

/// The buffers of a lifetime CSV. An `offset` cell becomes its buffer's fixed offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lifetimes {
    buffers: Vec<Buffer>,
    rows: Vec<usize>,
    ignored_columns: Vec<String>,
}

impl Lifetimes {
    /// Reads the text as spreadsheets and scripts save it: any common delimiter, a title above the header,
    /// blank rows, extra columns, and numbers such as `4096.0`.
    ///
    /// # Errors
    /// For a wrong or ambiguous cell, a repeated id, or sizes that add up past 2^64; with row and column.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = if text.contains('\r') {
            Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n"))
        } else {
            Cow::Borrowed(text)
        };
        let header = Header::find(&text)?;
        let mut this = Self {
            buffers: Vec::new(),
            rows: Vec::new(),
            ignored_columns: header.ignored.clone(),
        };
        let mut sum = 0u64;
        let header = &header;
        let is_row = |cells: table::Row<'_>| Row { header, cells }.looks_like_a_buffer();
        header
            .table
            .for_each_row(is_row, |cells| -> Result<(), Error> {
                let row = Row { header, cells };
                if row.is_comment() || row.is_total(&this.buffers, sum)? {
                    return Ok(());
                }
                let buffer = row.to_buffer()?;
                let too_much = || {
                    row.fault(
                        Column::Size,
                        "here the sizes add up past 2^64; check them and their unit",
                    )
                };
                sum = sum.checked_add(buffer.size()).ok_or_else(too_much)?;
                this.buffers.push(buffer);
                this.rows.push(cells.number());
                Ok(())
            })?;
        match this.repeated_id() {
            Some((first, second)) => {
                let problem = format!(
                    "the id {} is already in row {}; give each buffer its own",
                    quoted(this.buffers[first].name()),
                    this.rows[first]
                );
                Err(header.fault(this.rows[second], Column::Id, problem))
            }
            None => Ok(this),
        }
    }

    /// Sorting hashes is several times faster than filling a table with a million names.
    fn repeated_id(&self) -> Option<(usize, usize)> {
        let hasher = DefaultHashBuilder::default();
        let name = |index: usize| self.buffers[index].name();
        let mut hashes: Vec<(u64, usize)> = (0..self.buffers.len())
            .map(|index| (hasher.hash_one(name(index)), index))
            .collect();
        hashes.sort_unstable();
        let first_repeat = |same_hash: &[(u64, usize)]| {
            let mut pairs = (1..same_hash.len())
                .flat_map(|b| (0..b).map(move |a| (same_hash[a].1, same_hash[b].1)));
            pairs.find(|&(a, b)| name(a) == name(b))
        };
        hashes
            .chunk_by(|a, b| a.0 == b.0)
            .filter_map(first_repeat)
            .min_by_key(|&(_, second)| second)
    }

    /// The buffers, in the file's order.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Gives up the buffers.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.buffers
    }

    /// The columns that mean nothing here. Show them to the user, as one may be misspelt.
    pub fn ignored_columns(&self) -> &[String] {
        &self.ignored_columns
    }

    /// The row, from 1, that the buffer with this index came from.
    pub fn row(&self, index: usize) -> Option<usize> {
        self.rows.get(index).copied()
    }
}

/// Writes buffers with their offsets: `id,lower,upper,size`, then `alignment`, `hint` and `gaps` if any buffer
/// uses them, then `offset`. An id that a spreadsheet would take for a formula gets an apostrophe before it, which
/// [`Lifetimes::parse`] takes off.
///
/// # Errors
/// If `out` fails, or there is not one offset for each buffer.
pub fn write_lifetimes(out: impl Write, buffers: &[Buffer], offsets: &[u64]) -> io::Result<()> {
    if buffers.len() != offsets.len() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "give one offset for each buffer",
        ));
    }
    type Cell = fn(&Buffer) -> String;
    let optional: [(&str, bool, Cell); 3] = [
        (
            "alignment",
            buffers.iter().any(|b| b.alignment() != 1),
            |b| b.alignment().to_string(),
        ),
        ("hint", buffers.iter().any(|b| b.hint().is_some()), |b| {
            b.hint().map_or("-1".into(), |hint| hint.to_string())
        }),
        ("gaps", buffers.iter().any(|b| !b.gaps().is_empty()), |b| {
            b.gaps().iter().map(gap_text).collect::<Vec<_>>().join(" ")
        }),
    ];
    let optional = optional.iter().filter(|(_, is_used, _)| *is_used);
    let mut out = BufWriter::new(out);
    write!(out, "id,lower,upper,size,")?;
    for (name, ..) in optional.clone() {
        write!(out, "{name},")?;
    }
    writeln!(out, "offset")?;
    for (buffer, offset) in buffers.iter().zip(offsets) {
        let time = buffer.lifetime();
        let id = to_cell(buffer.name());
        write!(out, "{id},{},{},{},", time.start, time.end, buffer.size())?;
        for (.., cell) in optional.clone() {
            write!(out, "{},", cell(buffer))?;
        }
        writeln!(out, "{offset}")?;
    }
    out.flush()
}

fn gap_text(gap: &Gap) -> String {
    let held = gap.held().map_or(String::new(), |held| {
        format!("@{}:{}", held.start, held.end)
    });
    format!("{}-{}{held}", gap.during().start, gap.during().end)
}
