//! A record's two forms in a file.

use crate::{Record, Result, json, text};

impl Record {
    /// Reads either form, told apart by content.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        if text::has_lists(text) || !text.trim_start().starts_with('{') {
            text::parse(text)
        } else {
            json::parse(text)
        }
    }

    /// MindSpore's text form, which has no steps or streams.
    pub fn to_text(&self) -> String {
        text::Text(self).to_string()
    }

    /// The JSON form, version 1, with one launch on each line.
    pub fn to_json(&self) -> String {
        json::write(self)
    }
}
