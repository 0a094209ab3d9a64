//! The values of options, which come as text from a command line and as text or numbers from Python.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use mem_trace::DeviceKind;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::card::Card;

/// A number of bytes, written like `1048576`, `512MiB` or `30GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(bytes) = text.parse() {
            return Ok(Self(bytes));
        }
        // "910B" would otherwise be 910 bytes.
        if text.parse::<Card>().is_ok() {
            return Err("that is a card and no size, so give it as the card");
        }
        let bytes = text.parse::<bytesize::ByteSize>().map(|size| size.as_u64());
        (bytes.ok().filter(|&bytes| bytes < u64::MAX).map(Self))
            .ok_or("write a size below 2^64 like 1048576, 512MiB or 30GB")
    }
}

/// The speed of the link to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkSpeed {
    /// Written `card`: by the table of cards.
    OfCard,
    /// Written like `25GB`, `25GB/s` or `25e9`.
    BytesPerSecond(u64),
}

impl FromStr for LinkSpeed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text == "card" {
            return Ok(Self::OfCard);
        }
        // Sizes ignore case, which would make a link of bits eight times too fast.
        let size = text.strip_suffix("/s").unwrap_or(text);
        let is_in_bits = size.ends_with('b') && size.contains(char::is_uppercase);
        let number = size.parse::<f64>().ok().filter(|number| number.is_finite());
        let bytes = size
            .parse()
            .map(|Size(bytes)| bytes)
            .ok()
            .or(number.map(|number| number as u64));
        (bytes
            .filter(|&bytes| bytes > 0 && !is_in_bits)
            .map(Self::BytesPerSecond))
        .ok_or("write the bytes a second, like 25GB, or `card`")
    }
}

/// What a card's driver has in all, given by the card's name or as a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardSize(pub u64);

impl FromStr for CardSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.parse().map(|Size(bytes)| bytes);
        let card = text.parse::<Card>().ok();
        let card = card.or_else(|| Card::labelled(size.ok()?, DeviceKind::Unknown).copied());
        card.map_or(size, |card| Ok(card.total_bytes)).map(Self)
    }
}

/// A time, written like `10`, `0.5`, `500ms` or `2m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
        let plain = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        (plain
            .or_else(|| humantime::parse_duration(text).ok())
            .map(Self))
        .ok_or("write a time like 10, 0.5, 500ms or 2m")
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "give text or a number")]
enum Scalar {
    Text(String),
    Whole(u64),
    Negative(i64),
    Real(f64),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Whole(number) => number.to_string(),
            Self::Negative(number) => number.to_string(),
            Self::Real(number) => number.to_string(),
        }
    }

    fn parse<T: FromStr<Err: Display>, E: Error>(self) -> Result<T, E> {
        self.into_text().parse().map_err(E::custom)
    }
}

/// Reads a keyword as its flag is read.
pub(crate) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    Scalar::deserialize(value)?.parse().map(Some)
}

/// The same for one of an enum's names.
pub(crate) fn chosen<'de, D: Deserializer<'de>, T: clap::ValueEnum>(
    value: D,
) -> Result<Option<T>, D::Error> {
    choice(&Scalar::deserialize(value)?.into_text()).map(Some)
}

/// The same for a flag that repeats.
pub(crate) fn all_chosen<'de, D: Deserializer<'de>, T: clap::ValueEnum>(
    value: D,
) -> Result<Vec<T>, D::Error> {
    repeated(value)?.iter().map(|name| choice(name)).collect()
}

fn choice<T: clap::ValueEnum, E: Error>(name: &str) -> Result<T, E> {
    T::from_str(name, true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(T::to_possible_value);
        let names = Vec::from_iter(names.map(|it| it.get_name().to_owned()));
        E::custom(format!("use one of {}", names.join(", ")))
    })
}

/// A flag that repeats takes one value, a list, or a dictionary of names and their values.
pub(crate) fn repeated<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "give a value, a list or a dictionary")]
    enum Values {
        One(Scalar),
        Many(Vec<Scalar>),
        Bound(serde_json::Map<String, serde_json::Value>),
    }
    let binding = |(name, value): (String, serde_json::Value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!(
            "{name}={}",
            value
                .as_f64()
                .map_or(value.to_string(), |it| it.to_string())
        ),
    };
    Ok(match Values::deserialize(value)? {
        Values::One(value) => vec![value.into_text()],
        Values::Many(values) => values.into_iter().map(Scalar::into_text).collect(),
        Values::Bound(values) => values.into_iter().map(binding).collect(),
    })
}
