//! Sizes and counts, as answers show them.

use std::ops::Range;

use bytesize::ByteSize;
pub(crate) use user_files::count;

/// `1.00 MiB`.
pub fn rough_size(bytes: u64) -> String {
    format!("{:.2}", ByteSize(bytes).display().iec())
}

/// `1.00 MiB (1,048,576 bytes)`.
pub(crate) fn size(bytes: u64) -> String {
    if bytes < 1024 {
        format!("{bytes} byte{}", if bytes == 1 { "" } else { "s" })
    } else {
        format!("{} ({} bytes)", rough_size(bytes), count(bytes))
    }
}

/// `part` as a percentage of `whole`, with enough digits that a small share does not read as none.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        0.0 => "0%".into(),
        ..0.001 => "under 0.001%".into(),
        share @ (..1.0 | 99.9..100.0) => format!("{share:.3}%"),
        share => format!("{share:.1}%"),
    }
}

/// Replaces control characters, as names from files must not steer a terminal.
pub fn printable(text: &str) -> String {
    let is_control = |c: char| c.is_control() && c != '\n' && c != '\t';
    text.replace(is_control, "\u{fffd}")
}

/// Labels, and their values in a column `width` from the left.
pub(crate) fn rows(rows: impl IntoIterator<Item = (&'static str, String)>, width: usize) -> String {
    let lines = rows
        .into_iter()
        .map(|(label, value)| format!("{label:<width$}{value}"));
    Vec::from_iter(lines).join("\n")
}

/// Columns as wide as their cells. Those in `figures` are set to the right.
pub(crate) fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
    figures: Range<usize>,
) -> String {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row
            .iter()
            .zip(widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                let gap = " ".repeat(width - cell.chars().count());
                match figures.contains(&column) {
                    true => gap + cell,
                    false => cell.clone() + &gap,
                }
            });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

/// A line of a list of owners: size, share of `whole`, and name.
pub(crate) fn share_line(bytes: u64, whole: u64, name: &str) -> String {
    let share = format!("{:.1}%", 100.0 * bytes as f64 / whole.max(1) as f64);
    format!(
        "  {:>11} {share:>7}  {}",
        rough_size(bytes),
        name.trim_end()
    )
}
