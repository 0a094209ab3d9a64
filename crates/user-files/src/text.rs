//! From bytes to text.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};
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
#[non_exhaustive]
pub struct Undecodable {
    /// The first line with a replacement character, from 1.
    pub line: usize,
    /// The encoding that was used.
    pub encoding: Encoding,
    has_byte_order_mark: bool,
}

impl Undecodable {
    /// Passes on to `out` what `write` makes of a text that had these bytes, unless that may hold a damaged name.
    ///
    /// # Errors
    /// [`io::ErrorKind::InvalidData`] if it is not all ASCII; `out` then gets nothing.
    pub fn guard(
        damage: Option<Self>,
        mut out: impl Write,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(damage) = damage else {
            return write(&mut out);
        };
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        if !bytes.is_ascii() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                DamagedNames(damage),
            ));
        }
        out.write_all(&bytes)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it would have damaged names, as in the input {0}")]
struct DamagedNames(#[source] Undecodable);

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remedy = if self.has_byte_order_mark {
            "its byte order mark wins over any encoding that is named, so save the whole file again in one encoding"
        } else if self.encoding == Encoding::default() {
            "name the file's encoding"
        } else {
            "check that this is the file's encoding"
        };
        write!(
            f,
            "line {} has bytes that are not {}; {remedy}",
            self.line, self.encoding
        )
    }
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
                .split(char::REPLACEMENT_CHARACTER)
                .next()
                .unwrap_or_default();
            let [feeds, returns] = ['\n', '\r'].map(|ending| intact.matches(ending).count());
            Undecodable {
                line: 1 + feeds.max(returns),
                encoding: Encoding(used),
                has_byte_order_mark: encoding_rs::Encoding::for_bom(bytes).is_some(),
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
