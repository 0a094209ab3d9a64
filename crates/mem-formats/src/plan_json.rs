//! Plan JSON.

use std::io::{self, Write};

use kernel_graph::{Graph, Kernel, KernelId, Role, Schedule};
use mem_reuse::{BodyArea, Placement, Profile, Rules, Streams};

use crate::Error;
use crate::error::quoted;
use crate::json::{self, VERSION, WholeNumber, lookup, record};
use crate::step_json::StepRecord;

const WRONG_GRAPH: &str = "check that the plan was made for this graph, with the same dimensions";

record! {
    /// The file has a version and options; a body has neither.
    PlanRecord is "a plan" {
        version: Option<WholeNumber> = default,
        peak_bytes: WholeNumber,
        options: Option<OptionsRecord> = default,
        order: Option<Vec<String>> = default,
        /// In place of `order`. Readers that do not know this key refuse it, as they must.
        schedule: Option<Vec<StepRecord>> = default,
        on_host: Vec<String> = default,
        tensors: Vec<TensorRecord>,
        #[serde(default, deserialize_with = "json::or_default")]
        workspaces: Vec<WorkspaceRecord>,
        bodies: Vec<AreaRecord> = default,
    }
}

record! {
    OptionsRecord is "a plan's options" {
        profile: Option<String> = default,
        streams: Option<String> = default,
        donate_inputs: Option<bool> = default,
        keep_summaries: Option<bool> = default,
        reuse: Option<bool> = default,
        reorder: Option<bool> = default,
        in_place: Option<bool> = default,
        concat_parts: Option<bool> = default,
        slice_views: Option<bool> = default,
        replay_random: Option<bool> = default,
        link: Option<WholeNumber> = default,
        import: Vec<String> = default,
    }
}

record! {
    TensorRecord is "a tensor's place" {
        name: String,
        offset: WholeNumber,
        bytes: Option<WholeNumber> = default,
    }
}

record! {
    WorkspaceRecord is "a workspace's place" {
        kernel: String,
        index: WholeNumber,
        offset: WholeNumber,
        bytes: Option<WholeNumber> = default,
    }
}

record! {
    AreaRecord is "the place of a kernel's bodies" {
        kernel: String,
        offset: WholeNumber,
        plans: Vec<PlanRecord>,
    }
}

/// A plan as it is in a file: by name, and not yet tied to a graph.
#[derive(Debug, PartialEq)]
pub struct PlanFile(PlanRecord);

impl PlanFile {
    /// Describes a placement of `graph`.
    pub fn new(graph: &Graph, placement: &Placement) -> Self {
        let rules = placement.rules();
        let options = OptionsRecord {
            profile: Some(rules.profile().name().into()),
            streams: Some(rules.streams().name().into()),
            donate_inputs: Some(rules.donate_inputs()),
            keep_summaries: Some(rules.keep_summaries()),
            reuse: Some(rules.reuse()),
            reorder: Some(rules.reorder()),
            in_place: Some(rules.in_place()),
            concat_parts: Some(rules.concat_parts()),
            slice_views: Some(rules.slice_views()),
            replay_random: None,
            link: None,
            import: Vec::new(),
        };
        Self(PlanRecord {
            version: Some(WholeNumber(VERSION)),
            options: Some(options),
            ..PlanRecord::of(graph, placement)
        })
    }

    /// Describes a placement of a graph from [`Graph::unroll`], with its schedule.
    pub fn scheduled(unrolled: &Graph, placement: &Placement, replay_random: bool) -> Self {
        let steps = placement
            .order()
            .iter()
            .map(|&id| StepRecord::of(unrolled, id));
        let on_host = unrolled.tensors().filter(|(_, t)| t.role() == Role::Host);
        let Self(mut record) = Self::new(unrolled, placement);
        record.order = None;
        record.schedule = Some(steps.collect());
        record.on_host = on_host.map(|(_, tensor)| tensor.name().into()).collect();
        if let Some(options) = &mut record.options {
            options.replay_random = Some(replay_random);
        }
        Self(record)
    }

    /// The steps of `graph`, if the plan has a schedule. Its offsets are then those of the graph that
    /// [`Graph::unroll`] makes of this, which is the one to give [`to_placement`](Self::to_placement).
    ///
    /// # Errors
    /// If it names a kernel or a tensor that the graph lacks.
    pub fn schedule(&self, graph: &Graph) -> Result<Option<Schedule>, Error> {
        let Some(steps) = &self.0.schedule else {
            return Ok(None);
        };
        let lacks = |list: &str, at: usize, kind: &str, name: &str| {
            let problem = format!("there is no {kind} {}; {WRONG_GRAPH}", quoted(name));
            Error::at(format!("{list}[{at}]"), problem)
        };
        let step = |(at, step): (usize, &StepRecord)| {
            let kind = step.kind.map_or("kernel", |_| "tensor");
            (step.to_step(graph)).ok_or_else(|| lacks("schedule", at, kind, &step.name))
        };
        let weight = |(at, name): (usize, &String)| {
            (graph.tensor_named(name)).ok_or_else(|| lacks("on_host", at, "tensor", name))
        };
        let on_host = self.0.on_host.iter().enumerate().map(weight);
        Ok(Some(Schedule {
            steps: steps
                .iter()
                .enumerate()
                .map(step)
                .collect::<Result<_, _>>()?,
            on_host: on_host.collect::<Result<_, _>>()?,
        }))
    }

