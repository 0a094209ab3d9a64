//! Whole numbers as spreadsheets and scripts write them.

use crate::error::quoted;

/// Parses a cell. `delimiter` is the file's: where it is a comma, a comma in a number cannot be decimal.
pub(super) fn parse(cell: &str, delimiter: u8) -> Result<i128, String> {
    if let Ok(plain) = cell.parse::<i64>() {
        return Ok(plain.into());
    }
    if cell.is_empty() {
        return Err("the cell is empty; fill in a whole number".into());
    }
    let fault = |problem: &str| {
        format!(
            "{} {problem}; write a whole number in plain digits",
            quoted(cell)
        )
    };
    let text = cell.trim_start_matches(['\'', '+']);
    let (sign, text) = text
        .strip_prefix(['-', '\u{2212}'])
        .map_or((1, text), |rest| (-1, rest));
    let (mantissa, exponent) = text
        .split_once(['e', 'E'])
        .map_or((text, None), |(mantissa, exponent)| {
            (mantissa, Some(exponent))
        });
    let (whole, fraction) =
        split_fraction(mantissa, delimiter, exponent.is_some()).map_err(fault)?;
    let digits = format!(
        "{}{fraction}",
        without_grouping(whole).ok_or_else(|| fault("is not a number"))?
    );
    let exponent = exponent
        .map_or(Ok(0), str::parse::<i16>)
        .map_err(|_| fault("is not a number"))?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(fault("is not a number"));
    }
    let zeros = i64::from(exponent) - fraction.len() as i64;
    // A spreadsheet shows a long number as 1.05E+06, and saves what it shows.
    if zeros > 0 && text.contains("E+") {
        return Err(fault("may have been rounded by a spreadsheet"));
    }
    let (kept, dropped) = digits.split_at(digits.len().saturating_sub((-zeros).max(0) as usize));
    if dropped.bytes().any(|byte| byte != b'0') {
        return Err(fault("is not whole"));
    }
    let value = format!("0{kept}")
        .parse::<i128>()
        .ok()
        .and_then(|kept| kept.checked_mul(10i128.checked_pow(zeros.max(0) as u32)?));
    value
        .map(|value| sign * value)
        .ok_or_else(|| fault("is too large"))
}

fn split_fraction(
    text: &str,
    delimiter: u8,
    has_exponent: bool,
) -> Result<(&str, &str), &'static str> {
    let Some(at) = text.rfind(['.', ',']) else {
        return Ok((text, ""));
    };
    let before = &text[..at];
    let mark = text.as_bytes()[at];
    let after = &text[at + 1..];
    let may_group = after.len() == 3
        && (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && !has_exponent;
    match (before.as_bytes().contains(&mark), may_group) {
        (true, _) => Ok((text, "")),
        (false, true) if mark == b',' && delimiter == b',' => Ok((text, "")),
        (false, true) => Err("could have a decimal mark or a thousands separator"),
        (false, false) => Ok((before, after)),
    }
}

/// Removes separators between groups of three digits (or of two, in the Indian way).
fn without_grouping(text: &str) -> Option<String> {
    let groups: Vec<&str> = text
        .split([',', '.', ' ', '_', '\'', '\u{2019}', '\u{a0}', '\u{202f}'])
        .collect();
    let is_regular = match &groups[..] {
        [only] => !only.is_empty(),
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && last.len() == 3
                && (2..=3).any(|size| middle.iter().all(|group| group.len() == size))
        }
        [] => false,
    };
    is_regular.then(|| groups.concat())
}
