//! How to read an input.

use mem_formats::Encoding;
use serde::Deserialize;

use super::values::parsed;

/// The option of every question that reads text.
#[derive(Clone, Copy, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TextOptions {
    /// The encoding of text without a byte order mark, such as gbk or windows-1252. By default UTF-8.
    #[arg(long, value_name = "LABEL")]
    #[serde(deserialize_with = "parsed")]
    pub encoding: Option<Encoding>,
}

impl TextOptions {
    /// The one that was named, or UTF-8.
    pub fn encoding(&self) -> Encoding {
        self.encoding.unwrap_or_default()
    }
}

/// The options of every question that reads recordings.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReadingOptions {
    /// The device to read from a recording, such as cuda:0. By default one that ran out of memory, or the fullest.
    #[arg(long, value_name = "DEVICE")]
    #[serde(deserialize_with = "parsed")]
    pub trace_device: Option<String>,
    /// For a file of text.
    #[command(flatten)]
    #[serde(flatten)]
    pub text: TextOptions,
}
