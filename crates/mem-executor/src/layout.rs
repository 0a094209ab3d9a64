//! Taking a graph's memory from the arena, and turning a placement into an address table.

use std::collections::BTreeMap;
use std::sync::Arc;

use device_abstraction::DeviceBuffer;
use kernel_graph::{Graph, Role, Tensor, TensorId};
use mem_adapter::Arena;
use mem_recorder::Region;
use mem_reuse::{Occupant, Placement, Profile, Rules, verify_graph};

use crate::error::{ExecutorError, Result};
use crate::held::HeldBlock;
use crate::origin::{Origin, is_planned};
use crate::sizes::Sizes;
use crate::table::{AddressTable, Outside};

const REGION_TAG: &str = "planned region";
pub(crate) const OTHER_SIZE: &str =
    "has another size in the graph whose weights are shared; rename one of them";

/// Weights that another graph has already placed, by name.
pub(crate) type SharedWeights = BTreeMap<String, DeviceBuffer>;

impl AddressTable {
    /// Verifies the placement, then takes the weights from the arena's static end and the planned region from
    /// its dynamic end. External and dynamic tensors are left to [`bind`](Self::bind).
    ///
    /// Dropping the table waits for the device, and gives that memory back once no buffer of it is left.
    pub fn new(arena: &Arena, graph: impl Into<Arc<Graph>>, placement: &Placement) -> Result<Self> {
        let graph = graph.into();
        verify(&graph, placement)?;
        let (mut table, _) = lay_out(arena, graph, placement, None, &SharedWeights::new())?;
        table.waits_in_drop = true;
        Ok(table)
    }
}

pub(crate) fn verify(graph: &Graph, placement: &Placement) -> Result<()> {
    verify_graph(graph, placement).map_err(|violation| ExecutorError::Unsafe(Box::new(violation)))
}

/// Puts the weights in the static end, and the planned region in the dynamic end or over `overlaid`.
pub(crate) fn lay_out(
    arena: &Arena,
    graph: Arc<Graph>,
    placement: &Placement,
    overlaid: Option<&Arc<HeldBlock>>,
    shared: &SharedWeights,
) -> Result<(AddressTable, Arc<HeldBlock>)> {
    let rules = placement.rules();
    let device = arena.context().info();
    if rules.profile() == Profile::Exact && !device.simulated {
        return Err(ExecutorError::ExactOnHardware {
            device: device.to_string(),
        });
    }
    check_extents(&graph, placement)?;
    let region = placement.peak_bytes();
    let weights = weight_bytes(&graph, rules.profile(), shared)?;

    let stats = arena.stats();
    let both_ends = stats.size.saturating_sub(stats.static_bytes);
    let too_large = || ExecutorError::DoesNotFit {
        region,
        weights,
        free: both_ends.saturating_sub(stats.dynamic_bytes),
    };
    let does_not_fit = |error: mem_adapter::Error| match error.out_of_memory() {
        Some(_) => too_large(),
        None => error.into(),
    };
    // Even a block that is given back at once would show in the arena's peaks.
    if region.saturating_add(weights) > both_ends {
        return Err(too_large());
    }
    // The region comes last, as its growth cannot be undone.
    let weights = (weights > 0).then(|| arena.alloc_static(weights, "weights"));
    let weights = weights.transpose().map_err(does_not_fit)?;
    let weights = weights.map(|block| HeldBlock::new(arena, block));
    let block = match overlaid {
        Some(block) => block
            .grow(arena, region, REGION_TAG)
            .map(|()| block.clone()),
        None => arena
            .alloc_dynamic(region, REGION_TAG)
            .map(|block| HeldBlock::new(arena, block)),
    };
    let block = block.map_err(does_not_fit)?;
    let region = block.buffer()?;
    let mut weights = match weights {
        Some(block) => block.buffer()?,
        None => region.slice(0, 0)?,
    };
    Ok((
        table(graph, placement, rules, region, &mut weights, shared)?,
        block,
    ))
}

fn own_weights(graph: &Graph) -> impl Iterator<Item = (TensorId, &Tensor)> {
    graph
        .tensors()
        .filter(|(_, tensor)| tensor.role() == Role::Weight && tensor.base().is_none())
}

fn weight_bytes(graph: &Graph, profile: Profile, shared: &SharedWeights) -> Result<u64> {
    let mut sum = 0u64;
    for (_, tensor) in own_weights(graph) {
        match shared.get(tensor.name()) {
            Some(buffer) if buffer.len() == tensor.bytes() => {}
            Some(_) => {
                return Err(ExecutorError::Tensor {
                    tensor: tensor.name().into(),
                    problem: OTHER_SIZE,
                });
            }
            None => sum = sum.saturating_add(profile.padded(tensor.bytes()).unwrap_or(u64::MAX)),
        }
    }
    for body in graph.kernels().flat_map(|(_, kernel)| kernel.bodies()) {
        sum = sum.saturating_add(weight_bytes(body.graph(), profile, &SharedWeights::new())?);
    }
    Ok(sum)
}