    /// Records the bytes a second of the link to the host that its schedule was made for.
    #[must_use]
    pub fn with_link(mut self, bytes_per_second: Option<u64>) -> Self {
        if let Some(options) = &mut self.0.options {
            options.link = bytes_per_second.map(WholeNumber);
        }
        self
    }

    /// The speed recorded by [`with_link`](Self::with_link).
    pub fn link(&self) -> Option<u64> {
        Some(self.0.options.as_ref()?.link?.0).filter(|&speed| speed > 0)
    }

    /// Whether its schedule counts on the runtime to replay the state of a random kernel that runs again.
    pub fn replays_random(&self) -> bool {
        let options = self.0.options.as_ref();
        options.is_some_and(|options| options.replay_random == Some(true))
    }

    /// Records the command-line flags with which the graph was imported from a model.
    #[must_use]
    pub fn with_import_flags(mut self, flags: Vec<String>) -> Self {
        if let Some(options) = &mut self.0.options {
            options.import = flags;
        }
        self
    }

    /// The flags recorded by [`with_import_flags`](Self::with_import_flags).
    pub fn import_flags(&self) -> &[String] {
        self.0
            .options
            .as_ref()
            .map_or(&[], |options| &options.import)
    }

    /// Reads plan JSON.
    ///
    /// # Errors
    /// For malformed JSON or an unknown key.
    pub fn parse(text: &str) -> Result<Self, Error> {
        json::parse_versioned(text).map(Self)
    }

    /// Writes plan JSON.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        json::write(out, &self.0)
    }

    /// Ties it to `graph`, without verifying it. `defaults` fill in for options that the file leaves out.
    ///
    /// # Errors
    /// If it names something twice, or something that the graph lacks or needs more bytes for.
    pub fn to_placement(&self, graph: &Graph, defaults: Rules) -> Result<Placement, Error> {
        let rules = self
            .0
            .options
            .as_ref()
            .map_or(Ok(defaults), |options| options.over(defaults));
        self.0.to_placement(
            graph,
            rules.map_err(|problem| Error::at("options", problem))?,
        )
    }
}

impl OptionsRecord {
    fn over(&self, rules: Rules) -> Result<Rules, String> {
        let profile = self.profile.as_deref().map(|name| {
            lookup(
                name,
                Profile::ALL.iter().map(|&known| (known.name(), known)),
            )
        });
        let streams = self.streams.as_deref().map(|name| {
            lookup(
                name,
                Streams::ALL.iter().map(|&known| (known.name(), known)),
            )
        });
        Ok(rules
            .with_profile(profile.transpose()?.unwrap_or(rules.profile()))
            .with_streams(streams.transpose()?.unwrap_or(rules.streams()))
            .with_donate_inputs(self.donate_inputs.unwrap_or(rules.donate_inputs()))
            .with_keep_summaries(self.keep_summaries.unwrap_or(rules.keep_summaries()))
            .with_reuse(self.reuse.unwrap_or(rules.reuse()))
            .with_reorder(self.reorder.unwrap_or(rules.reorder()))
            .with_in_place(self.in_place.unwrap_or(rules.in_place()))
            .with_concat_parts(self.concat_parts.unwrap_or(rules.concat_parts()))
            .with_slice_views(self.slice_views.unwrap_or(rules.slice_views())))
    }
}

impl PlanRecord {
    fn of(graph: &Graph, placement: &Placement) -> Self {
        let tensors = graph.tensors().filter_map(|(id, tensor)| {
            Some(TensorRecord {
                name: tensor.name().into(),
                offset: WholeNumber(placement.tensor(id)?),
                bytes: Some(WholeNumber(tensor.bytes())),
            })
        });
        let workspaces = graph.kernels().flat_map(|(id, kernel)| {
            kernel
                .workspaces()
                .iter()
                .enumerate()
                .filter_map(move |(index, &bytes)| {
                    let offset = WholeNumber(placement.workspace(id, index)?);
                    Some(WorkspaceRecord {
                        kernel: kernel.name().into(),
                        index: WholeNumber(index as u64),
                        offset,
                        bytes: Some(WholeNumber(bytes)),
                    })
                })
        });
        let area = |(id, kernel): (KernelId, &Kernel)| {
            let area = placement.body_area(id)?;
            let plans = kernel
                .bodies()
                .iter()
                .zip(area.bodies())
                .map(|(body, placement)| Self::of(body.graph(), placement));
            Some(AreaRecord {
                kernel: kernel.name().into(),
                offset: WholeNumber(area.offset()),
                plans: plans.collect(),
            })
        };
        Self {
            version: None,
            peak_bytes: WholeNumber(placement.peak_bytes()),
            options: None,
            order: Some(
                placement
                    .order()
                    .iter()
                    .map(|&id| graph[id].name().to_owned())
                    .collect(),
            ),
            schedule: None,
            on_host: Vec::new(),
            tensors: tensors.collect(),
            workspaces: workspaces.collect(),
            bodies: graph.kernels().filter_map(area).collect(),
        }
    }

