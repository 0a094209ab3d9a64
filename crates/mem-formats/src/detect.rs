//! Which format a text is.

use crate::AscendProfile;

/// What a text looks like. Its reader has the last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Lifetime CSV; also whatever is nothing else.
    Lifetimes,
    /// Graph JSON; also any other JSON.
    Graph,
    /// Plan JSON.
    Plan,
    /// A SOMAS dump.
    Somas,
    /// A `torch.profiler` trace.
    ProfilerTrace,
    /// `operator_memory.csv`, from Ascend's profiler.
    AscendProfile,
}

/// `key` has its quotes.
pub(crate) fn has_key(text: &str, key: &str) -> bool {
    text.match_indices(key)
        .any(|(at, _)| text[at + key.len()..].trim_start().starts_with(':'))
}

impl Format {
    /// Looks at the content, never at a name.
    pub fn detect(text: &str) -> Self {
        let start = text.trim_start();
        let has_key = |key| has_key(text, key);
        let is_array = start
            .strip_prefix('[')
            .is_some_and(|rest| rest.trim_start().starts_with(['{', ']']));
        if start.starts_with("All Parameters:") || start.starts_with("All Tensors:") {
            Format::Somas
        } else if is_array || (start.starts_with('{') && has_key("\"traceEvents\"")) {
            Format::ProfilerTrace
        } else if start.starts_with('{') || start.starts_with("//") || start.starts_with("/*") {
            if has_key("\"peak_bytes\"") {
                Format::Plan
            } else {
                Format::Graph
            }
        } else if AscendProfile::is_allocation_table(text) {
            Format::AscendProfile
        } else {
            Format::Lifetimes
        }
    }
}
