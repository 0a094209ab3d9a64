//! Reads sizes and durations.

use std::time::Duration;

/// Reads `1048576`, `512MiB` or `30GB`.
///
/// # Errors
/// With how to write one.
pub fn parse_size(text: &str) -> Result<u64, String> {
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
