//! What each saving is worth, taken one after another.

use kernel_graph::Graph;
use mem_reuse::{Plan, Rules};
use onnx_import::{Folding, Model, Options};

use super::{Error, sketch};

/// The need with one more saving than the step before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Saving {
    /// What this step adds.
    pub(crate) name: &'static str,
    /// The lower bound of the planned region, which does not depend on a search's luck.
    pub(crate) peak_bytes: u64,
    /// That and the weights.
    pub(crate) total_bytes: u64,
}

impl Saving {
    /// The step that `plan` stands for.
    pub(crate) fn new(name: &'static str, plan: &Plan) -> Self {
        Self {
            name,
            peak_bytes: plan.lower_bound_bytes(),
            total_bytes: plan.lower_bound_bytes() + plan.weight_bytes(),
        }
    }
}

/// Starts from the graph as written and adds each saving that is on: `views`, the `folded` graph, and those
/// that `rules` allow.
pub(crate) fn savings(
    model: &Model,
    options: &Options,
    views: bool,
    folded: Option<&Graph>,
    rules: Rules,
) -> Result<Vec<Saving>, Error> {
    let unfolded = |views: bool| {
        model
            .import(&options.clone().folding(Folding::Off).views(views))
            .map_err(Error::Import)
    };
    let bare = rules
        .with_in_place(false)
        .with_concat_parts(false)
        .with_slice_views(false);
    let in_place = bare.with_in_place(rules.in_place());
    let step =
        |name, graph: &Graph, rules| sketch(graph, rules).map(|plan| Saving::new(name, &plan));

    let mut imported = unfolded(false)?;
    let mut steps = vec![step("as written", imported.graph(), bare)?];
    if views {
        imported = unfolded(true)?;
        steps.push(step("views", imported.graph(), bare)?);
    }
    let last = folded.unwrap_or(imported.graph());
    let rest = [
        ("in-place", rules.in_place(), imported.graph(), in_place),
        ("folding", folded.is_some(), last, in_place),
        (
            "concat parts",
            rules.concat_parts(),
            last,
            rules.with_slice_views(false),
        ),
        ("slice views", rules.slice_views(), last, rules),
    ];
    for (name, _, graph, rules) in rest.into_iter().filter(|&(_, is_on, ..)| is_on) {
        steps.push(step(name, graph, rules)?);
    }
    Ok(steps)
}
