//! Reading a configuration file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{Encoding, Text, Undecodable};

/// Room for the names of a hundred thousand kernels.
const MAX_BYTES: u64 = 16 << 20;

/// Why a configuration file gave no text. Messages leave the file's name to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// It could not be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is too large to be one.
    #[error("it is over {} MiB; give MindSpore's configuration file", MAX_BYTES >> 20)]
    TooLarge,
    /// A damaged path or kernel name would silently mean something else, so nothing is returned.
    #[error("it is not {} text (line {}); save it as UTF-8", .0.encoding, .0.line)]
    Undecodable(Undecodable),
}

/// The text of a file of at most 16 MiB.
///
/// # Errors
/// If it cannot be read, is larger, or does not decode.
pub fn read_config(path: &Path, encoding: Encoding) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(ConfigError::TooLarge);
    }
    let text = Text::decode(&bytes, encoding);
    match text.undecodable() {
        Some(undecodable) => Err(ConfigError::Undecodable(undecodable)),
        None => Ok(text.as_str().to_owned()),
    }
}
