//! Executes a placement symbolically under one random legal interleaving. Kernels overlap in time, and every
//! read must see its producer's bytes both when the kernel starts and when it ends.

use fastrand::Rng;
use kernel_graph::{Graph, KernelId, Lifelong, Role, TensorId};
use mem_reuse::{Placement, Streams};

type Byte = u32;
const GARBAGE: Byte = 0;

struct Machine<'a> {
    graph: &'a Graph,
    placement: &'a Placement,
    /// What each tensor should hold, and where it lies; those outside the region lie above it.
    values: Vec<Vec<Byte>>,
    addresses: Vec<usize>,
    memory: Vec<Byte>,
    next_byte: Byte,
}

impl Machine<'_> {
    fn fresh(&mut self, bytes: u64) -> Vec<Byte> {
        self.next_byte += bytes as Byte;
        (self.next_byte - bytes as Byte..self.next_byte).collect()
    }

    fn store(&mut self, tensor: TensorId) {
        let value = &self.values[tensor.index()];
        self.memory[self.addresses[tensor.index()]..][..value.len()].copy_from_slice(value);
    }

    fn check(&self, tensor: TensorId, reader: &str) -> Result<(), String> {
        let value = &self.values[tensor.index()];
        let is_intact = self.memory[self.addresses[tensor.index()]..][..value.len()] == value[..];
        if is_intact {
            Ok(())
        } else {
            Err(format!(
                "{reader} saw other bytes in {}",
                self.graph[tensor].name()
            ))
        }
    }

    /// Views, slices and concatenations copy bytes, so aliasing them changes nothing; all else is new.
    fn compute(&mut self, kernel: KernelId, output: TensorId) -> Vec<Byte> {
        let (graph, bytes) = (self.graph, self.graph[output].bytes());
        if let Some((base, offset)) = graph[output].view_of().or(graph[output].may_view()) {
            return self.values[base.index()][offset as usize..][..bytes as usize].to_vec();
        }
        let mut value = self.fresh(bytes);
        for &part in graph[kernel].inputs() {
            if let Some((_, offset)) = graph[part]
                .may_lie_in()
                .filter(|&(whole, _)| whole == output)
            {
                value[offset as usize..][..graph[part].bytes() as usize]
                    .copy_from_slice(&self.values[part.index()]);
            }
        }
        value
    }

    /// Whether the kernel is entitled to write over this input while it runs.
    fn is_consumed(&self, kernel: KernelId, input: TensorId) -> bool {
        let (graph, address) = (self.graph, |tensor: TensorId| {
            self.addresses[tensor.index()]
        });
        graph[kernel].outputs().iter().any(|&output| {
            let is_same = |&old: &TensorId| {
                address(old) == address(output)
                    && address(old) == address(input)
                    && graph[old].bytes() == graph[input].bytes()
            };
            graph[output]
                .overwrites()
                .is_some_and(|old| graph.root(old).0 == graph.root(input).0)
                || graph[output].may_overwrite().iter().any(is_same)
        })
    }

    /// Returns the workspaces' addresses and contents.
    fn start(&mut self, id: KernelId) -> Result<Vec<(usize, Vec<Byte>)>, String> {
        let kernel = &self.graph[id];
        kernel
            .inputs()
            .iter()
            .try_for_each(|&input| self.check(input, kernel.name()))?;
        let guard = self.placement.rules().profile().guard_bytes() as usize;
        for list in [kernel.inputs(), kernel.outputs()]
            .into_iter()
            .filter(|_| kernel.is_collective())
        {
            let padded = |tensor: TensorId| {
                self.placement
                    .rules()
                    .profile()
                    .padded(self.graph[tensor].bytes())
                    .unwrap() as usize
            };
            let list: Vec<TensorId> = list
                .iter()
                .copied()
                .filter(|&tensor| padded(tensor) > 0)
                .collect();
            let end = |tensor: TensorId| self.addresses[tensor.index()] + padded(tensor);
            if list
                .windows(2)
                .any(|pair| end(pair[0]) != self.addresses[pair[1].index()])
            {
                return Err(format!("the tensors of {} are apart", kernel.name()));
            }
            // A collective may scribble on its guards, unless they lie within a tensor that it only has a view of.
            let is_plain = |tensor: &&TensorId| {
                self.placement.tensor(**tensor).is_some() && self.graph[**tensor].base().is_none()
            };
            let before = list
                .first()
                .filter(is_plain)
                .map(|first| self.addresses[first.index()] - guard);
            for start in [before, list.last().filter(is_plain).map(|&last| end(last))]
                .into_iter()
                .flatten()
            {
                self.memory[start..start + guard].fill(GARBAGE);
            }
        }
        for &output in kernel.outputs() {
            self.values[output.index()] = self.compute(id, output);
            if self.graph[output].view_of().is_none() {
                self.store(output);
            }
        }
        let workspace = |(index, &bytes): (usize, &u64)| {
            let (address, value) = (
                self.placement.workspace(id, index).unwrap() as usize,
                self.fresh(bytes),
            );
            self.memory[address..][..value.len()].copy_from_slice(&value);
            (address, value)
        };
        Ok(kernel
            .workspaces()
            .iter()
            .enumerate()
            .map(workspace)
            .collect())
    }

    fn finish(&self, id: KernelId, workspaces: &[(usize, Vec<Byte>)]) -> Result<(), String> {
        let kernel = &self.graph[id];
        let inputs = kernel
            .inputs()
            .iter()
            .filter(|&&input| !self.is_consumed(id, input));
        inputs
            .chain(kernel.outputs())
            .try_for_each(|&tensor| self.check(tensor, kernel.name()))?;
        let is_intact = workspaces
            .iter()
            .all(|(address, value)| self.memory[*address..][..value.len()] == value[..]);
        if is_intact {
            Ok(())
        } else {
            Err(format!("a workspace of {} was overwritten", kernel.name()))
        }
    }
}

