//! How much memory a question is about.

use mem_trace::DeviceKind;
use serde::{Deserialize, Serialize};

use super::values::{Size, parsed};
use crate::card::Card;
use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting};
use crate::units::{rough_size, size};

/// Of a card that is not in the table, the driver and the runtime are taken to have this part.
const RESERVED_PART: u64 = 16;
/// They take this beside it, unless the size is too small to be any card's.
const RUNTIME_BYTES: u64 = 10 << 20;
/// HCCL takes twice its `HCCL_BUFFSIZE` for each communicator, and NCCL about as much.
const COMMUNICATOR_BYTES: u64 = 400 << 20;

pub(crate) fn collective_bytes(communicators: u64) -> u64 {
    communicators.saturating_mul(COMMUNICATOR_BYTES)
}

/// A card, or a size.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CapacityOptions {
    /// A known card, such as 910B. `npumem cards` lists them.
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "parsed")]
    pub card: Option<Card>,
    /// For a job, the size of its card, from which a reserve is taken. For lifetimes or a graph, exact bytes.
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "parsed")]
    pub capacity: Option<String>,
    /// What the driver, the runtime and collectives take, in place of the card's usual reserve.
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "parsed")]
    pub reserve: Option<Size>,
}

/// What is to fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    /// Buffers, with no runtime beside them.
    Packing,
    /// A job on this kind of device.
    Job(DeviceKind),
}

/// What a question's subject may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Capacity {
    /// The known card that was meant, if one was.
    #[serde(serialize_with = "by_name")]
    pub card: Option<Card>,
    /// The size that was given, or else the card's total.
    pub capacity_bytes: u64,
    /// What is taken of that before the job's allocator gets any.
    pub reserve_bytes: u64,
    /// The rest.
    pub usable_bytes: u64,
    #[serde(skip)]
    is_reserve_given: bool,
}

fn by_name<S: serde::Serializer>(card: &Option<Card>, serializer: S) -> Result<S::Ok, S::Error> {
    card.map(|card| card.name).serialize(serializer)
}

impl CapacityOptions {
    /// Exactly this many bytes.
    pub fn exactly(bytes: u64) -> Self {
        Self {
            card: None,
            capacity: Some(bytes.to_string()),
            reserve: Some(Size(0)),
        }
    }

    pub(crate) fn is_given(&self) -> bool {
        self.card.is_some() || self.capacity.is_some()
    }

    fn given_bytes(&self) -> Result<Option<u64>> {
        let Some(text) = &self.capacity else {
            return Ok(None);
        };
        // A capacity that was worked out may have a fraction of a byte.
        let whole = text
            .split_once('.')
            .filter(|(whole, part)| whole.len() > 3 && part.parse::<u128>().is_ok());
        whole
            .map_or(&**text, |(whole, _)| whole)
            .parse()
            .map(|Size(bytes)| Some(bytes))
            .map_err(|remedy| {
                let setting = match text.parse::<Card>() {
                    Ok(card) => Setting::is("card", card),
                    Err(_) => Setting::any("capacity"),
                };
                AnalysisError::BadValue(Note::with(
                    format!("`{text}` is no capacity; {remedy}"),
                    [setting],
                ))
            })
    }

    pub(crate) fn require(&self, subject: Subject) -> Result<Capacity> {
        let missing = || {
            AnalysisError::usage(
                "give a card or a capacity",
                ["card", "capacity"].map(Setting::any),
            )
        };
        self.resolve(subject)?.ok_or_else(missing)
    }

    /// `None` if neither a card nor a capacity is given.
    pub(crate) fn resolve(&self, subject: Subject) -> Result<Option<Capacity>> {
        let both = || [Setting::any("card"), Setting::any("capacity")];
        let reserve = self.reserve.map(|Size(bytes)| bytes);
        let (card, capacity_bytes) = match (self.card, self.given_bytes()?, subject) {
            (Some(_), Some(_), _) => {
                return Err(AnalysisError::usage(
                    "give a card or a capacity, and not both",
                    both(),
                ));
            }
            (None, None, _) if reserve.is_some() => {
                return Err(AnalysisError::usage(
                    "a reserve needs a card or a capacity",
                    both(),
                ));
            }
            (None, None, _) => return Ok(None),
            (Some(card), None, _) => (Some(card), card.total_bytes),
            (None, Some(bytes), Subject::Job(kind)) if reserve.is_none() => {
                match Card::labelled(bytes, kind) {
                    Some(card) => (Some(*card), card.label_gib << 30),
                    None => (None, bytes),
                }
            }
            (None, Some(bytes), _) => (None, bytes),
        };
        let reserve_bytes = match (reserve, card, subject) {
            (Some(bytes), ..) if bytes > capacity_bytes => {
                let problem = format!(
                    "a reserve of {} is more than the capacity",
                    rough_size(bytes)
                );
                return Err(AnalysisError::BadValue(Note::with(
                    problem,
                    [Setting::any("reserve")],
                )));
            }
            (Some(bytes), ..) => bytes,
            (None, Some(card), _) => capacity_bytes - card.usable_bytes(),
            (None, None, Subject::Packing | Subject::Job(DeviceKind::Cpu)) => 0,
            (None, None, Subject::Job(_)) => {
                let part = capacity_bytes / RESERVED_PART;
                part + part.min(RUNTIME_BYTES)
            }
        };
        Ok(Some(Capacity {
            card,
            capacity_bytes,
            reserve_bytes,
            usable_bytes: capacity_bytes - reserve_bytes,
            is_reserve_given: reserve.is_some(),
        }))
    }
}

impl Capacity {
    pub(crate) fn is_reserve_given(&self) -> bool {
        self.is_reserve_given
    }

    /// What the driver has in all.
    pub(crate) fn device_bytes(&self) -> u64 {
        self.card
            .map_or(self.capacity_bytes, |card| card.total_bytes)
    }

    /// Takes off the buffers of the job's collectives. The reserve of an unknown card already allows for them.
    pub(crate) fn less_collectives(self, bytes: u64) -> Self {
        match self.card {
            Some(card) => self.beside(card.runtime_bytes + bytes),
            None => self,
        }
    }

    /// For a process that is known to hold this much outside its allocator.
    pub(crate) fn beside(mut self, outside_bytes: u64) -> Self {
        if !self.is_reserve_given {
            self.usable_bytes = self
                .usable_bytes
                .min(self.device_bytes().saturating_sub(outside_bytes));
            self.reserve_bytes = self.capacity_bytes - self.usable_bytes;
        }
        self
    }

    /// For a job that limits itself to this share of the card.
    pub(crate) fn limited_to(mut self, share: f64) -> Self {
        self.usable_bytes = self
            .usable_bytes
            .min((share * self.device_bytes() as f64) as u64);
        self.reserve_bytes = self.capacity_bytes - self.usable_bytes;
        self
    }

    /// The size as it was understood, and what is left of it.
    pub(crate) fn describe(&self) -> String {
        if self.reserve_bytes == 0 {
            return size(self.capacity_bytes);
        }
        format!(
            "{}{}, less a reserve of {}, leaves {}",
            rough_size(self.capacity_bytes),
            self.card.map_or(String::new(), |card| format!(" ({card})")),
            rough_size(self.reserve_bytes),
            size(self.usable_bytes)
        )
    }
}
