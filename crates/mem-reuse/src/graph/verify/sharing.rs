//! Checks where buffers lie, and that those which share bytes are ordered.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use kernel_graph::{Graph, KernelId, Lifelong, Role, TensorId};
use smallvec::{SmallVec, smallvec};

use super::GraphViolation;
use super::aliases::{Aliases, Origin};
use super::ordering::{Claim, Ordering};
use crate::graph::{Occupant, Placement, Rules};

/// A buffer, with the positions of the kernels that fill it and of all that touch it.
struct Tenant {
    owner: Occupant,
    bytes: Range<u64>,
    fills: SmallVec<[u32; 4]>,
    touches: SmallVec<[u32; 4]>,
    from_start: bool,
    to_end: bool,
}

pub(super) fn check(
    graph: &Graph,
    placement: &Placement,
    rules: Rules,
    aliases: &Aliases,
    ordering: &Ordering<'_>,
) -> Result<(), GraphViolation> {
    let site = Site {
        graph,
        placement,
        rules,
        aliases,
        ordering,
    };
    let mut tenants = site.tensor_tenants()?;
    site.check_lists(&mut tenants)?;
    let mut tenants: Vec<Tenant> = tenants.into_iter().flatten().collect();
    site.add_scratch(&mut tenants)?;
    tenants.retain(|tenant| !tenant.bytes.is_empty());
    for tenant in &mut tenants {
        // On one stream, only the first fill and the last touch matter.
        tenant
            .fills
            .sort_unstable_by_key(|&at| (ordering.stream_at(at), at));
        tenant.fills.dedup_by_key(|at| ordering.stream_at(*at));
        tenant
            .touches
            .sort_unstable_by_key(|&at| (ordering.stream_at(at), Reverse(at)));
        tenant.touches.dedup_by_key(|at| ordering.stream_at(*at));
    }
    tenants.sort_by_cached_key(|tenant| {
        tenant
            .fills
            .iter()
            .copied()
            .min()
            .filter(|_| !tenant.from_start)
    });
    site.check_successions(&tenants)
}

struct Site<'a> {
    graph: &'a Graph,
    placement: &'a Placement,
    rules: Rules,
    aliases: &'a Aliases,
    ordering: &'a Ordering<'a>,
}