    fn to_placement(&self, graph: &Graph, rules: Rules) -> Result<Placement, Error> {
        let fault = |list: &str, at: usize, problem: String| {
            Error::at(format!("{list}[{at}]"), format!("{problem}; {WRONG_GRAPH}"))
        };
        let kernel = |list, at, name: &str| {
            graph
                .kernel_named(name)
                .ok_or_else(|| fault(list, at, format!("there is no kernel {}", quoted(name))))
        };
        let check =
            |list, at, name: &str, is_repeated: bool, bytes: Option<WholeNumber>, needed: u64| {
                match bytes {
                    _ if is_repeated => {
                        Err(fault(list, at, format!("{} is placed twice", quoted(name))))
                    }
                    Some(WholeNumber(bytes)) if bytes < needed => Err(fault(
                        list,
                        at,
                        format!("{} has {bytes} bytes but needs {needed}", quoted(name)),
                    )),
                    _ => Ok(()),
                }
            };
        let mut placement = Placement::new(graph, rules, self.peak_bytes.0);
        if let Some(schedule) = &self.schedule {
            if self.order.is_some() {
                return Err(Error::at(
                    "order",
                    "the plan has a `schedule` too; keep one",
                ));
            }
            let steps = graph.order().iter().map(|&id| StepRecord::of(graph, id));
            if steps.len() != schedule.len() || steps.zip(schedule).any(|(a, b)| !a.is_like(b)) {
                return Err(Error::at(
                    "schedule",
                    "the graph is not unrolled by it; only a whole plan may have a schedule, and \
                     its reader must follow that",
                ));
            }
        }
        if self.schedule.is_none() && !self.on_host.is_empty() {
            let problem = "without a `schedule` nothing loads these weights; remove the key";
            return Err(Error::at("on_host", problem));
        }
        if let Some(order) = &self.order {
            placement.set_order(
                order
                    .iter()
                    .enumerate()
                    .map(|(at, name)| kernel("order", at, name))
                    .collect::<Result<_, _>>()?,
            );
        }
        for (
            at,
            TensorRecord {
                name,
                offset,
                bytes,
            },
        ) in self.tensors.iter().enumerate()
        {
            let id = graph.tensor_named(name).ok_or_else(|| {
                fault(
                    "tensors",
                    at,
                    format!("there is no tensor {}", quoted(name)),
                )
            })?;
            check(
                "tensors",
                at,
                name,
                placement.tensor(id).is_some(),
                *bytes,
                graph[id].bytes(),
            )?;
            placement.set_tensor(id, offset.0);
        }
        for (at, record) in self.workspaces.iter().enumerate() {
            let id = kernel("workspaces", at, &record.kernel)?;
            let index = usize::try_from(record.index.0).unwrap_or(usize::MAX);
            let missing = || {
                fault(
                    "workspaces",
                    at,
                    format!("kernel {} has no workspace {index}", quoted(&record.kernel)),
                )
            };
            let needed = *graph[id].workspaces().get(index).ok_or_else(missing)?;
            check(
                "workspaces",
                at,
                &record.kernel,
                placement.workspace(id, index).is_some(),
                record.bytes,
                needed,
            )?;
            placement.set_workspace(id, index, record.offset.0);
        }
        for (at, record) in self.bodies.iter().enumerate() {
            let id = kernel("bodies", at, &record.kernel)?;
            check(
                "bodies",
                at,
                &record.kernel,
                placement.body_area(id).is_some(),
                None,
                0,
            )?;
            let plans = graph[id]
                .bodies()
                .iter()
                .zip(&record.plans)
                .map(|(body, plan)| {
                    plan.to_placement(body.graph(), rules.with_donate_inputs(false))
                });
            let plans = plans
                .collect::<Result<_, _>>()
                .map_err(|error| Error::wrapping(format!("bodies[{at}]"), error))?;
            placement.set_body_area(id, BodyArea::new(record.offset.0, plans));
        }
        Ok(placement)
    }
}
