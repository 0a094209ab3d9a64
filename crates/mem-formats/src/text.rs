//! From bytes as people save them to text, and which format that text is.

use std::io::{Read, Take};

use flate2::read::MultiGzDecoder;
use user_files::{Encoding, Text, Undecodable};

use crate::{AscendProfile, Error};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const DOS_END_OF_FILE: char = '\u{1a}';
const MAX_BYTES: u64 = 4 << 30;
/// Real inputs shrink at most some fifty times, so more than this, past the first bytes, is refused.
const MAX_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// How much is unpacked between checks of those limits.
const EXPANSION_STEP_BYTES: u64 = 1 << 20;

/// Reads all of `source`, and expands it if it is gzip.
///
/// # Errors
/// If reading fails, the gzip data is damaged, or the result is over 4 GiB; or as soon as it is over both
/// 64 MiB and 200 times the compressed bytes read so far.
pub fn decompress(source: impl Read) -> Result<Vec<u8>, Error> {
    let mut source = source.take(MAX_BYTES + 1);
    let mut bytes = Vec::new();
    source.by_ref().take(2).read_to_end(&mut bytes)?;
    if bytes == GZIP_MAGIC {
        bytes = expand(source)?;
    } else {
        source.read_to_end(&mut bytes)?;
    }
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}

/// Refuses a file by its length, as [`decompress`] would only after filling that much memory.
///
/// # Errors
/// If `bytes` is over 4 GiB.
pub fn check_size(bytes: u64) -> Result<(), Error> {
    if bytes > MAX_BYTES {
        return Err(Error::in_file(format!(
            "it holds more than the limit of {} GiB; split it",
            MAX_BYTES >> 30
        )));
    }
    Ok(())
}

/// `packed` is past its magic number. Stops early once the result is over [`MAX_BYTES`].
fn expand(packed: Take<impl Read>) -> Result<Vec<u8>, Error> {
    let allowance = packed.limit();
    let mut decoder = MultiGzDecoder::new(GZIP_MAGIC.chain(packed));
    let mut bytes = Vec::new();
    loop {
        let read = decoder
            .by_ref()
            .take(EXPANSION_STEP_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|error| {
                Error::in_file(format!(
                    "its gzip data is damaged or cut short ({error}); copy or compress it again"
                ))
                .caused_by(error)
            })?;
        let expanded = bytes.len() as u64;
        let consumed = allowance - decoder.get_ref().get_ref().1.limit();
        if expanded > FREE_EXPANSION_BYTES.max(consumed * MAX_EXPANSION) {
            return Err(Error::in_file(format!(
                "its gzip data expands more than the limit of {MAX_EXPANSION} times; if that is right, unpack it first"
            )));
        }
        if read == 0 || expanded > MAX_BYTES {
            return Ok(bytes);
        }
    }
}

/// [`decompress`]es, and decodes as UTF-8 unless a byte order mark says otherwise. Bytes that do not decode
/// become U+FFFD, and a warning is logged.
///
/// # Errors
/// As [`decompress`], or if the bytes are not text.
pub fn read_text(source: impl Read) -> Result<String, Error> {
    let keep = |text: &str| Ok::<_, Error>(text.to_owned());
    let (text, undecodable) = parse_text(&decompress(source)?, Encoding::default(), keep)?;
    if let Some(undecodable) = undecodable {
        tracing::warn!("{undecodable}");
    }
    Ok(text)
}

/// Decodes `bytes` and hands the text to `parse`. A byte order mark wins over `encoding`.
///
/// Bytes that do not decode become U+FFFD, and are reported beside the result: show that as a warning.
///
/// # Errors
/// If the bytes are not text, or `parse` fails. After bytes that did not decode, its error is wrapped in
/// [`Error::Undecodable`].
pub fn parse_text<T, E>(
    bytes: &[u8],
    encoding: Encoding,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<(T, Option<Undecodable>), E>
where
    E: From<Error> + Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let decoded = Text::decode(bytes, encoding);
    let text = decoded.as_str().trim_end_matches(DOS_END_OF_FILE);
    refuse_other_files(text)?;
    match (parse(text), decoded.undecodable()) {
        (Ok(parsed), undecodable) => Ok((parsed, undecodable)),
        (Err(error), None) => Err(error),
        (Err(error), Some(undecodable)) => Err(Error::Undecodable {
            undecodable,
            source: error.into(),
        }
        .into()),
    }
}

fn refuse_other_files(text: &str) -> Result<(), Error> {
    if text.starts_with("PK\u{3}\u{4}") {
        return Err(Error::in_file(
            "it is a zip archive or a workbook; unpack it, or save the sheet as CSV",
        ));
    }
    if text.starts_with("version https://git-lfs.") {
        return Err(Error::in_file(
            "it is a Git LFS pointer, not the file itself; run `git lfs pull`",
        ));
    }
    if text.contains('\0') {
        return Err(Error::in_file(
            "it is not text, or is damaged; check that it is the right file. UTF-16 without a byte order mark \
             needs --encoding utf-16le or utf-16be",
        ));
    }
    Ok(())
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
