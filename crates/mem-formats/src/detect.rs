//! Which format a text is.

use std::io::{BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use mem_trace::Recording;

use crate::AscendProfile;
use crate::gzip::GZIP_MAGIC;

/// A recording names its parts within this many bytes.
const START_BYTES: u64 = 1 << 16;

/// Whether a file, gzipped or not, starts as a snapshot, a profiler's trace or a pool's recording does. Only its
/// start is read, so a checkpoint or a data set beside them costs nothing.
pub fn starts_as_recording(file: impl Read) -> bool {
    let mut file = BufReader::new(file);
    let is_packed = file.fill_buf().is_ok_and(|it| it.starts_with(GZIP_MAGIC));
    let mut start = Vec::new();
    // A file that is cut short is still known by what it has.
    _ = match is_packed {
        true => MultiGzDecoder::new(file)
            .take(START_BYTES)
            .read_to_end(&mut start),
        false => file.take(START_BYTES).read_to_end(&mut start),
    };
    let text = String::from_utf8_lossy(&start);
    let names = |keys: &[&str]| keys.iter().any(|key| text.contains(key));
    if crate::is_pickle(&start) {
        return names(&["device_traces", "total_size"])
            || text.find("segments").is_some_and(|at| at < 64);
    }
    start.starts_with(Recording::MAGIC)
        || (text.trim_start().starts_with('{')
            && names(&["\"traceEvents\"", "\"deviceProperties\""]))
}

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
