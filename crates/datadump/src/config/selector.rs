//! The entries of `kernels`.

use regex_lite::Regex;

use crate::DumpError;

#[derive(Clone, Debug)]
pub(crate) struct Selector {
    /// As the user wrote it.
    pub(crate) entry: String,
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    Regex(Regex),
    FullName(String),
    /// In lower case.
    TypePart(String),
}

/// The expression of a `name-regex(…)` entry, or `None` for any other entry.
pub(crate) fn whole_name_regex(entry: &str) -> Result<Option<Regex>, DumpError> {
    let Some(pattern) = entry
        .strip_prefix("name-regex(")
        .and_then(|rest| rest.strip_suffix(')'))
    else {
        return Ok(None);
    };
    // On its own first, so that a stray bracket cannot pair up with ours.
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .map(Some)
        .map_err(|error| DumpError::BadPattern {
            pattern: entry.into(),
            source: error.into(),
        })
}

impl Selector {
    /// `None` for an entry that is blank.
    pub(crate) fn parse(entry: &str) -> Result<Option<Self>, String> {
        let text = entry.replace([' ', '"'], "");
        let rule = match whole_name_regex(&text).map_err(|error| error.to_string())? {
            Some(regex) => Rule::Regex(regex),
            None if text.is_empty() => return Ok(None),
            None if text.contains('/') || text.contains("-op") => Rule::FullName(text),
            None => Rule::TypePart(text.to_lowercase()),
        };
        Ok(Some(Self {
            entry: entry.into(),
            rule,
        }))
    }

    /// MindSpore's names end in `/<type>-op<n>`. Other graphs keep the type apart, so `op` is tried too.
    pub(crate) fn matches(&self, name: &str, op: &str) -> bool {
        self.entry == name
            || match &self.rule {
                Rule::Regex(regex) => regex.is_match(name),
                Rule::FullName(full) => full == name,
                Rule::TypePart(part) => {
                    let last = name.rsplit_once('/').map_or(name, |(_, last)| last);
                    let stem = last.rsplit_once('-').map_or(last, |(stem, _)| stem);
                    [stem, op]
                        .iter()
                        .any(|text| text.to_lowercase().contains(part))
                }
            }
    }
}
