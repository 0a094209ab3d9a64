//! Sizes, durations and counts, read and shown.

use std::time::Duration;

/// Reads `1048576`, `512MiB` or `30GB`.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let parsed = text.parse().ok().or_else(|| {
        text.parse::<bytesize::ByteSize>()
            .ok()
            .map(|size| size.as_u64())
            .filter(|&size| size < u64::MAX)
    });
    parsed.ok_or_else(|| "write a size below 2^64 like 1048576, 512MiB or 30GB".into())
}

/// Reads `10`, `0.5`, `10s`, `500ms` or `2m`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text
        .strip_suffix('s')
        .unwrap_or(text)
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "write a time like 10, 0.5, 500ms or 2m".into())
}

/// `1,048,576`.
pub(crate) fn count(number: impl TryInto<u64>) -> String {
    indicatif::HumanCount(number.try_into().unwrap_or(u64::MAX)).to_string()
}

/// `1.00 MiB`.
pub(crate) fn rough_size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// `1.00 MiB (1,048,576 bytes)`.
pub(crate) fn size(bytes: u64) -> String {
    if bytes < 1024 {
        format!("{bytes} bytes")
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
