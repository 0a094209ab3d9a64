//! Numbers and users' text, as a message shows them.

/// `1,048,576`.
pub fn count(number: impl TryInto<u64>) -> String {
    let mut digits = number.try_into().unwrap_or(u64::MAX).to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// Quotes text from a file, cut short and without control characters.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String = text
        .chars()
        .take(SHOWN)
        .map(|c| if c.is_control() { '\u{fffd}' } else { c })
        .collect();
    format!(
        "`{shown}{}`",
        if text.chars().nth(SHOWN).is_some() {
            "..."
        } else {
            ""
        }
    )
}
