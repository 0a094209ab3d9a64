//! The cards that npumem knows. A new one is a row of the table.

use std::fmt;
use std::str::FromStr;

use mem_trace::DeviceKind::{self, Cuda, Npu};
use serde::{Serialize, Serializer};

const GIB: f64 = (1u64 << 30) as f64;

/// How fast a device works, for a model in which a kernel takes as long as its slowest part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Speeds {
    /// Dense arithmetic in half precision, each second.
    pub flops: f64,
    /// Bytes of its own memory, each second.
    pub memory_bytes_per_second: f64,
    /// Bytes to or from the host, each second.
    pub link_bytes_per_second: f64,
    /// Random numbers, each second.
    #[serde(skip)]
    pub random_numbers: f64,
}

impl Speeds {
    /// One core of a CPU. Its generator is serial, so dropout is among its slowest kernels.
    pub const CPU: Self = Self {
        flops: 60e9,
        memory_bytes_per_second: 10e9,
        link_bytes_per_second: 5e9,
        random_numbers: 1e8,
    };
}

/// A kind of card.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Card {
    /// What users call it.
    pub name: &'static str,
    /// Other names for the same memory.
    pub aliases: &'static [&'static str],
    /// Whose allocator and kernels it has.
    #[serde(rename = "device", serialize_with = "by_name")]
    pub kind: DeviceKind,
    /// The size on its label.
    pub label_gib: u64,
    /// What its driver has in all, which is less.
    pub total_bytes: u64,
    /// What the runtime takes of that in each process.
    pub runtime_bytes: u64,
    /// How fast it is.
    #[serde(flatten)]
    pub speeds: Speeds,
    /// Which of these figures come from users' reports. The others are assumed.
    pub sourced: &'static [&'static str],
}

fn by_name<S: Serializer>(kind: &DeviceKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}

const SIZES: &[&str] = &["total", "runtime"];
const TOTAL: &[&str] = &["total"];

/// `sizes` are the label, the driver's total and the runtime's share, in GiB. `speeds` are in TFLOP/s, then TB/s
/// of memory and GB/s of the link.
const fn card(
    names: &'static [&'static str],
    kind: DeviceKind,
    sizes: [f64; 3],
    speeds: [f64; 3],
    sourced: &'static [&'static str],
) -> Card {
    Card {
        name: names[0],
        aliases: names.split_at(1).1,
        kind,
        label_gib: sizes[0] as u64,
        total_bytes: (sizes[1] * GIB) as u64,
        runtime_bytes: (sizes[2] * GIB) as u64,
        speeds: Speeds {
            flops: speeds[0] * 1e12,
            memory_bytes_per_second: speeds[1] * 1e12,
            link_bytes_per_second: speeds[2] * 1e9,
            random_numbers: 1e12,
        },
        sourced,
    }
}

#[rustfmt::skip]
const CARDS: &[Card] = &[
    card(&["910B", "910B1", "910B2", "910B3"], Npu,  [64.0,  60.96,  0.9], [300.0, 1.6,  25.0], SIZES),
    card(&["910B4"],                           Npu,  [32.0,  29.50,  0.9], [280.0, 0.8,  25.0], TOTAL),
    card(&["910C"],                            Npu,  [64.0,  61.27,  0.9], [376.0, 1.6,  50.0], TOTAL),
    card(&["A100-80GB", "A800"],               Cuda, [80.0,  79.15,  0.5], [312.0, 2.0,  25.0], TOTAL),
    card(&["A100-40GB"],                       Cuda, [40.0,  39.39,  0.5], [312.0, 1.55, 25.0], &[]),
    card(&["H100", "H800"],                    Cuda, [80.0,  79.22,  0.7], [989.0, 3.35, 50.0], TOTAL),
    card(&["H20"],                             Cuda, [96.0,  95.00,  0.7], [148.0, 4.0,  50.0], &[]),
    card(&["H200"],                            Cuda, [141.0, 139.72, 0.7], [989.0, 4.8,  50.0], TOTAL),
    card(&["L40S"],                            Cuda, [48.0,  44.53,  0.5], [362.0, 0.86, 25.0], TOTAL),
    card(&["A6000"],                           Cuda, [48.0,  47.38,  0.5], [155.0, 0.77, 25.0], TOTAL),
    card(&["4090", "RTX4090", "3090"],         Cuda, [24.0,  23.64,  0.5], [165.0, 1.0,  25.0], TOTAL),
    card(&["V100-32GB"],                       Cuda, [32.0,  31.74,  0.4], [125.0, 0.9,  12.0], &[]),
    card(&["V100-16GB"],                       Cuda, [16.0,  15.77,  0.4], [125.0, 0.9,  12.0], TOTAL),
];

impl Card {
    /// Ascend's first, and the most usual of each kind before the others.
    pub fn all() -> &'static [Self] {
        CARDS
    }

    /// The card that stands for a kind of device where none is named.
    pub fn usual(kind: DeviceKind) -> &'static Self {
        CARDS
            .iter()
            .find(|card| card.kind == kind)
            .unwrap_or(&CARDS[0])
    }

    /// The smallest of this kind whose label says `bytes`, in GiB or, as labels write it, in GB.
    pub(crate) fn labelled(bytes: u64, kind: DeviceKind) -> Option<&'static Self> {
        let is_meant = |card: &&Self| {
            let is_of_kind = kind == card.kind || kind == DeviceKind::Unknown;
            is_of_kind && [card.label_gib << 30, card.label_gib * 1_000_000_000].contains(&bytes)
        };
        CARDS
            .iter()
            .filter(is_meant)
            .min_by_key(|card| card.usable_bytes())
    }

    /// What a job's allocator can have of it, if the job has no collectives.
    pub fn usable_bytes(&self) -> u64 {
        self.total_bytes - self.runtime_bytes
    }
}

impl FromStr for Card {
    type Err = String;

    /// Case, dashes and the maker's name do not matter.
    fn from_str(name: &str) -> Result<Self, String> {
        let plain = |name: &str| {
            let mut letters = name
                .to_uppercase()
                .replace(|it: char| !it.is_alphanumeric(), "");
            for maker in ["ASCEND", "NVIDIA", "RTX"] {
                letters = letters.replace(maker, "");
            }
            letters
        };
        let is_named = |card: &&Self| {
            card.aliases
                .iter()
                .chain([&card.name])
                .any(|it| plain(it) == plain(name))
        };
        CARDS.iter().find(is_named).copied().ok_or_else(|| {
            let names = Vec::from_iter(CARDS.iter().map(|card| card.name)).join(", ");
            format!("use one of {names}, or give the card's size as the capacity")
        })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
