//! Executes a placement symbolically. Kernels overlap in time, and every read must see its producer's bytes
//! both when the kernel starts and when it ends.
//!
//! A kernel may also scribble on the padding and guards of a buffer that it uses, and on any of its bytes
//! that hold nothing. So beside the values, the machine tracks which buffer took each byte last.

use std::ops::Range;

use fastrand::Rng;
use kernel_graph::{Graph, KernelId, Lifelong, Role, Tensor, TensorId};
use mem_reuse::{Placement, Streams};

use crate::rooms::Rooms;

/// Every byte that is ever written gets a number of its own.
type Byte = u32;
type Outcome = Result<(), String>;

#[derive(Clone)]
struct Machine<'a> {
    graph: &'a Graph,
    placement: &'a Placement,
    rooms: &'a Rooms,
    /// What each tensor should hold, and where it lies; those outside the region lie above it.
    values: Vec<Vec<Byte>>,
    addresses: Vec<usize>,
    memory: Vec<Byte>,
    next_byte: Byte,
    /// Which buffer took each byte last, and which buffers have taken their room.
    tenants: Vec<u32>,
    has_moved_in: Vec<bool>,
    waiting: Vec<KernelId>,
    running: Vec<KernelId>,
}

fn is_from_start(tensor: &Tensor) -> bool {
    matches!(
        tensor.lifelong(),
        Some(Lifelong::FromStart | Lifelong::Always)
    )
}

fn is_to_end(tensor: &Tensor) -> bool {
    matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always))
}

impl<'a> Machine<'a> {
    /// The machine as the step starts, with the inputs written.
    fn new(graph: &'a Graph, placement: &'a Placement, rooms: &'a Rooms) -> Result<Self, String> {
        let mut top = 2 * placement.peak_bytes() + 16_384;
        let mut outside = Vec::new();
        for (_, tensor) in graph.tensors() {
            outside.push(top);
            top += if tensor.role().is_planned() {
                0
            } else {
                tensor.bytes()
            };
        }
        let address = |(id, _)| {
            let (root, within) = graph.root(id);
            placement
                .tensor(id)
                .unwrap_or(outside[root.index()] + within) as usize
        };
        let mut machine = Machine {
            graph,
            placement,
            rooms,
            values: vec![Vec::new(); outside.len()],
            addresses: graph.tensors().map(address).collect(),
            memory: vec![0; top as usize],
            next_byte: 1,
            tenants: vec![u32::MAX; top as usize],
            has_moved_in: vec![false; outside.len()],
            waiting: placement.order().to_vec(),
            running: Vec::new(),
        };
        let mut early = Vec::new();
        for (id, tensor) in graph
            .tensors()
            .filter(|(_, tensor)| tensor.role() != Role::Folded)
        {
            if tensor.producer().is_none() && tensor.base().is_none() {
                machine.write(id, 0..tensor.bytes() as usize);
                early.push(id);
            }
            if tensor.role() == Role::Input || is_from_start(tensor) {
                machine.move_in(id);
            }
            // It counts on bytes that were cleared at the start, and finds an input's.
            if is_from_start(tensor) && rooms.replaced[graph.root(id).0.index()].is_some() {
                return Err(format!("{} is not written on fresh bytes", tensor.name()));
            }
        }
        machine.derive_views();
        early
            .iter()
            .try_for_each(|&id| machine.check(id, "the caller"))?;
        for (id, _) in graph.tensors().filter(|(_, tensor)| is_from_start(tensor)) {
            machine.check_room(id, "the caller")?;
        }
        Ok(machine)
    }

    fn bytes(&self, tensor: TensorId) -> Range<usize> {
        let start = self.addresses[tensor.index()];
        start..start + self.graph[tensor].bytes() as usize
    }

    fn write(&mut self, tensor: TensorId, bytes: Range<usize>) {
        let value = &mut self.values[tensor.index()];
        value.resize(self.graph[tensor].bytes() as usize, 0);
        for at in bytes {
            value[at] = self.next_byte;
            self.memory[self.addresses[tensor.index()] + at] = self.next_byte;
            self.next_byte += 1;
        }
    }

    fn view(&mut self, id: TensorId, (base, offset): (TensorId, u64)) {
        let bytes = offset as usize..(offset + self.graph[id].bytes()) as usize;
        if let Some(value) = self.values[base.index()].get(bytes) {
            self.values[id.index()] = value.to_vec();
        }
    }

    /// Views that no kernel makes exist as soon as their base does.
    fn derive_views(&mut self) {
        for (id, tensor) in self.graph.tensors() {
            if let (None, Some(base)) = (tensor.producer(), tensor.view_of())
                && self.values[id.index()].is_empty()
            {
                self.view(id, base);
            }
        }
    }

    fn move_in(&mut self, tensor: TensorId) {
        let buffer = self.rooms.buffer_of[tensor.index()];
        if !std::mem::replace(&mut self.has_moved_in[buffer], true) {
            self.tenants[self.rooms.rooms[buffer].clone()].fill(buffer as u32);
        }
    }

