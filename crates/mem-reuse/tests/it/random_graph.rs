//! Seeded graphs with every feature. Some demand what is unsafe or contradictory, and must be refused.

use fastrand::Rng;
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Lifelong, Role, TensorSpec};
use mem_reuse::{Profile, Rules, Streams};

#[derive(Clone, Copy)]
pub(crate) struct Features {
    pub(crate) streams: u32,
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
    Rules::new()
        .with_profile(*rng.choice(Profile::ALL).unwrap())
        .with_streams(
            *rng.choice(&[
                Streams::AsGiven,
                Streams::AsGiven,
                Streams::Single,
                Streams::AnyOrder,
            ])
            .unwrap(),
        )
        .with_donate_inputs(rng.bool())
        .with_keep_summaries(rng.bool())
        .with_reorder(rng.u8(..3) == 0)
        .with_reuse(rng.u8(..16) > 0)
}

struct Maker<'a> {
    rng: &'a mut Rng,
    specs: Vec<TensorSpec>,
    sizes: Vec<u64>,
    /// Tensors that later kernels may read, and each tensor's root.
    readable: Vec<usize>,
    roots: Vec<usize>,
}

fn name(tensor: usize) -> String {
    format!("t{tensor}")
}

impl Maker<'_> {
    fn size(&mut self) -> u64 {
        if self.rng.u8(..8) == 0 {
            self.rng.u64(0..700)
        } else {
            512 * self.rng.u64(1..5)
        }
    }

    fn add(
        &mut self,
        bytes: u64,
        root: Option<usize>,
        change: impl FnOnce(TensorSpec) -> TensorSpec,
    ) -> usize {
        let id = self.specs.len();
        self.specs.push(change(TensorSpec::sized(name(id), bytes)));
        self.sizes.push(bytes);
        self.roots.push(root.map_or(id, |root| self.roots[root]));
        id
    }

    fn pick(&mut self) -> usize {
        let recent = self
            .rng
            .usize(..self.readable.len())
            .max(self.rng.usize(..self.readable.len()));
        if self.readable.len() > 3 && self.rng.bool() {
            self.readable.remove(recent)
        } else {
            self.readable[recent]
        }
    }

    fn slice_of(&mut self, base: usize) -> (u64, u64) {
        let offset = self.rng.u64(0..=self.sizes[base] / 2) / 256 * 256;
        (
            offset,
            if self.rng.bool() {
                self.sizes[base] - offset
            } else {
                self.rng.u64(0..=self.sizes[base] - offset).min(512)
            },
        )
    }

    fn outputs(&mut self, inputs: &[usize], features: Features) -> Vec<usize> {
        let (first, bytes) = (inputs[0], self.sizes[inputs[0]]);
        match self.rng.u8(..12) {
            0 | 1 if features.demands => {
                let (offset, bytes) = self.slice_of(first);
                vec![self.add(bytes, Some(first), |spec| spec.view_of(name(first), offset))]
            }
            2 if features.demands => {
                let (roots, root) = (&self.roots, self.roots[first]);
                if self.rng.u8(..8) > 0 && self.readable.len() > 3 {
                    self.readable.retain(|&other| roots[other] != root);
                }
                vec![self.add(bytes, Some(first), |spec| spec.overwrites(name(first)))]
            }
            3..=5 if features.permissions => {
                let count = 1 + usize::from(self.rng.u8(..5) == 0);
                (0..count)
                    .map(|_| {
                        self.add(bytes, None, |spec| {
                            spec.may_overwrite(inputs.iter().map(|&input| name(input)))
                        })
                    })
                    .collect()
            }
            6 | 7 if features.permissions => {
                let slices = [self.slice_of(first), self.slice_of(first)];
                slices
                    .map(|(offset, bytes)| {
                        self.add(bytes, None, |spec| spec.may_view(name(first), offset))
                    })
                    .into()
            }
            8 | 9
                if features.permissions && inputs.iter().all(|&input| self.sizes[input] < 4096) =>
            {
                let (whole, mut offset) = (self.specs.len(), 0);
                for &part in inputs {
                    self.specs[part] = self.specs[part].clone().may_lie_in(name(whole), offset);
                    offset += self.sizes[part];
                }
                vec![self.add(offset, None, |spec| spec)]
            }
            _ => (0..self.rng.u8(1..3))
                .map(|_| self.fresh(features))
                .collect(),
        }
    }

    fn fresh(&mut self, features: Features) -> usize {
        let (bytes, kind) = (self.size(), self.rng.u8(..40));
        self.add(bytes, None, |spec| match kind {
            0..=2 => spec.role(Role::Output),
            3 => spec.role(Role::Summary),
            4 if features.demands => spec.role(Role::External),
            5..=7 if features.demands => spec.lifelong(
                [Lifelong::FromStart, Lifelong::ToEnd, Lifelong::Always][usize::from(kind - 5)],
            ),
            _ => spec,
        })
    }
}

pub(crate) fn random_graph(rng: &mut Rng, kernels: usize, features: Features) -> Graph {
    let streams = rng.u32(1..=features.streams);
    let mut maker = Maker {
        rng,
        specs: Vec::new(),
        sizes: Vec::new(),
        readable: Vec::new(),
        roots: Vec::new(),
    };
    for role in [Role::Input, Role::Input, Role::Weight] {
        let bytes = maker.size();
        let id = maker.add(bytes, None, |spec| spec.role(role));
        maker.readable.push(id);
    }
    let mut graph = GraphBuilder::new();
    for at in 0..kernels {
        let inputs: Vec<usize> = (0..maker.rng.u8(1..4)).map(|_| maker.pick()).collect();
        let is_collective = features.demands && maker.rng.usize(..kernels.max(8)) == 0;
        let outputs = if is_collective {
            vec![maker.fresh(features), maker.fresh(features)]
        } else {
            maker.outputs(&inputs, features)
        };
        maker.readable.extend(&outputs);
        let (workspace, bytes) = (maker.rng.u8(..5) == 0, maker.size());
        let event = (at > 0 && maker.rng.u8(..4) == 0)
            .then(|| format!("k{}", maker.rng.usize(at.saturating_sub(4)..at)));
        let spec = KernelSpec::new(format!("k{at}"))
            .stream(maker.rng.u32(..streams))
            .collective(is_collective)
            .after(event);
        graph.kernel(
            spec.inputs(inputs.into_iter().map(name))
                .outputs(outputs.into_iter().map(name))
                .workspaces(workspace.then_some(bytes)),
        );
    }
    for spec in maker.specs {
        graph.tensor(spec);
    }
    graph.build().unwrap()
}
