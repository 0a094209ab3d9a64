//! Sentences that refer to options, which each front end spells in its own way.

use std::fmt;

/// An option of a question, as a remedy would set it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The name of its field, such as `time_limit`.
    pub name: &'static str,
    /// What to set it to.
    pub value: SettingValue,
}

/// What a [`Setting`] is set to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingValue {
    /// Only the option is meant.
    Any,
    /// A switch is turned on.
    On,
    /// One value.
    Is(String),
    /// A name and its value, as for a dimension.
    Binds(String, String),
}

/// How a front end writes a setting, such as `--dim batch=8` or `dim={"batch": 8}`.
pub type Spelling = fn(&Setting) -> String;

impl Setting {
    pub(crate) fn any(name: &'static str) -> Self {
        let value = SettingValue::Any;
        Self { name, value }
    }

    pub(crate) fn on(name: &'static str) -> Self {
        let value = SettingValue::On;
        Self { name, value }
    }

    pub(crate) fn is(name: &'static str, value: impl ToString) -> Self {
        let value = SettingValue::Is(value.to_string());
        Self { name, value }
    }

    pub(crate) fn binds(name: &'static str, key: impl ToString, value: impl ToString) -> Self {
        let value = SettingValue::Binds(key.to_string(), value.to_string());
        Self { name, value }
    }

    /// The [`Spelling`] of a Rust program, by the field's name.
    pub fn as_field(&self) -> String {
        match &self.value {
            SettingValue::Any | SettingValue::On => format!("`{}`", self.name),
            SettingValue::Is(value) => format!("`{}`: {value}", self.name),
            SettingValue::Binds(key, value) => format!("`{}`: {key}={value}", self.name),
        }
    }
}

/// A caveat, a remedy or a problem. Its text stands alone, and its settings say how to act on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// In words.
    pub text: String,
    /// The options that it speaks of.
    pub settings: Vec<Setting>,
}

impl Note {
    pub(crate) fn with(
        text: impl Into<String>,
        settings: impl IntoIterator<Item = Setting>,
    ) -> Self {
        Self {
            text: text.into(),
            settings: Vec::from_iter(settings),
        }
    }

    /// Its text, and its settings in brackets.
    pub fn spelled(&self, spelling: Spelling) -> String {
        if self.settings.is_empty() {
            return self.text.clone();
        }
        let settings = Vec::from_iter(self.settings.iter().map(spelling)).join(", ");
        match self.text.strip_suffix('.') {
            Some(sentence) => format!("{sentence} ({settings})."),
            None => format!("{} ({settings})", self.text),
        }
    }
}

impl<Text: Into<String>> From<Text> for Note {
    fn from(text: Text) -> Self {
        Self::with(text, [])
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(Setting::as_field))
    }
}

pub(crate) fn spell_all<'a>(
    notes: impl IntoIterator<Item = &'a Note>,
    spelling: Spelling,
) -> Vec<String> {
    notes
        .into_iter()
        .map(|note| note.spelled(spelling))
        .collect()
}
