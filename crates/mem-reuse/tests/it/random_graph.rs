//! Seeded graphs in which each key of a tensor or a kernel is drawn on its own, so that all occur together.
//! Some graphs demand what is unsafe or contradictory, and must be refused.

use std::collections::BTreeSet;

use fastrand::Rng;
use kernel_graph::{DType, Graph, GraphBuilder, KernelSpec, Lifelong, Role, TensorSpec};
use mem_reuse::{Placement, Profile, Rules, Streams};

#[derive(Clone, Copy)]
pub(crate) struct Features {
    pub(crate) streams: u32,
    /// Views, forced writes, lifelong kinds, memory outside the region, updates, lists and bodies.
    pub(crate) demands: bool,
    pub(crate) permissions: bool,
}

impl Features {
    pub(crate) const ALL: Features = Features {
        streams: 4,
        demands: true,
        permissions: true,
    };
}

pub(crate) fn random_rules(rng: &mut Rng) -> Rules {
    let streams = [
        Streams::AsGiven,
        Streams::AsGiven,
        Streams::Single,
        Streams::AnyOrder,
    ];
    Rules::new()
        .with_profile(*rng.choice(Profile::ALL).unwrap())
        .with_streams(rng.choice(streams).unwrap())
        .with_donate_inputs(rng.bool())
        .with_keep_summaries(rng.bool())
        .with_reorder(rng.u8(..3) == 0)
        .with_reuse(rng.u8(..16) > 0)
        .with_in_place(rng.u8(..10) > 0)
        .with_concat_parts(rng.u8(..10) > 0)
        .with_slice_views(rng.u8(..10) > 0)
}

struct Draft {
    spec: TensorSpec,
    bytes: u64,
    root: usize,
    role: Role,
}

struct Maker<'a> {
    rng: &'a mut Rng,
    features: Features,
    tensors: Vec<Draft>,
    /// Tensors that later kernels may read.
    readable: Vec<usize>,
}

fn name(tensor: usize) -> String {
    format!("t{tensor}")
}

fn names(tensors: &[usize]) -> impl Iterator<Item = String> {
    tensors.iter().map(|&tensor| name(tensor))
}