    fn is_tenant(&self, room: Range<usize>, tenant: usize) -> bool {
        self.tenants[room]
            .iter()
            .fold(true, |all, &other| all & (other == tenant as u32))
    }

    fn check_room(&self, tensor: TensorId, user: &str) -> Outcome {
        let buffer = self.rooms.buffer_of[tensor.index()];
        if self.is_tenant(self.rooms.rooms[buffer].clone(), buffer) {
            return Ok(());
        }
        Err(format!("{user} lost room of {}", self.graph[tensor].name()))
    }

    fn check(&self, tensor: TensorId, reader: &str) -> Outcome {
        let value = &self.values[tensor.index()];
        if self.memory[self.addresses[tensor.index()]..][..value.len()] != value[..] {
            let name = self.graph[tensor].name();
            return Err(format!("{reader} saw other bytes in {name}"));
        }
        self.check_room(tensor, reader)
    }

    /// Writes an output, except for a view and for the parts that already lie in it.
    fn produce(&mut self, kernel: KernelId, output: TensorId) {
        self.move_in(output);
        if let Some(base) = self.rooms.viewed[output.index()] {
            return self.view(output, base);
        }
        let bytes = self.graph[output].bytes() as usize;
        let mut parts: Vec<(usize, TensorId)> = Vec::new();
        for &part in self.graph[kernel].inputs() {
            if let Some((whole, offset)) = self.graph[part].may_lie_in()
                && whole == output
                && self.rooms.is_part[part.index()]
            {
                parts.push((offset as usize, part));
            }
        }
        parts.sort();
        let mut from = 0;
        for (offset, part) in parts {
            self.write(output, from..offset);
            let value = self.values[part.index()].clone();
            self.values[output.index()][offset..][..value.len()].copy_from_slice(&value);
            from = from.max(offset + value.len());
        }
        self.write(output, from..bytes);
    }

    /// Changes an input, for itself and for every name that the graph gives the same value.
    fn update(&mut self, kernel: KernelId, updated: TensorId) {
        let graph = self.graph;
        let old = self.values[updated.index()].clone();
        let address = self.addresses[updated.index()];
        // Where the graph has the kernel write an output over it, there is nothing left to change.
        let forced = graph[kernel]
            .outputs()
            .iter()
            .filter(|&&id| graph[id].overwrites().is_some());
        let forced: Vec<Range<usize>> = forced.map(|&id| self.bytes(id)).collect();
        for at in 0..old.len() {
            if !forced.iter().any(|bytes| bytes.contains(&(address + at))) {
                self.write(updated, at..at + 1);
            }
        }
        let new = self.values[updated.index()].clone();
        for (id, _) in graph
            .tensors()
            .filter(|&(id, _)| graph.root(id).0 == graph.root(updated).0)
        {
            let start = self.addresses[id.index()];
            for (at, byte) in self.values[id.index()].iter_mut().enumerate() {
                if let Some(within) = (start + at).checked_sub(address)
                    && old.get(within) == Some(byte)
                {
                    *byte = new[within];
                }
            }
        }
    }

    /// Whether the kernel is entitled to write over this byte of an input while it runs.
    fn may_consume(&self, kernel: KernelId, input: TensorId, address: usize) -> bool {
        let bytes = |id| self.bytes(id);
        self.graph[kernel].outputs().iter().any(|&output| {
            let is_permitted =
                self.rooms.replaced[output.index()].is_some_and(|old| bytes(old) == bytes(input));
            (is_permitted || self.graph[output].overwrites().is_some())
                && bytes(output).contains(&address)
        })
    }

    /// The rooms of a kernel's workspaces and of its bodies, each with a tenant's number.
    fn scratch(&self, id: KernelId) -> Vec<(Range<usize>, usize)> {
        let profile = self.placement.rules().profile();
        let workspaces = self.graph[id].workspaces().iter().enumerate();
        let workspaces = workspaces.map(|(at, &bytes)| {
            (
                self.placement.workspace(id, at).unwrap(),
                profile.padded(bytes).unwrap(),
            )
        });
        let area = self
            .placement
            .body_area(id)
            .map(|area| (area.offset(), area.bytes()));
        let rooms = workspaces
            .chain(area)
            .map(|(at, bytes)| at as usize..(at + bytes) as usize);
        rooms.zip(1000 * (1 + id.index())..).collect()
    }

    fn start(&mut self, id: KernelId) -> Outcome {
        let kernel = &self.graph[id];
        self.waiting.retain(|&other| other != id);
        self.running.push(id);
        kernel
            .inputs()
            .iter()
            .try_for_each(|&input| self.check(input, kernel.name()))?;
        for &output in kernel.outputs() {
            self.produce(id, output);
        }
        self.derive_views();
        for &updated in kernel.updates() {
            self.update(id, updated);
        }
        for (room, tenant) in self.scratch(id) {
            self.memory[room.clone()].fill(0);
            self.tenants[room].fill(tenant as u32);
        }
        Ok(())
    }

