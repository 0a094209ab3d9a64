//! From bytes to text.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

/// The encoding of text that has no byte order mark. The default is UTF-8.
///
/// It parses from a label of the WHATWG Encoding Standard, such as `gbk` or `windows-1252`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Default for Encoding {
    fn default() -> Self {
        Self(encoding_rs::UTF_8)
    }
}

impl FromStr for Encoding {
    type Err = UnknownEncoding;

    fn from_str(label: &str) -> Result<Self, UnknownEncoding> {
        let known = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        known.map(Self).ok_or(UnknownEncoding)
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

/// A label that names no [`Encoding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no encoding has that label; use one such as gbk, gb18030, big5, shift_jis, windows-1252 or utf-16le"
)]
#[non_exhaustive]
pub struct UnknownEncoding;

/// Some bytes of a [`Text`] were not in its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "line {line} has bytes that are not {encoding}; name the file's encoding with --encoding, such as --encoding gbk"
)]
#[non_exhaustive]
pub struct Undecodable {
    /// The first line with a replacement character, from 1.
    pub line: usize,
    /// The encoding that was used.
    pub encoding: Encoding,
}

/// Decoded text. Bytes that did not decode stand in it as U+FFFD.
#[derive(Clone, Debug)]
pub struct Text<'a> {
    text: Cow<'a, str>,
    undecodable: Option<Undecodable>,
}

impl<'a> Text<'a> {
    /// Decodes `bytes`. A byte order mark wins over `encoding`.
    pub fn decode(bytes: &'a [u8], encoding: Encoding) -> Self {
        let (text, used, is_damaged) = encoding.0.decode(bytes);
        let undecodable = is_damaged.then(|| {
            let intact = text
                .chars()
                .take_while(|&c| c != char::REPLACEMENT_CHARACTER);
            Undecodable {
                line: 1 + intact.filter(|&c| c == '\n').count(),
                encoding: Encoding(used),
            }
        });
        Self { text, undecodable }
    }

    /// The text, without a byte order mark.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Set if any bytes did not decode. Tell the user, as names in the text are then damaged.
    pub fn undecodable(&self) -> Option<Undecodable> {
        self.undecodable
    }
}
