//! From bytes as people save them to text.

use user_files::{Encoding, Text, Undecodable};

use crate::Error;

const DOS_END_OF_FILE: char = '\u{1a}';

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
            problem: error.into(),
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
        return Err(Error::NotText);
    }
    Ok(())
}