    fn finish(&mut self, id: KernelId) -> Outcome {
        let kernel = &self.graph[id];
        self.running.retain(|&other| other != id);
        for &input in kernel.inputs() {
            let Err(fault) = self.check(input, kernel.name()) else {
                continue;
            };
            self.check_room(input, kernel.name())?;
            let mut bytes = (self.addresses[input.index()]..).zip(&self.values[input.index()]);
            if bytes.any(|(at, &byte)| self.memory[at] != byte && !self.may_consume(id, input, at))
            {
                return Err(fault);
            }
        }
        for &output in kernel.outputs() {
            // A view that the graph demands is only a name, which its readers check.
            match self.graph[output].view_of() {
                Some(_) => self.check_room(output, kernel.name())?,
                None => self.check(output, kernel.name())?,
            }
        }
        if self
            .scratch(id)
            .into_iter()
            .all(|(room, tenant)| self.is_tenant(room, tenant))
        {
            return Ok(());
        }
        Err(format!("a workspace of {} was overwritten", kernel.name()))
    }

    fn is_before(&self, earlier: KernelId, later: KernelId) -> bool {
        let position = |id| self.placement.order().iter().position(|&other| other == id);
        let shares_stream = match self.placement.rules().streams() {
            Streams::AsGiven => self.graph[earlier].stream() == self.graph[later].stream(),
            mode => mode == Streams::Single,
        };
        self.graph[later].waits().contains(&earlier)
            || (shares_stream && position(earlier) < position(later))
    }

    fn ready(&self) -> impl Iterator<Item = KernelId> {
        self.waiting.iter().copied().filter(|&id| {
            !self
                .waiting
                .iter()
                .chain(&self.running)
                .any(|&other| self.is_before(other, id))
        })
    }

    /// Runs, one by one, every kernel that is wanted and can run.
    fn run_ready(&mut self, is_wanted: impl Fn(KernelId) -> bool) -> Outcome {
        loop {
            let Some(id) = self.ready().find(|&id| is_wanted(id)) else {
                return Ok(());
            };
            self.start(id)?;
            self.finish(id)?;
        }
    }

    fn end(&self) -> Outcome {
        let rules = self.placement.rules();
        for (id, tensor) in self.graph.tensors() {
            match tensor.role() {
                Role::Folded => {}
                Role::Weight | Role::External => {}
                _ if is_to_end(tensor) => self.check(id, "the caller")?,
                Role::Output => self.check(id, "the caller")?,
                Role::Input if !rules.donate_inputs() => self.check(id, "the caller")?,
                Role::Summary if rules.keep_summaries() => self.check(id, "the caller")?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Runs one random legal interleaving.
pub(crate) fn execute(graph: &Graph, placement: &Placement, rng: &mut Rng) -> Outcome {
    let rooms = Rooms::new(graph, placement);
    let mut machine = Machine::new(graph, placement, &rooms)?;
    // A stream that lags far behind is what shows most races.
    let slow = rng.u32(..4);
    loop {
        let mut moves: Vec<KernelId> = machine
            .ready()
            .chain(machine.running.iter().copied())
            .collect();
        rng.shuffle(&mut moves);
        match moves
            .iter()
            .find(|&&id| graph[id].stream() != slow)
            .or(moves.first())
        {
            Some(&id) if machine.running.contains(&id) => machine.finish(id)?,
            Some(&id) => machine.start(id)?,
            None => return machine.end(),
        }
    }
}

/// For each kernel, lets all that need not wait for it run before it, and then while it runs. So every two
/// kernels that are not ordered meet in each order, and side by side. Bodies are run in the same way.
pub(crate) fn execute_every_overlap(graph: &Graph, placement: &Placement) -> Outcome {
    let rooms = Rooms::new(graph, placement);
    let at_start = Machine::new(graph, placement, &rooms)?;
    let is_serial = placement.rules().streams() == Streams::Single;
    for (held, _) in graph.kernels().take(if is_serial { 1 } else { usize::MAX }) {
        let mut ancestors = vec![held];
        for &id in placement.order().iter().rev() {
            if ancestors.iter().any(|&later| at_start.is_before(id, later)) {
                ancestors.push(id);
            }
        }
        for starts_early in [true, false] {
            let mut machine = at_start.clone();
            machine.run_ready(|id| id != held && (!starts_early || ancestors.contains(&id)))?;
            machine.start(held)?;
            machine.run_ready(|_| true)?;
            machine.finish(held)?;
            machine.run_ready(|_| true)?;
            machine.end()?;
        }
    }
    for (id, kernel) in graph.kernels() {
        let placements = placement
            .body_area(id)
            .into_iter()
            .flat_map(|area| area.bodies());
        for (body, placement) in kernel.bodies().iter().zip(placements) {
            execute_every_overlap(body.graph(), placement)?;
        }
    }
    Ok(())
}
