//! `mapping.csv`, which has the names that were too long for a file.

use std::path::Path;

use hashbrown::HashMap;
use user_files::{Encoding, Text, from_cell, table};

use super::source::read_text_bytes;
use crate::names::MAPPING_FILE;

/// The folder's long names by their short ones. Without the file, or a sound line of it, the short name serves.
pub(super) fn read_mapping(folder: &Path) -> HashMap<String, String> {
    let bytes = read_text_bytes(&folder.join(MAPPING_FILE)).unwrap_or_default();
    let text = Text::decode(&bytes, Encoding::default());
    let mut names = HashMap::new();
    for row in table::plain_rows(text.as_str()) {
        if let [short, name @ ..] = &row[..] {
            // The device does not quote a name that has a comma.
            let name = name.join(",");
            if !name.is_empty() && !name.contains(char::REPLACEMENT_CHARACTER) {
                names.insert(short.clone(), from_cell(&name).to_owned());
            }
        }
    }
    names
}

pub(super) fn original_name<'a>(mapping: &'a HashMap<String, String>, name: &'a str) -> &'a str {
    let stem = name.split('.').next().unwrap_or(name);
    mapping
        .get(name)
        .or_else(|| mapping.get(stem))
        .map_or(name, String::as_str)
}
