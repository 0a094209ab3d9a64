//! Tells a mask's −infinity from a fault's, in msprobe's figures.
//!
//! Nearly every attention layer holds −infinity on purpose. msprobe records no edges, but a tensor has the same
//! figures where it is written and where it is read, which is enough to follow it.

use hashbrown::{HashMap, HashSet};

use super::{BadValue, BadValues};
use crate::Io;
use crate::read::{KernelDump, StoredTensor};
use crate::tensor::{FLOAT16_MAX, element_count};

/// The two values that masks are filled with.
const FILLS: [f64; 2] = [f64::NEG_INFINITY, -FLOAT16_MAX];

/// Operators that sum products. No mask is made that way, so their −infinity is an overflow.
const PRODUCTS: [&str; 6] = ["matmul", "__matmul__", "mm", "bmm", "einsum", "linear"];

/// A tensor by the index of its kernel, and its own index there.
pub(super) type TensorIndex = (usize, usize);

/// The tensors that one −infinity spread to.
#[derive(Default)]
pub(super) struct Trail {
    pub(super) tensors: Vec<TensorIndex>,
    /// The first kernel that took it in and gave ordinary values.
    pub(super) died_out_in: Option<usize>,
    /// The program passed the value as an argument, as to `masked_fill`.
    requested: bool,
    /// It arrived ready-made with 0 as its greatest value, as a mask that is added to scores does.
    additive: bool,
    /// It began as an overflow, whatever became of it.
    overflowed: bool,
    /// A kernel made NaN or +infinity of it before any had absorbed it.
    did_harm: bool,
    /// Its latest tensor is a single number, such as the loss.
    ends_in_scalar: bool,
    /// The later trail that carries it on, as when two masks are added, and the kernel in which they met.
    merged_into: Option<(usize, usize)>,
    /// It carries on a trail that is no mask.
    carries_fault: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Unknown,
    Ordinary,
    MaskLike,
    Faulty,
}

fn classify(tensor: &StoredTensor) -> Class {
    let Some(figures) = tensor.figures().filter(|_| !tensor.unjudged) else {
        return Class::Unknown;
    };
    match BadValues::shown_by(figures, tensor.desc().data_type) {
        None => Class::Unknown,
        Some(kinds) if kinds.is_empty() => Class::Ordinary,
        Some(kinds) if kinds.contains(BadValue::Nan) => Class::Faulty,
        Some(kinds) if kinds.contains(BadValue::PositiveInfinity) => Class::Faulty,
        Some(_) if figures.min.is_some_and(|min| FILLS.contains(&min)) => {
            let is_saturated = figures.max == Some(FLOAT16_MAX);
            if is_saturated {
                Class::Faulty
            } else {
                Class::MaskLike
            }
        }
        Some(_) => Class::Faulty,
    }
}

/// Stays the same through a reshape or a transpose, which msprobe does not record.
fn fingerprint(tensor: &StoredTensor) -> (Option<u64>, u64) {
    let max = tensor.figures().and_then(|figures| figures.max);
    (max.map(f64::to_bits), element_count(tensor.desc().shape()))
}

fn is_product(kernel: &KernelDump) -> bool {
    let op_type = &kernel.launch.op_type;
    PRODUCTS.iter().any(|it| it.eq_ignore_ascii_case(op_type))
}

fn asks_for_fill(kernel: &KernelDump) -> bool {
    kernel.attributes.iter().any(|(name, value)| {
        name.starts_with("input") && value.parse().is_ok_and(|value| FILLS.contains(&value))
    })
}

/// The tensors whose values must be counted to tell whether the kernel overflowed beside a mask that it passes on.
/// The figures are the same either way.
pub(super) fn undecided_tensors(kernel: &KernelDump) -> Vec<usize> {
    let all = kernel.tensors.iter().enumerate();
    let masked = Vec::from_iter(all.filter(|(_, it)| classify(it) == Class::MaskLike));
    let has = |io| masked.iter().any(|(_, it)| it.slot().io == io);
    if !has(Io::Input) || !has(Io::Output) || may_widen_mask(kernel) {
        return Vec::new();
    }
    masked.into_iter().map(|(index, _)| index).collect()
}

/// Whether it can mask more than its inputs do: by a fill, by indices, by other ranks' tensors, or inside a module.
fn may_widen_mask(kernel: &KernelDump) -> bool {
    let is_indices = |it: &StoredTensor| it.desc().data_type.is_always_finite() && !it.is_bool();
    asks_for_fill(kernel)
        || kernel.tensors.iter().any(is_indices)
        || kernel.launch.is_collective()
        || matches!(
            kernel.launch.name.split_once('.'),
            Some(("Module" | "Cell", _))
        )
}

