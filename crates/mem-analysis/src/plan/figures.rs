//! The parts of a plan's answer that only some inputs have.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Explanation;
use crate::attention::Attention;
use crate::options::{Capacity, Fold};

/// Whether the plan itself fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PlanFit {
    /// It does.
    Fits,
    /// No plan can.
    DoesNotFit,
    /// The bound fits, but the best plan found does not.
    NotFound,
}

/// A plan against a capacity.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CapacityFigures {
    /// The memory that it had.
    #[serde(flatten)]
    pub capacity: Capacity,
    /// What the plan and the weights need.
    pub needed_bytes: u64,
    /// How much that is too much.
    pub short_bytes: u64,
    /// With fused attention: whether its scores fit too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_with_attention_scores: Option<bool>,
    /// Whether the plan itself fits.
    pub verdict: PlanFit,
}

/// What only plain lifetimes have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LifetimeFigures {
    /// The most that is live at once, without padding and refused requests if the input is a recording.
    pub peak_live_bytes: u64,
    /// How many offsets the input fixes.
    pub fixed_offsets: usize,
    /// The columns that mean nothing here.
    pub ignored_columns: Vec<String>,
}

/// What only a graph has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GraphFigures {
    /// The weights that stay on the device, which lie outside the planned region.
    pub weight_bytes: u64,
    /// The region and the weights.
    pub total_bytes: u64,
    /// Sums over all tensors and workspaces.
    pub totals: Totals,
    /// After reordering: the peak in the order that was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_order_peak_bytes: Option<u64>,
    /// For a SOMAS dump: the peak of MindSpore's own plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub somas_peak_bytes: Option<u64>,
    /// The tensors that were asked about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub explain: Vec<Explanation>,
    #[serde(skip)]
    pub(super) is_comparable_with_somas: bool,
}

/// Sums over a graph, whatever is alive at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// All planned tensors.
    pub tensor_bytes: u64,
    /// All workspaces.
    pub workspace_bytes: u64,
    /// The workspaces that lie on reused bytes.
    pub reused_workspace_bytes: u64,
    /// The sizes of the largest workspaces.
    pub largest_workspaces: Vec<u64>,
}

/// What only a model has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ModelFigures {
    /// The value of each dimension.
    pub dims: BTreeMap<String, u64>,
    /// The folding that was used.
    pub fold: Fold,
    /// All inputs, without the KV cache.
    pub input_bytes: u64,
    /// All outputs, without the KV cache.
    pub output_bytes: u64,
    /// The KV cache, past and present.
    pub kv_cache_bytes: u64,
    /// All else that is alive at the peak.
    pub activation_bytes: u64,
    /// What each saving is worth, taken in turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub savings: Vec<SavingStep>,
    /// How many sizes are only upper bounds.
    pub bounded_tensors: usize,
    /// The importer's warnings.
    pub warnings: Vec<String>,
    /// What fused attention may need beside the plan.
    #[serde(flatten)]
    pub attention: Attention,
    #[serde(skip)]
    pub(super) at_peak: ByClass,
    #[serde(skip)]
    pub(super) has_kv_cache: bool,
}

/// The need with one more saving than the step before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SavingStep {
    /// What this step adds.
    pub name: &'static str,
    /// The least peak.
    pub lower_bound_bytes: u64,
    /// That and the weights.
    pub total_bytes: u64,
    /// How much lower the least peak is than before.
    pub saved_bytes: i64,
    /// How much lower the total is.
    pub total_saved_bytes: i64,
}

/// What a tensor is. A buffer that holds several counts as the first of their classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    KvCache,
    Input,
    Output,
    /// One that is loaded from the host.
    Weight,
    Activation,
}

/// Bytes, indexed by [`Class`].
pub(super) type ByClass = [u64; 5];
