//! The names of further runs and results.

/// Such as `name#2`, with a `'` added for as long as the graph has that name itself.
pub(super) fn numbered(name: &str, run: u32, is_taken: impl Fn(&str) -> bool) -> String {
    let mut numbered = format!("{name}#{run}");
    while is_taken(&numbered) {
        numbered.push('\'');
    }
    numbered
}
