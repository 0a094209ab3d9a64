//! Questions about an ONNX model that take many imports and plans to answer.

mod fit;
mod savings;
mod scores;
mod value_search;

pub(crate) use fit::{Largest, Limit, Trials};
use kernel_graph::Graph;
use mem_reuse::{self as reuse, Plan, PlanError, Rules, Search};
use onnx_import::{self as onnx, Folding, Imported, Model, Options};
pub(crate) use savings::{Saving, savings};
pub(crate) use scores::Scores;

/// Why a model could not be imported or planned.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Import(#[source] onnx::Error),
    #[error("{0}")]
    Plan(#[source] PlanError),
    #[error("{0}")]
    Recompute(#[source] mem_recompute::RecomputeError),
    #[error("interrupted")]
    Interrupted,
}

/// A plan without any search, for its bound and its weights.
fn sketch(graph: &Graph, rules: Rules) -> Result<Plan, Error> {
    reuse::plan(graph, rules.with_reorder(false), &Search::new().effort(0.0)).map_err(Error::Plan)
}

/// Imports with the folding under which weights and activations together need least.
pub(crate) fn smallest_import(
    model: &Model,
    options: &Options,
    rules: Rules,
) -> Result<(Folding, Imported), Error> {
    let import = |folding: Folding| {
        let imported = model
            .import(&options.clone().folding(folding))
            .map_err(Error::Import)?;
        let plan = sketch(imported.graph(), rules)?;
        Ok((plan.lower_bound_bytes() + plan.weight_bytes(), imported))
    };
    let mut folding = Folding::All;
    let (mut least, mut imported) = import(folding)?;
    // The importer's choice rests on an estimate, so the planner judges it against both extremes.
    for other in [Folding::Smallest, Folding::Off] {
        if let Ok((bytes, other_import)) = import(other)
            && bytes < least
        {
            least = bytes;
            folding = other;
            imported = other_import;
        }
    }
    Ok((folding, imported))
}