impl Maker<'_> {
    fn demands(&mut self, one_in: usize) -> bool {
        self.features.demands && self.rng.usize(..one_in) == 0
    }

    fn permits(&mut self, one_in: usize) -> bool {
        self.features.permissions && self.rng.usize(..one_in) == 0
    }

    fn size(&mut self) -> u64 {
        if self.rng.u8(..8) == 0 {
            self.rng.u64(0..700)
        } else {
            512 * self.rng.u64(1..5)
        }
    }

    fn add(&mut self, bytes: u64, role: Role, base: Option<usize>) -> usize {
        let id = self.tensors.len();
        let mut spec = if self.rng.bool() {
            TensorSpec::sized(name(id), bytes)
        } else {
            TensorSpec::shaped(name(id), DType::UInt8, [bytes])
        };
        if self.demands(8) {
            let kinds = [Lifelong::FromStart, Lifelong::ToEnd, Lifelong::Always];
            spec = spec.lifelong(self.rng.choice(kinds).unwrap());
        }
        self.tensors.push(Draft {
            spec: spec.role(role),
            bytes,
            root: base.map_or(id, |base| self.tensors[base].root),
            role,
        });
        id
    }

    fn change(&mut self, tensor: usize, change: impl FnOnce(TensorSpec) -> TensorSpec) {
        self.tensors[tensor].spec = change(self.tensors[tensor].spec.clone());
    }

    fn role(&mut self, base: Option<usize>) -> Role {
        let is_in_region =
            base.is_some_and(|base| self.tensors[self.tensors[base].root].role.is_planned());
        let may_lie_outside = self.features.demands && !is_in_region;
        match self.rng.u8(..40) {
            0..=2 => Role::Output,
            3 | 4 => Role::Summary,
            5 if may_lie_outside => Role::External,
            6 if may_lie_outside => Role::Dynamic,
            7..=12 if may_lie_outside && base.is_some() => Role::Weight,
            _ => Role::Intermediate,
        }
    }

    fn pick(&mut self) -> usize {
        let count = self.readable.len();
        let recent = self.rng.usize(..count).max(self.rng.usize(..count));
        if count > 3 && self.rng.bool() {
            self.readable.remove(recent)
        } else {
            self.readable[recent]
        }
    }

    fn offset_in(&mut self, outer: usize, bytes: u64) -> u64 {
        let room = self.tensors[outer].bytes - bytes;
        if self.rng.bool() {
            room
        } else {
            self.rng.u64(..=room) / 256 * 256
        }
    }

    fn slice_size(&mut self, base: usize) -> u64 {
        let whole = self.tensors[base].bytes;
        match self.rng.u8(..3) {
            0 => whole,
            1 => whole - self.rng.u64(..=whole / 2) / 256 * 256,
            _ => self.rng.u64(..=4 * whole).min(whole).min(512),
        }
    }

    fn view(&mut self, base: usize) -> usize {
        let bytes = self.slice_size(base);
        let role = self.role(Some(base));
        let offset = self.offset_in(base, bytes);
        let view = self.add(bytes, role, Some(base));
        self.change(view, |spec| spec.view_of(name(base), offset));
        view
    }

    fn overwrite(&mut self, old: usize) -> usize {
        // Mostly the old value is done with, as otherwise nearly every graph would be refused.
        let root = self.tensors[old].root;
        let tensors = &self.tensors;
        if self.rng.u8(..8) > 0
            && self
                .readable
                .iter()
                .any(|&other| tensors[other].root != root)
        {
            self.readable.retain(|&other| tensors[other].root != root);
        }
        let bytes = if self.rng.u8(..4) == 0 {
            self.slice_size(old)
        } else {
            self.tensors[old].bytes
        };
        let role = self.role(Some(old));
        let new = self.add(bytes, role, Some(old));
        self.change(new, |spec| spec.overwrites(name(old)));
        new
    }

    fn output(&mut self, inputs: &[usize]) -> usize {
        let source = *self.rng.choice(inputs).unwrap();
        let is_slice = self.permits(4);
        let is_in_place = self.permits(3);
        let is_concat = self.permits(5);
        let all_inputs: u64 = inputs.iter().map(|&input| self.tensors[input].bytes).sum();
        let output = if self.demands(7) {
            self.view(source)
        } else if self.demands(12) {
            self.overwrite(source)
        } else {
            let bytes = if is_concat && all_inputs < 8192 {
                all_inputs
            } else if is_slice {
                self.slice_size(source)
            } else if is_in_place {
                self.tensors[source].bytes
            } else {
                self.size()
            };
            let role = self.role(None);
            self.add(bytes, role, None)
        };
        let bytes = self.tensors[output].bytes;
        if is_slice && bytes <= self.tensors[source].bytes {
            let offset = self.offset_in(source, bytes);
            self.change(output, |spec| spec.may_view(name(source), offset));
        }
        if is_in_place {
            self.change(output, |spec| spec.may_overwrite(names(inputs)));
        }
        let mut offset = 0;
        for &part in inputs.iter().filter(|_| is_concat) {
            let end = offset + self.tensors[part].bytes;
            if end <= bytes {
                self.change(part, |spec| spec.may_lie_in(name(output), offset));
                offset = end;
            }
        }
        output
    }

    fn kernel(&mut self, at: usize, kernels: usize, streams: u32) -> KernelSpec {
        if self.demands(16) {
            // A view needs no kernel.
            let base = self.pick();
            let view = self.view(base);
            self.readable.push(view);
        }
        let inputs: Vec<usize> = (0..self.rng.u8(1..4)).map(|_| self.pick()).collect();
        let output_count = 1 + usize::from(self.rng.u8(..3) == 0);
        let outputs: Vec<usize> = (0..output_count).map(|_| self.output(&inputs)).collect();
        self.readable.extend(&outputs);
        let workspace_count = self.rng.u8(..12).saturating_sub(9);
        let workspaces: Vec<u64> = (0..workspace_count).map(|_| self.size()).collect();
        let mut spec = KernelSpec::new(format!("k{at}"))
            .inputs(names(&inputs))
            .outputs(names(&outputs))
            .workspaces(workspaces)
            .stream(self.rng.u32(..streams))
            .collective(self.demands(kernels.max(8)));
        if at > 0 && self.rng.u8(..4) == 0 {
            spec = spec.after([format!("k{}", self.rng.usize(at.saturating_sub(4)..at))]);
        }
        if self.demands(8) {
            spec = spec.updates([name(*self.rng.choice(&inputs).unwrap())]);
        }
        if kernels > 2 && self.demands(24) {
            for branch in ["then", "else"].into_iter().take(self.rng.usize(1..=2)) {
                spec = spec.body(branch, random_graph(self.rng, 2, self.features));
            }
        }
        spec
    }
}

pub(crate) fn random_graph(rng: &mut Rng, kernels: usize, features: Features) -> Graph {
    let streams = rng.u32(1..=features.streams);
    let mut maker = Maker {
        rng,
        features,
        tensors: Vec::new(),
        readable: Vec::new(),
    };
    let mut roles = vec![Role::Input, Role::Input, Role::Weight];
    roles.extend(
        [Role::External, Role::Folded]
            .into_iter()
            .filter(|_| maker.demands(3)),
    );
    for role in roles {
        let bytes = maker.size();
        let id = maker.add(bytes, role, None);
        maker.readable.extend((role != Role::Folded).then_some(id));
    }
    let mut graph = GraphBuilder::new();
    // Otherwise few graphs with an update would be planned. `updates.rs` tests the races.
    graph.allow_unordered_updates();
    for at in 0..kernels {
        graph.kernel(maker.kernel(at, kernels, streams));
    }
    if maker.demands(5) {
        graph.contiguous(names(&[maker.pick(), maker.pick()]));
    }
    for draft in maker.tensors {
        graph.tensor(draft.spec);
    }
    graph.build().unwrap()
}

