//! Random graphs shaped like a training step: late kernels read early results.

use fastrand::Rng;
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Lifelong, Role, TensorSpec};

struct Generator {
    rng: Rng,
    has_everything: bool,
    specs: Vec<TensorSpec>,
    sizes: Vec<u64>,
    roots: Vec<usize>,
    /// The tensors that may still be read.
    readable: Vec<usize>,
}

fn name(tensor: usize) -> String {
    format!("t{tensor}")
}

/// Without `has_everything`, kernels have only inputs, outputs, workspaces and a time, and some are random.
pub(crate) fn graph(seed: u64, kernels: usize, has_everything: bool) -> Graph {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        has_everything,
        specs: Vec::new(),
        sizes: Vec::new(),
        roots: Vec::new(),
        readable: Vec::new(),
    };
    generator.fresh(4, |spec| spec.role(Role::Weight));
    generator.fresh(2, |spec| spec.role(Role::Input));
    let streams = if generator.sometimes(3) { 3 } else { 1 };
    let mut graph = GraphBuilder::new();
    for at in 0..kernels {
        let kernel = generator.kernel(at, kernels);
        graph.kernel(kernel.stream(generator.rng.u32(..streams)));
    }
    for spec in generator.specs {
        graph.tensor(spec);
    }
    graph.build().unwrap()
}

impl Generator {
    fn sometimes(&mut self, one_in: u32) -> bool {
        self.has_everything && self.rng.u32(..one_in) == 0
    }

    fn fresh(&mut self, bytes: u64, with: impl FnOnce(TensorSpec) -> TensorSpec) -> usize {
        let tensor = self.specs.len();
        self.specs
            .push(with(TensorSpec::sized(name(tensor), bytes)));
        self.sizes.push(bytes);
        self.roots.push(tensor);
        self.readable.push(tensor);
        tensor
    }

    fn change(&mut self, tensor: usize, with: impl FnOnce(TensorSpec) -> TensorSpec) {
        self.specs[tensor] = with(self.specs[tensor].clone());
    }

    fn view(&mut self, base: usize) -> usize {
        let offset = self.rng.u64(..self.sizes[base]);
        let view = self.fresh(self.sizes[base] - offset, |s| s.view_of(name(base), offset));
        self.roots[view] = self.roots[base];
        view
    }

    fn kernel(&mut self, at: usize, kernels: usize) -> KernelSpec {
        let newest = *self.readable.last().unwrap();
        let other = self.readable[self.rng.usize(..self.readable.len())];
        let mut inputs = vec![if self.rng.u32(..5) == 0 {
            other
        } else {
            newest
        }];
        if 2 * at >= kernels || self.rng.u32(..4) == 0 {
            inputs.push(self.readable[self.rng.usize(..self.readable.len())]);
        }
        inputs.dedup();
        let first = inputs[0];
        let mut kernel = KernelSpec::new(format!("k{at}")).seconds(self.rng.u32(1..10).into());
        if at > 0 && self.sometimes(8) {
            kernel = kernel.after([format!("k{}", self.rng.usize(..at))]);
        }
        let mut outputs = Vec::new();
        let bytes = self.rng.u64(1..24);
        if self.sometimes(5) {
            inputs.truncate(1);
            outputs.push(self.view(first));
        } else if self.sometimes(20) {
            let old = if self.rng.bool() { first } else { other };
            let new = self.fresh(self.sizes[old], |spec| spec.overwrites(name(old)));
            let root = self.roots[old];
            self.readable.retain(|&tensor| self.roots[tensor] != root);
            self.roots[new] = root;
            inputs.push(old);
            outputs.push(new);
        } else if self.sometimes(12) {
            outputs.push(self.fresh(self.sizes[first], |spec| spec.may_view(name(first), 0)));
        } else if self.sometimes(12) && self.roots[first] == first && first > 1 {
            let whole = self.fresh(self.sizes[first] + 2, |spec| spec);
            self.change(first, |spec| spec.may_lie_in(name(whole), 1));
            outputs.push(whole);
        } else if self.sometimes(4) {
            outputs.push(self.fresh(self.sizes[first], |spec| spec.may_overwrite([name(first)])));
        } else {
            outputs.push(self.fresh(bytes, |spec| spec));
            if self.rng.u32(..6) == 0 {
                let bytes = self.rng.u64(1..8);
                outputs.push(self.fresh(bytes, |spec| spec));
            }
            if self.rng.u32(..6) == 0 {
                kernel = kernel.workspaces([self.rng.u64(1..8)]);
            }
            kernel = kernel.random(self.rng.u32(..8) == 0);
            if self.sometimes(20) {
                kernel = kernel.updates([name(*inputs.last().unwrap())]);
            } else if self.sometimes(20) {
                inputs.truncate(1);
                kernel = kernel.collective(true);
            } else if self.sometimes(20) {
                outputs.push(self.view(first));
            } else if self.sometimes(12) {
                self.view(outputs[0]);
            }
        }
        if at + 1 == kernels || self.rng.u32(..12) == 0 {
            self.change(outputs[0], |spec| spec.role(Role::Output));
        } else if self.sometimes(25) {
            let kinds = [Lifelong::FromStart, Lifelong::ToEnd, Lifelong::Always];
            let lifelong = kinds[self.rng.usize(..kinds.len())];
            self.change(outputs[0], |spec| spec.lifelong(lifelong));
        }
        kernel
            .once(self.has_everything && at % 11 == 7)
            .inputs(inputs.into_iter().map(name))
            .outputs(outputs.into_iter().map(name))
    }
}
