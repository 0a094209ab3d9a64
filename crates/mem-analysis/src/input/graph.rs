//! A kernel graph from any input, alone or with a plan.

use std::path::Path;

use kernel_graph::Graph;
use mem_formats::{Encoding, PlanFile};
use mem_recompute::{Link, Random, ScheduleViolation, measure_schedule};
use mem_reuse::{Placement, Rules};

use super::{Content, Input, input_name};
use crate::error::{AnalysisError, InFile, Result};
use crate::note::{Note, Setting};
use crate::options::ModelOptions;
use crate::recompute::TrafficFigures;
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
    /// What a valid schedule takes, unless that depends on a link that the plan does not record, and what it moves.
    pub(crate) extra_percent: Option<f64>,
    pub(crate) traffic: Option<TrafficFigures>,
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
            extra_percent: None,
            traffic: None,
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
            let measured =
                measure_schedule(&loaded.graph, &schedule, random, plan.link().map(Link::new));
            loaded.schedule_violation = measured.clone().err();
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
            if let Ok(figures) = measured {
                let is_timed = plan.link().is_some() || !schedule.uses_host();
                loaded.extra_percent = is_timed.then_some(figures.extra_percent);
                loaded.traffic = TrafficFigures::new(&loaded.graph, figures, plan.link());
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