pub(crate) fn execute(graph: &Graph, placement: &Placement, rng: &mut Rng) -> Result<(), String> {
    let (rules, mut top) = (placement.rules(), placement.peak_bytes());
    let outside: Vec<u64> = graph
        .tensors()
        .map(|(_, tensor)| (top, top += tensor.bytes()).0)
        .collect();
    let address = |(id, _)| {
        placement
            .tensor(id)
            .unwrap_or(outside[graph.root(id).0.index()] + graph.root(id).1) as usize
    };
    let (addresses, values) = (
        graph.tensors().map(address).collect(),
        vec![Vec::new(); outside.len()],
    );
    let mut machine = Machine {
        graph,
        placement,
        values,
        addresses,
        memory: vec![GARBAGE; top as usize],
        next_byte: 1,
    };
    for (id, tensor) in graph
        .tensors()
        .filter(|(_, tensor)| tensor.producer().is_none() && tensor.base().is_none())
    {
        machine.values[id.index()] = machine.fresh(tensor.bytes());
        machine.store(id);
    }

    let same_stream = |a: KernelId, b: KernelId| match rules.streams() {
        Streams::AsGiven => graph[a].stream() == graph[b].stream(),
        mode => mode == Streams::Single,
    };
    let (mut waiting, mut running) = (placement.order().to_vec(), Vec::<(KernelId, Vec<_>)>::new());
    // A stream that lags far behind is what shows most races.
    let slow = rng.u32(..4);
    while !waiting.is_empty() || !running.is_empty() {
        let is_ready = |&at: &usize| {
            let mut unfinished = waiting[..at].iter().chain(running.iter().map(|(id, _)| id));
            !unfinished.any(|&other| {
                same_stream(other, waiting[at]) || graph[waiting[at]].waits().contains(&other)
            })
        };
        let mut moves: Vec<(bool, usize, KernelId)> = (0..waiting.len())
            .filter(is_ready)
            .map(|at| (true, at, waiting[at]))
            .collect();
        moves.extend(
            running
                .iter()
                .enumerate()
                .map(|(at, (id, _))| (false, at, *id)),
        );
        rng.shuffle(&mut moves);
        match *moves
            .iter()
            .find(|(_, _, id)| graph[*id].stream() != slow)
            .unwrap_or(&moves[0])
        {
            (true, at, id) => running.push((waiting.remove(at), machine.start(id)?)),
            (false, at, id) => machine.finish(id, &running.swap_remove(at).1)?,
        }
    }
    let is_kept = |id: TensorId| match graph[id].role() {
        Role::Output => true,
        Role::Input => !rules.donate_inputs(),
        Role::Summary => rules.keep_summaries(),
        _ => {
            matches!(
                graph[id].lifelong(),
                Some(Lifelong::ToEnd | Lifelong::Always)
            ) && graph.tensors().all(|(_, t)| t.overwrites().is_none())
        }
    };
    graph
        .tensors()
        .map(|(id, _)| id)
        .filter(|&id| is_kept(id))
        .try_for_each(|id| machine.check(id, "the caller"))
}
