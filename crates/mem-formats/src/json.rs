//! What the JSON formats share: errors with a path, whole numbers, versions, and one record to a line.

use std::fmt;
use std::io::{self, Write};

use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::ser::{CompactFormatter, Formatter};

use crate::Error;

/// The version that is written, and the newest that is read.
pub(crate) const VERSION: u64 = 1;

pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Error> {
    // Tracking the path is slow, so it is done only to explain a failure.
    serde_json::from_str(text).map_err(|error| {
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = tracked
            .err()
            .map(|tracked| tracked.path().to_string())
            .filter(|path| path.len() > 1);
        let position = format!("line {} column {}", error.line(), error.column());
        let message = error.to_string();
        let message = message
            .strip_suffix(&format!(" at {position}"))
            .unwrap_or(&message);
        if message == "recursion limit exceeded" {
            return Error::at(
                position,
                "it nests deeper than the limit of 128 levels; flatten the innermost bodies",
            );
        }
        let remedy = match error.classify() {
            serde_json::error::Category::Eof => "; the file is cut short",
            serde_json::error::Category::Syntax => {
                "; JSON allows no comments, single quotes or trailing commas"
            }
            _ => "",
        };
        Error::at(
            path.map_or(position.clone(), |path| format!("{position}, at {path}")),
            format!("{message}{remedy}"),
        )
    })
}

/// Parses one of our formats. A newer version is reported as such, not as unknown keys.
pub(crate) fn parse_versioned<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Error> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Versioned {
        version: Option<WholeNumber>,
    }
    match parse::<Versioned>(text)?.version {
        Some(WholeNumber(VERSION)) => parse(text),
        Some(WholeNumber(other)) => Err(Error::at(
            "version",
            format!("this is version {other}, and this npumem reads version {VERSION}; upgrade it"),
        )),
        None => Err(Error::in_file(format!(
            "it has no `version`; if it is an npumem graph or plan, add \"version\": {VERSION}"
        ))),
    }
}

/// Finds a name in a table, or lists the table.
pub(crate) fn lookup<T: Copy>(
    name: &str,
    table: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Result<T, String> {
    table
        .clone()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| value)
        .ok_or_else(|| {
            let known: Vec<&str> = table.map(|(known, _)| known).collect();
            format!(
                "{} is not known; use one of {}",
                crate::error::quoted(name),
                known.join(", ")
            )
        })
}

/// A `u64` that may be written as `4096.0`, as long as a float holds it exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct WholeNumber(pub(crate) u64);

impl<'de> Deserialize<'de> for WholeNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Number;
        impl Visitor<'_> for Number {
            type Value = WholeNumber;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a whole number from 0 to 2^64 - 1, without quotes")
            }

            fn visit_u64<E>(self, value: u64) -> Result<WholeNumber, E> {
                Ok(WholeNumber(value))
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<WholeNumber, E> {
                let is_exact = value.fract() == 0.0
                    && (0.0..(1u64 << f64::MANTISSA_DIGITS) as f64).contains(&value);
                if is_exact {
                    Ok(WholeNumber(value as u64))
                } else {
                    Err(E::invalid_value(de::Unexpected::Float(value), &self))
                }
            }
        }
        deserializer.deserialize_any(Number)
    }
}

/// An object of a file, in which an unknown key is an error. A field marked `= default` may be absent or `null`, and
/// is written only if it has another value.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident is $expecting:literal {
        $($(#[$attribute:meta])* $field:ident: $kind:ty $(= $default:ident)?,)*
    }) => {
        $(#[$doc])*
        #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields, expecting = $expecting)]
        struct $name {
            $(
                $(#[$attribute])*
                $(#[serde($default, deserialize_with = "json::or_default", skip_serializing_if = "json::is_default")])?
                $field: $kind,
            )*
        }
    };
}
pub(crate) use record;

/// Reads `null` as the default, as scripts often write it for "nothing".
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Writes each top-level key, and each element of its list, on a line of its own: short enough to read and diff.
pub(crate) fn write(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut out,
        RecordPerLine { depth: 0 },
    ))?;
    out.write_all(b"\n")
}

struct RecordPerLine {
    depth: usize,
}

impl RecordPerLine {
    fn separate<W: ?Sized + Write>(
        &self,
        out: &mut W,
        first: bool,
        line_depth: usize,
    ) -> io::Result<()> {
        match (first, self.depth == line_depth) {
            (true, false) => Ok(()),
            (false, false) => out.write_all(b", "),
            (first, true) => write!(out, "{}\n{:line_depth$}", if first { "" } else { "," }, ""),
        }
    }
}

impl Formatter for RecordPerLine {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        CompactFormatter.begin_array(out)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        CompactFormatter.end_array(out)
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        CompactFormatter.begin_object(out)
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(if self.depth == 0 { b"\n}" } else { b"}" })
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.separate(out, first, 2)
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.separate(out, first, 1)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}