/// Even an unverified plan must not reach outside its region.
fn check_extents(graph: &Graph, placement: &Placement) -> Result<()> {
    let check = |owner: Occupant, offset: Option<u64>, bytes: u64| {
        let problem = match offset.map(|offset| offset.checked_add(bytes)) {
            Some(Some(end)) if end <= placement.peak_bytes() => return Ok(()),
            Some(_) => "ends beyond the peak",
            None => "has no offset",
        };
        Err(ExecutorError::Mismatch {
            name: owner.name(graph),
            problem,
        })
    };
    for (id, tensor) in graph.tensors().filter(|&(id, _)| is_planned(graph, id)) {
        check(Occupant::Tensor(id), placement.tensor(id), tensor.bytes())?;
    }
    for (id, kernel) in graph.kernels() {
        for (index, &bytes) in kernel.workspaces().iter().enumerate() {
            check(
                Occupant::Workspace(id, index),
                placement.workspace(id, index),
                bytes,
            )?;
        }
        for (index, body) in kernel.bodies().iter().enumerate() {
            let area = placement
                .body_area(id)
                .filter(|area| index < area.bodies().len());
            check(
                Occupant::Bodies(id),
                area.map(|area| area.offset()),
                area.map_or(0, |area| area.bytes()),
            )?;
            if let Some(area) = area {
                check_extents(body.graph(), &area.bodies()[index])?;
            }
        }
    }
    Ok(())
}

/// `weights` is the room that is left for them.
fn table(
    graph: Arc<Graph>,
    placement: &Placement,
    rules: Rules,
    region: DeviceBuffer,
    weights: &mut DeviceBuffer,
    shared: &SharedWeights,
) -> Result<AddressTable> {
    let at = |offset: Option<u64>, size| {
        Region::new(
            offset
                .map(|offset| region.address().offset(offset))
                .unwrap_or_default(),
            size,
        )
    };
    let offset = |id: TensorId| placement.tensor(id).filter(|_| is_planned(&graph, id));
    let tensors: Vec<Region> = graph
        .tensors()
        .map(|(id, tensor)| at(offset(id), tensor.bytes()))
        .collect();

    let mut operands = Vec::new();
    let mut starts = Vec::new();
    let mut bodies = BTreeMap::new();
    for (id, kernel) in graph.kernels() {
        starts.push(operands.len());
        operands.extend(
            kernel
                .inputs()
                .iter()
                .chain(kernel.outputs())
                .map(|tensor| tensors[tensor.index()]),
        );
        let workspaces = kernel.workspaces().iter().enumerate();
        operands
            .extend(workspaces.map(|(index, &bytes)| at(placement.workspace(id, index), bytes)));
        if let Some(area) = placement
            .body_area(id)
            .filter(|_| !kernel.bodies().is_empty())
        {
            let room = region.slice(area.offset(), area.bytes())?;
            let unshared = SharedWeights::new();
            let tables = kernel
                .bodies()
                .iter()
                .zip(area.bodies())
                .map(|(body, placement)| {
                    table(
                        Arc::new(body.graph().clone()),
                        placement,
                        rules,
                        room.clone(),
                        weights,
                        &unshared,
                    )
                });
            bodies.insert(id, tables.collect::<Result<Vec<_>>>()?);
        }
    }

    let mut outside = BTreeMap::<TensorId, Outside>::new();
    for (id, _) in graph.tensors().filter(|&(id, _)| !is_planned(&graph, id)) {
        outside
            .entry(graph.root(id).0)
            .or_default()
            .tensors
            .push(id);
    }
    // The offsets show which permissions the plan took, by the same tests as the verifier's.
    let lies_in = |id: TensorId, (other, within): (TensorId, u64)| {
        let wanted = offset(other).and_then(|start| start.checked_add(within));
        graph[id].bytes() > 0 && wanted.is_some() && offset(id) == wanted
    };
    let origin = |(id, tensor): (TensorId, &Tensor)| {
        let is_written_over = |old: &TensorId| {
            rules.in_place() && graph[*old].bytes() >= tensor.bytes() && lies_in(id, (*old, 0))
        };
        let view = |(base, offset)| Origin::View { base, offset };
        (tensor.view_of().map(view))
            .or(tensor.overwrites().map(Origin::InPlace))
            .or(tensor
                .may_view()
                .filter(|&base| rules.slice_views() && lies_in(id, base))
                .map(view))
            .or(tensor
                .may_overwrite()
                .iter()
                .copied()
                .find(is_written_over)
                .map(Origin::InPlace))
            .unwrap_or(Origin::Fresh)
    };
    let origins: Vec<_> = graph.tensors().map(origin).collect();
    let is_part: Vec<_> = (graph.tensors())
        .map(|(id, tensor)| {
            rules.concat_parts() && tensor.may_lie_in().is_some_and(|whole| lies_in(id, whole))
        })
        .collect();

    let mut table = AddressTable {
        graph: graph.clone(),
        sizes: Sizes::new(&graph, &origins, &is_part),
        region,
        tensors,
        origins,
        is_part,
        operands,
        starts,
        outside,
        bodies,
        waits_in_drop: false,
    };
    for (id, tensor) in own_weights(&graph) {
        let buffer = match shared.get(tensor.name()) {
            Some(buffer) => buffer.clone(),
            None => {
                let padded = rules.profile().padded(tensor.bytes()).unwrap_or(u64::MAX);
                let buffer = weights.slice(0, tensor.bytes())?;
                *weights = weights.slice(padded, weights.len().saturating_sub(padded))?;
                buffer
            }
        };
        table.attach(id, Some(buffer));
    }
    Ok(table)
}
