//! A kernel graph from any input, alone or with a plan.

use std::path::Path;

use kernel_graph::Graph;
use mem_formats::{Encoding, PlanFile};
use mem_recompute::{Random, ScheduleViolation, verify_schedule};
use mem_reuse::{Placement, Rules};

use super::{Content, Input, input_name};
use crate::error::{AnalysisError, InFile, Result};
use crate::note::{Note, Setting};
use crate::options::ModelOptions;
use crate::units::printable;

const WARNINGS_SHOWN: usize = 10;

/// A graph, with the rules that suit its source and the offsets that came with it.
#[derive(Debug)]
pub(crate) struct PlacedGraph {
    /// The graph. If the plan has a schedule, unrolled by that.
    pub(crate) graph: Graph,
    /// The rules that apply unless they are changed.
    pub(crate) default_rules: Rules,
    /// The plan that was given, or else MindSpore's own offsets from a SOMAS dump. Not verified.
    pub(crate) placement: Option<Placement>,
    /// How many of its sizes are only upper bounds.
    pub(crate) bounded_tensors: usize,
    /// What is wrong with the plan's schedule. If that cannot even be followed, there is no placement.
    pub(crate) schedule_violation: Option<ScheduleViolation>,
}

/// Logs the importer's warnings.
pub(crate) fn warn_of(file: &str, warnings: &[String]) {
    for warning in warnings.iter().take(WARNINGS_SHOWN) {
        tracing::warn!("{file}: {}", printable(warning));
    }
    if warnings.len() > WARNINGS_SHOWN {
        tracing::warn!(
            "and {} more, which a plan's JSON lists",
            warnings.len() - WARNINGS_SHOWN
        );
    }
}

fn read_plan(path: &Path) -> Result<PlanFile> {
    // We write plans as UTF-8, whatever the encoding of their input.
    let input = Input::open(path, Encoding::default())?;
    match input.content {
        Content::Plan(plan) => Ok(plan),
        _ => Err(input.wrong(Note::with(
            "give the plan JSON that `npumem plan` wrote",
            [Setting::any("output")],
        ))),
    }
}

impl Input {
    pub(crate) fn refuse_import_settings(&self, settings: &ModelOptions) -> Result<()> {
        match settings.first_given() {
            Some(setting) if !matches!(self.content, Content::Model(_)) => {
                Err(self.wrong(Note::with("remove the option for ONNX models", [setting])))
            }
            _ => Ok(()),
        }
    }

    /// The graph of a model, a SOMAS dump or graph JSON.
    pub(crate) fn into_graph(self, settings: &ModelOptions) -> Result<PlacedGraph> {
        self.refuse_import_settings(settings)?;
        let file = self.name();
        let mut bounded_tensors = 0;
        let (graph, placement) = match self.content {
            Content::Graph(graph) => (graph, None),
            Content::Model(model) => {
                let imported = settings
                    .options()
                    .and_then(|options| model.import(&options))
                    .in_file(&file)?;
                bounded_tensors = imported.bounded().len();
                warn_of(&file, imported.warnings());
                (imported.into_graph(), None)
            }
            Content::Somas(dump) => {
                let (graph, placement) = dump.into_parts();
                (graph, Some(placement))
            }
            _ => {
                return Err(
                    self.wrong("it has no kernels, so give a graph, an ONNX model or a SOMAS dump")
                );
            }
        };
        let default_rules = placement.as_ref().map_or_else(Rules::new, Placement::rules);
        Ok(PlacedGraph {
            graph,
            default_rules,
            placement,
            bounded_tensors,
            schedule_violation: None,
        })
    }

    /// The graph with the plan at `path`. A model is imported as that plan records, unless `settings` differ.
    /// A SOMAS dump can be its own plan.
    /// Random kernels are replayed if `random` or the plan says so.
    pub(crate) fn into_planned_graph(
        self,
        settings: &ModelOptions,
        path: &Path,
        random: Random,
    ) -> Result<PlacedGraph> {
        if matches!(self.content, Content::Somas(_)) && path == self.path {
            return self.into_graph(settings);
        }
        let plan = read_plan(path)?;
        let plan_name = input_name(path);
        let mut loaded = if matches!(self.content, Content::Model(_)) {
            let recorded = ModelOptions::from_flags(plan.import_flags()).ok_or_else(|| {
                AnalysisError::content(
                    &plan_name,
                    "the plan's `options.import` holds unknown flags; remove that key",
                )
            })?;
            self.into_graph(&settings.or(recorded))?
        } else {
            self.into_graph(settings)?
        };
        if let Some(schedule) = plan.schedule(&loaded.graph).in_file(&plan_name)? {
            let random = if plan.replays_random() {
                Random::Replayed
            } else {
                random
            };
            loaded.schedule_violation = verify_schedule(&loaded.graph, &schedule, random).err();
            let unrolled = loaded.graph.unroll(&schedule).in_file(&plan_name);
            let placed = unrolled.and_then(|graph| {
                let placement = plan
                    .to_placement(&graph, loaded.default_rules)
                    .in_file(&plan_name)?;
                Ok((graph, Some(placement)))
            });
            match placed {
                Ok(placed) => (loaded.graph, loaded.placement) = placed,
                // The violation says more than what follows from it.
                Err(_) if loaded.schedule_violation.is_some() => loaded.placement = None,
                Err(error) => return Err(error),
            }
            return Ok(loaded);
        }
        loaded.placement = Some(
            plan.to_placement(&loaded.graph, loaded.default_rules)
                .in_file(&plan_name)?,
        );
        Ok(loaded)
    }
}