impl Site<'_> {
    fn misplaced(&self, owner: Occupant, offset: u64, demand: String) -> GraphViolation {
        GraphViolation::Misplaced {
            name: owner.name(self.graph),
            offset,
            demand,
        }
    }

    /// The room that `bytes` take at `offset`, which must be aligned and within the peak.
    fn room(
        &self,
        owner: Occupant,
        offset: u64,
        bytes: Option<u64>,
    ) -> Result<Range<u64>, GraphViolation> {
        let alignment = self.rules.profile().alignment();
        let peak = self.placement.peak_bytes();
        if !offset.is_multiple_of(alignment) {
            return Err(self.misplaced(
                owner,
                offset,
                format!("it must lie at a multiple of {alignment}"),
            ));
        }
        let end = bytes
            .and_then(|bytes| offset.checked_add(bytes))
            .filter(|&end| end <= peak);
        Ok(offset..end.ok_or_else(|| {
            self.misplaced(
                owner,
                offset,
                format!("with its padding it must end within the peak of {peak}"),
            )
        })?)
    }

    /// Indexed by the number of each tensor's buffer.
    fn tensor_tenants(&self) -> Result<Vec<Option<Tenant>>, GraphViolation> {
        let graph = self.graph;
        let rules = self.rules;
        let mut tenants: Vec<Option<Tenant>> = graph.tensors().map(|_| None).collect();
        let planned = || {
            graph
                .tensors()
                .filter(|&(id, _)| graph[graph.root(id).0].role().is_planned())
        };
        for (id, tensor) in planned().filter(|(_, tensor)| tensor.base().is_none()) {
            let owner = Occupant::Tensor(id);
            let room = self.room(
                owner,
                self.aliases.bytes(graph, id).start,
                rules.profile().padded(tensor.bytes()),
            )?;
            let fills = SmallVec::new();
            let touches = SmallVec::new();
            let fresh = Tenant {
                owner,
                bytes: room.clone(),
                fills,
                touches,
                from_start: false,
                to_end: false,
            };
            let tenant = tenants[self.aliases.buffer_of[id.index()] as usize].get_or_insert(fresh);
            tenant.bytes = tenant.bytes.start.min(room.start)..tenant.bytes.end.max(room.end);
        }
        for (id, tensor) in planned() {
            let Some(tenant) = &mut tenants[self.aliases.buffer_of[id.index()] as usize] else {
                continue;
            };
            let produced = tensor
                .producer()
                .map(|kernel| self.ordering.position(kernel));
            tenant
                .fills
                .extend(produced.filter(|_| self.aliases.origins[id.index()] == Origin::Fresh));
            tenant.touches.extend(
                tensor
                    .readers()
                    .iter()
                    .map(|&kernel| self.ordering.position(kernel))
                    .chain(produced),
            );
            tenant.from_start |= tensor.role() == Role::Input
                || matches!(
                    tensor.lifelong(),
                    Some(Lifelong::FromStart | Lifelong::Always)
                );
            tenant.to_end |= matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always))
                || tensor.role() == Role::Output
                || (tensor.role() == Role::Summary && rules.keep_summaries())
                || (tensor.role() == Role::Input && !rules.donate_inputs());
        }
        Ok(tenants)
    }

    fn add_scratch(&self, tenants: &mut Vec<Tenant>) -> Result<(), GraphViolation> {
        let mut add =
            |kernel: KernelId, owner: Occupant, offset: Option<u64>, bytes: Option<u64>| {
                let offset = offset.ok_or_else(|| GraphViolation::Missing {
                    name: owner.name(self.graph),
                })?;
                let at = self.ordering.position(kernel);
                let bytes = self.room(owner, offset, bytes)?;
                tenants.push(Tenant {
                    owner,
                    bytes,
                    fills: smallvec![at],
                    touches: smallvec![at],
                    from_start: false,
                    to_end: false,
                });
                Ok(())
            };
        for (id, kernel) in self.graph.kernels() {
            for (index, &bytes) in kernel.workspaces().iter().enumerate() {
                add(
                    id,
                    Occupant::Workspace(id, index),
                    self.placement.workspace(id, index),
                    self.rules.profile().padded(bytes),
                )?;
            }
            if !kernel.bodies().is_empty() {
                let area = self.placement.body_area(id);
                add(
                    id,
                    Occupant::Bodies(id),
                    area.map(|area| area.offset()),
                    area.map(|area| area.bytes()),
                )?;
            }
        }
        Ok(())
    }

    /// Checks that lists lie back to back, and widens the tenants at their ends by the guards.
    fn check_lists(&self, tenants: &mut [Option<Tenant>]) -> Result<(), GraphViolation> {
        let graph = self.graph;
        let profile = self.rules.profile();
        let peak = self.placement.peak_bytes();
        let collectives = graph
            .kernels()
            .map(|(_, kernel)| kernel)
            .filter(|kernel| kernel.is_collective());
        let guarded = collectives.flat_map(|kernel| {
            [
                (kernel.inputs(), profile.guard_bytes()),
                (kernel.outputs(), profile.guard_bytes()),
            ]
        });
        for (list, guard) in guarded.chain(graph.contiguous().map(|list| (list, 0))) {
            let room = |&id: &TensorId| {
                let start = self.aliases.bytes(graph, id).start;
                let root = graph.root(id).0;
                let end =
                    start.saturating_add(profile.padded(graph[id].bytes()).unwrap_or(u64::MAX));
                // Offsets outside the planned region count from their own root.
                (
                    id,
                    start..end,
                    (!graph[root].role().is_planned()).then_some(root),
                )
            };
            let rooms: Vec<_> = list
                .iter()
                .map(room)
                .filter(|(_, room, _)| !room.is_empty())
                .collect();
            if let Some(pair) = rooms
                .windows(2)
                .find(|pair| pair[0].1.end != pair[1].1.start || pair[0].2 != pair[1].2)
            {
                let demand = format!(
                    "it must lie right after `{}`, at {}",
                    graph[pair[0].0].name(),
                    pair[0].1.end
                );
                return Err(self.misplaced(Occupant::Tensor(pair[1].0), pair[1].1.start, demand));
            }
            let (Some(first), Some(last), true) = (rooms.first(), rooms.last(), guard > 0) else {
                continue;
            };
            for ((id, room, _), edge) in [
                (first, first.1.start.checked_sub(guard)),
                (last, last.1.end.checked_add(guard)),
            ] {
                let Some(tenant) = &mut tenants[self.aliases.buffer_of[id.index()] as usize] else {
                    continue;
                };
                let demand = || {
                    format!(
                        "its collective needs {guard} guard bytes beside it, within the peak of {peak}"
                    )
                };
                let edge = edge
                    .filter(|&edge| edge <= peak)
                    .ok_or_else(|| self.misplaced(Occupant::Tensor(*id), room.start, demand()))?;
                tenant.bytes = tenant.bytes.start.min(edge)..tenant.bytes.end.max(edge);
            }
        }
        Ok(())
    }

    /// Each tenant need only follow the last one on its bytes, since following is transitive.
    fn check_successions(&self, tenants: &[Tenant]) -> Result<(), GraphViolation> {
        let name = |tenant: &Tenant| tenant.owner.name(self.graph);
        let clash = |old: &Tenant, new: &Tenant, reason| {
            let bytes = old.bytes.start.max(new.bytes.start)..old.bytes.end.min(new.bytes.end);
            GraphViolation::Clash {
                earlier: name(old),
                later: name(new),
                byte_range: bytes,
                reason,
            }
        };
        let mut last_tenants: BTreeMap<u64, (u64, &Tenant)> = BTreeMap::new();
        let mut claims = Vec::new();
        for new in tenants {
            let Range { start, end } = new.bytes;
            let below = last_tenants
                .range(..start)
                .next_back()
                .map(|(&from, _)| from)
                .unwrap_or(start);
            let met: Vec<_> = last_tenants
                .extract_if(below..end, |_, (to, _)| *to > start)
                .collect();
            for (from, (to, old)) in met {
                if new.from_start {
                    return Err(clash(old, new, "both are alive from the start".into()));
                } else if old.to_end {
                    return Err(clash(
                        old,
                        new,
                        format!("`{}` is kept to the end", name(old)),
                    ));
                }
                for &earlier in &old.touches {
                    claims.extend(new.fills.iter().map(|&later| Claim {
                        earlier,
                        later,
                        about: (old, new),
                    }));
                }
                for remnant in [from..start, end..to]
                    .into_iter()
                    .filter(|remnant| !remnant.is_empty())
                {
                    last_tenants.insert(remnant.start, (remnant.end, old));
                }
            }
            last_tenants.insert(start, (end, new));
        }
        let Some(Claim {
            earlier,
            later,
            about: (old, new),
        }) = self.ordering.refute(claims)
        else {
            return Ok(());
        };
        let [user, writer] =
            [earlier, later].map(|at| self.graph[self.ordering.kernel_at(at)].name());
        let reason = match earlier == later {
            true => format!("kernel `{user}` uses both"),
            false => format!(
                "kernel `{user}`, which uses the first, is not ordered before `{writer}`, which writes the second"
            ),
        };
        Err(clash(old, new, reason))
    }
}
