//! What a schedule moves to the host and back.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kernel_graph::{Graph, Move, Role};
use mem_recompute::Figures;
use serde::Serialize;

use super::words::{time, without_numbers};
use crate::units::{count, rough_size};

/// What only a plan with a link to the host has.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TrafficFigures {
    /// The link's speed each way; `None` for a plan that does not record it.
    pub link_bytes_per_second: Option<u64>,
    /// How long kernels wait for copies, in percent of running each kernel once.
    pub wait_percent: Option<f64>,
    /// What a step copies to the host.
    pub stored_bytes: u64,
    /// What it copies from there.
    pub loaded_bytes: u64,
    /// The most that the host holds at once.
    pub host_peak_bytes: u64,
    /// What the executor pins, as each copy on the host has a place of its own. A limit on the host is on this.
    pub host_bytes: u64,
    /// The weights that are on the host between steps.
    pub host_weight_bytes: u64,
    /// What moves, the most first. Results go by their module or else their operator, and weights are one group.
    pub moved: Vec<MovedGroup>,
}

/// The tensors of one kind that go to the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MovedGroup {
    /// Its name, with numbered layers taken together.
    pub name: String,
    /// What a step copies of it to the host.
    pub stored_bytes: u64,
    /// What it copies back.
    pub loaded_bytes: u64,
}

impl TrafficFigures {
    /// `None` if there is no link and nothing moves.
    pub(crate) fn new(unrolled: &Graph, figures: Figures, link: Option<u64>) -> Option<Self> {
        let on_host = unrolled.tensors().filter(|(_, t)| t.role() == Role::Host);
        let moved = groups(unrolled);
        (link.is_some() || figures.host_bytes > 0).then(|| Self {
            link_bytes_per_second: link,
            wait_percent: link.map(|_| figures.wait_percent),
            stored_bytes: figures.stored_bytes,
            loaded_bytes: figures.loaded_bytes,
            host_peak_bytes: figures.host_peak_bytes,
            host_bytes: figures.host_bytes,
            host_weight_bytes: (on_host.map(|(_, t)| t.bytes())).fold(0, u64::saturating_add),
            moved,
        })
    }

    /// Its rows of a text's table.
    pub(crate) fn rows(&self) -> Vec<(&'static str, String)> {
        let mut moves = format!(
            "{} to the host and {} back",
            rough_size(self.stored_bytes),
            rough_size(self.loaded_bytes)
        );
        if let Some((speed, wait)) = self.link_bytes_per_second.zip(self.wait_percent) {
            moves += &format!(", at {}; waits take {}", link_speed(speed), time(wait));
        }
        let mut host = rough_size(self.host_bytes);
        if self.host_weight_bytes > 0 {
            host += &format!(
                ", of which weights take {}",
                rough_size(self.host_weight_bytes)
            );
        }
        vec![("Moves", moves), ("Host", host)]
    }

    pub(super) fn paragraph(&self, listed: usize) -> Option<String> {
        let line =
            |[stored, loaded, name]: [String; 3]| format!("\n  {stored:>11}{loaded:>11}  {name}");
        let mut text = format!("Moved\n  {:>11}{:>11}", "to the host", "back");
        let (first, rest) = self.moved.split_at(self.moved.len().min(listed));
        let rest = (!rest.is_empty()).then(|| MovedGroup {
            name: format!("{} more", count(rest.len())),
            stored_bytes: rest
                .iter()
                .map(|group| group.stored_bytes)
                .fold(0, u64::saturating_add),
            loaded_bytes: rest
                .iter()
                .map(|group| group.loaded_bytes)
                .fold(0, u64::saturating_add),
        });
        for group in first.iter().chain(&rest) {
            let [name, stored, loaded] = group.row();
            text += &line([stored, loaded, name]);
        }
        (!first.is_empty()).then_some(text)
    }
}

impl MovedGroup {
    pub(super) fn row(&self) -> [String; 3] {
        [
            self.name.clone(),
            rough_size(self.stored_bytes),
            rough_size(self.loaded_bytes),
        ]
    }
}

/// Links are sold in powers of ten.
fn link_speed(bytes_per_second: u64) -> String {
    format!("{}/s", bytesize::ByteSize(bytes_per_second).display().si())
}

fn groups(unrolled: &Graph) -> Vec<MovedGroup> {
    let mut groups: BTreeMap<String, MovedGroup> = BTreeMap::new();
    for (kind, tensor) in unrolled.kernels().filter_map(|(_, kernel)| kernel.moves()) {
        let tensor = &unrolled[tensor];
        let name = match tensor.producer().map(|producer| &unrolled[producer]) {
            None => "(weights)".into(),
            Some(kernel) if !kernel.module().is_empty() => without_numbers(kernel.module()),
            Some(kernel) if !kernel.op().is_empty() => kernel.op().into(),
            Some(_) => "(results)".into(),
        };
        let group = groups.entry(name).or_default();
        let sum = match kind {
            Move::Store => &mut group.stored_bytes,
            Move::Load => &mut group.loaded_bytes,
            Move::Free => continue,
        };
        *sum = sum.saturating_add(tensor.bytes());
    }
    let named = groups
        .into_iter()
        .map(|(name, group)| MovedGroup { name, ..group });
    let mut groups: Vec<_> = named.collect();
    groups.sort_by_key(|group| Reverse(group.loaded_bytes));
    groups
}