/// The trails of one step on one rank that did no harm. The outputs in `overflows` hold more than their kernel's masks.
pub(super) fn harmless_trails(
    kernels: &[KernelDump],
    overflows: &HashSet<TensorIndex>,
) -> Vec<Trail> {
    let mut trails = Vec::<Trail>::new();
    let mut trail_of = HashMap::new();
    let mut has_fault = false;
    for (at, kernel) in kernels.iter().enumerate() {
        let classes: Vec<_> = kernel.tensors.iter().map(classify).collect();
        let side = |io, class| {
            let all = kernel.tensors.iter().enumerate().zip(&classes);
            all.filter(move |((_, tensor), found)| tensor.slot().io == io && **found == class)
                .map(|(indexed, _)| indexed)
        };
        let has = |io, class| side(io, class).next().is_some();
        has_fault |= classes.contains(&Class::Faulty);

        let mut taken_in = HashSet::new();
        let mut latest = None;
        for io in [Io::Input, Io::Output] {
            for (index, tensor) in side(io, Class::MaskLike) {
                let known = trail_of.get(&fingerprint(tensor)).copied();
                let is_beside_mask = overflows.contains(&(at, index));
                let inherited = match io {
                    _ if is_beside_mask => None,
                    Io::Input => known,
                    Io::Output => latest.or(known),
                };
                let id = inherited.unwrap_or_else(|| {
                    trails.push(Trail {
                        requested: io == Io::Output && asks_for_fill(kernel),
                        additive: io == Io::Input
                            && tensor.figures().is_some_and(|it| it.max == Some(0.0)),
                        overflowed: is_beside_mask || io == Io::Output && is_product(kernel),
                        ..Trail::default()
                    });
                    trails.len() - 1
                });
                trail_of.insert(fingerprint(tensor), id);
                trails[id].tensors.push((at, index));
                if io == Io::Input {
                    taken_in.insert(id);
                    latest = latest.max(Some(id));
                } else {
                    trails[id].ends_in_scalar = tensor.is_one_number();
                    if is_beside_mask {
                        latest = Some(id);
                    }
                }
            }
        }

        let makes_fault = has(Io::Output, Class::Faulty) && !has(Io::Input, Class::Faulty);
        let absorbs = side(Io::Output, Class::Ordinary).any(|(_, tensor)| !tensor.is_bool())
            && !has(Io::Output, Class::MaskLike)
            && !has(Io::Output, Class::Faulty);
        for id in taken_in {
            let trail = &mut trails[id];
            if trail.died_out_in.is_none() && trail.merged_into.is_none() {
                trail.did_harm |= makes_fault;
                trail.died_out_in = absorbs.then_some(at);
                if Some(id) != latest && has(Io::Output, Class::MaskLike) {
                    trail.merged_into = latest.map(|carrier| (carrier, at));
                }
            }
        }
    }
    keep_harmless(trails, kernels, has_fault)
}

/// Drops the trails that are faults, and the parts of the others that hold one.
fn keep_harmless(mut trails: Vec<Trail>, kernels: &[KernelDump], has_fault: bool) -> Vec<Trail> {
    let tensor = |&(at, index): &TensorIndex| &kernels[at].tensors[index];
    for id in (0..trails.len()).rev() {
        if let Some((carrier, _)) = trails[id].merged_into {
            trails[id].died_out_in = trails[carrier].died_out_in;
        }
    }
    let is_harmless = |trail: &Trail| {
        // NaN from elsewhere may swallow a mask before anything absorbs it.
        let came_to_nothing = trail.died_out_in.is_some() || has_fault;
        let is_innocent = trail.additive || came_to_nothing && !trail.did_harm;
        trail.requested || is_innocent && !trail.ends_in_scalar && !trail.overflowed
    };
    for id in 0..trails.len() {
        if let Some((carrier, met_in)) = trails[id].merged_into
            && (trails[id].carries_fault || !is_harmless(&trails[id]))
        {
            let is_before = |it: &TensorIndex| {
                it.0 < met_in || it.0 == met_in && tensor(it).slot().io == Io::Input
            };
            trails[carrier].tensors.retain(is_before);
            trails[carrier].carries_fault = true;
        }
    }
    trails.retain(is_harmless);
    // A mask that was asked for is still a fault where it becomes a result, such as the loss.
    for trail in trails.iter_mut().filter(|trail| trail.ends_in_scalar) {
        let is_array = |it: &TensorIndex| !tensor(it).is_one_number();
        if let Some(last) = trail.tensors.iter().rposition(is_array) {
            trail.tensors.truncate(last + 1);
        }
    }
    trails
}