/// For each tensor, the keys that it has, with those of its kernel and of what is done to it.
pub(crate) fn key_sets(graph: &Graph) -> impl Iterator<Item = BTreeSet<String>> {
    graph.tensors().map(|(id, tensor)| {
        let kernel = tensor.producer().map(|kernel| &graph[kernel]);
        let mut others = graph.tensors().map(|(_, other)| other);
        let flags = [
            ("view_of", tensor.view_of().is_some()),
            ("overwrites", tensor.overwrites().is_some()),
            ("may_overwrite", !tensor.may_overwrite().is_empty()),
            ("may_view", tensor.may_view().is_some()),
            ("may_lie_in", tensor.may_lie_in().is_some()),
            (
                "may be overwritten",
                others.any(|other| other.may_overwrite().contains(&id)),
            ),
            (
                "updated",
                graph
                    .kernels()
                    .any(|(_, other)| other.updates().contains(&id)),
            ),
            (
                "contiguous",
                graph.contiguous().any(|list| list.contains(&id)),
            ),
            (
                "collective",
                kernel.is_some_and(|kernel| kernel.is_collective()),
            ),
            (
                "after",
                kernel.is_some_and(|kernel| !kernel.after().is_empty()),
            ),
            ("stream", kernel.is_some_and(|kernel| kernel.stream() > 0)),
            (
                "updates",
                kernel.is_some_and(|kernel| !kernel.updates().is_empty()),
            ),
            (
                "workspaces",
                kernel.is_some_and(|kernel| !kernel.workspaces().is_empty()),
            ),
            (
                "bodies",
                kernel.is_some_and(|kernel| !kernel.bodies().is_empty()),
            ),
        ];
        let flags = flags.into_iter().filter(|&(_, is_set)| is_set);
        flags
            .map(|(key, _)| key.to_owned())
            .chain([format!("role {:?}", tensor.role())])
            .chain(tensor.lifelong().map(|kind| format!("lifelong {kind:?}")))
            .collect()
    })
}

#[test]
fn every_pair_of_keys_that_a_valid_graph_allows_occurs_on_one_tensor() {
    let mut pairs = BTreeSet::new();
    let mut keys = BTreeSet::new();
    for seed in 0..6000 {
        let graph = random_graph(&mut Rng::with_seed(seed), 10, Features::ALL);
        for set in key_sets(&graph) {
            for a in &set {
                pairs.extend(set.iter().map(|b| (a.clone(), b.clone())));
            }
            keys.extend(set);
        }
    }
    assert_eq!(keys.len(), 14 + 8 + 3, "{keys:?}");
    let needs_no_kernel = ["may_lie_in", "may be overwritten", "updated", "contiguous"];
    let excludes = |a: &str, b: &str| match a {
        _ if a.split(' ').next() == b.split(' ').next() => true,
        _ if b.starts_with("lifelong") => false,
        "role Folded" => true,
        "role Input" => !needs_no_kernel.contains(&b),
        _ => a == "view_of" && b == "overwrites",
    };
    let missing: Vec<_> = (keys.iter())
        .flat_map(|a| keys.iter().map(move |b| (a.clone(), b.clone())))
        .filter(|(a, b)| !excludes(a, b) && !excludes(b, a))
        .filter(|pair| !pairs.contains(pair))
        .collect();
    assert_eq!(missing, []);
}

/// A graph and its offsets in a few lines, for a failure's message.
pub(crate) fn describe(graph: &Graph, placement: &Placement) -> String {
    let mut lines = vec![format!("{:?}", placement.rules())];
    for (id, tensor) in graph.tensors() {
        let keys = [
            format!("{:?}", tensor.role()),
            format!("lifelong={:?}", tensor.lifelong()),
            format!("view_of={:?}", tensor.view_of()),
            format!("overwrites={:?}", tensor.overwrites()),
            format!("may_overwrite={:?}", tensor.may_overwrite()),
            format!("may_view={:?}", tensor.may_view()),
            format!("may_lie_in={:?}", tensor.may_lie_in()),
        ];
        let keys = keys
            .iter()
            .filter(|key| !key.ends_with("None") && !key.ends_with("[]"));
        let keys: Vec<&str> = keys.map(String::as_str).collect();
        let place = placement.tensor(id);
        lines.push(format!(
            "{} {}B at {place:?} {}",
            tensor.name(),
            tensor.bytes(),
            keys.join(" ")
        ));
    }
    for kernel in placement.order().iter().map(|&id| &graph[id]) {
        lines.push(format!(
            "{} on {}: {:?} -> {:?} updates={:?} after={:?} collective={}",
            kernel.name(),
            kernel.stream(),
            kernel.inputs(),
            kernel.outputs(),
            kernel.updates(),
            kernel.after(),
            kernel.is_collective(),
        ));
    }
    lines.join("\n")
}
