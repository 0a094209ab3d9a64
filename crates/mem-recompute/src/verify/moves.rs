//! Follows each result between the device and the host, on three clocks: the kernels' and one for each direction.

use kernel_graph::{Graph, KernelId, Lifelong, Move, Role, Schedule, Step, TensorId};

use super::ScheduleViolation;
use crate::{Costs, Link};

/// What a schedule takes, by the [`Costs`] of its kernels and the speed of its [`Link`]. These are a model's figures.
///
/// Kernels run one by one. A kernel waits for its inputs to arrive, and for the store of whatever it modifies. A free
/// waits for its store, and the step ends when the last copy does. Memory depends on the order of the steps alone, so
/// a slower link costs time and never memory. Percentages are of the time of running each kernel once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// The repeats and the waits together.
    pub extra_percent: f64,
    /// The time for which no kernel runs, as it waits for a copy.
    pub wait_percent: f64,
    /// What goes to the host.
    pub stored_bytes: u64,
    /// What comes from it.
    pub loaded_bytes: u64,
    /// The most that the host holds at once.
    pub host_peak_bytes: u64,
    /// What the host needs if each copy there keeps a place of its own, as it does in the executor.
    pub host_bytes: u64,
    /// The most that the device holds at once, with weights and workspaces, and with no padding or chosen aliases.
    pub live_bytes: u64,
}

/// The steps for which some bytes are held, both included.
#[derive(Clone, Copy)]
struct Stay {
    first: usize,
    last: usize,
    bytes: u64,
}

/// One result of a root.
#[derive(Default)]
struct Value {
    bytes: u64,
    /// Its present stay on the device, and on the host if the value there is current.
    device: Option<usize>,
    host: Option<usize>,
    has_host_place: bool,
    /// Whether it was stored, and nothing has waited for that.
    is_leaving: bool,
    arrival: f64,
    stored: f64,
}

struct Follower<'a> {
    graph: &'a Graph,
    link: Option<Link>,
    costs: Costs,
    /// For each root, why it must stay on the device.
    ties: Vec<Option<&'static str>>,
    values: Vec<Value>,
    /// For each tensor that exists so far, its value.
    value_of: Vec<Option<usize>>,
    device: Vec<Stay>,
    host: Vec<Stay>,
    step: usize,
    now: f64,
    out: f64,
    back: f64,
    waited: f64,
    figures: Figures,
}

pub(super) fn follow(
    graph: &Graph,
    schedule: &Schedule,
    link: Option<Link>,
) -> Result<Figures, ScheduleViolation> {
    let mut follower = Follower {
        graph,
        link,
        costs: Costs::of(graph),
        ties: ties(graph, &schedule.on_host),
        values: Vec::new(),
        value_of: vec![None; graph.tensors().len()],
        device: Vec::new(),
        host: Vec::new(),
        step: 0,
        now: 0.0,
        out: 0.0,
        back: 0.0,
        waited: 0.0,
        figures: Figures::default(),
    };
    follower.start(&schedule.on_host)?;
    for &step in &schedule.steps {
        match step {
            Step::Run(kernel) => follower.run(kernel)?,
            Step::Move(kind, tensor) => follower.shift(kind, tensor)?,
        }
        follower.step += 1;
    }
    follower.end(&schedule.on_host)?;
    let wait_percent = follower.costs.percent(follower.waited);
    Ok(Figures {
        extra_percent: follower.costs.extra_percent(schedule) + wait_percent,
        wait_percent,
        host_peak_bytes: peak(&follower.host, follower.step),
        live_bytes: peak(&follower.device, follower.step),
        ..follower.figures
    })
}

impl Follower<'_> {
    fn start(&mut self, on_host: &[TensorId]) -> Result<(), ScheduleViolation> {
        let graph = self.graph;
        for &id in on_host {
            let is_weight = graph[id].role() == Role::Weight && graph[id].base().is_none();
            let other = (!is_weight).then_some("it is no weight of its own");
            let twice = self.value_of[id.index()].map(|_| "it is listed twice");
            if let Some(reason) = other.or(twice).or(self.ties[id.index()]) {
                let tensor = graph[id].name().into();
                return Err(ScheduleViolation::OnHost { tensor, reason });
            }
            let value = self.make(id);
            self.values[value].device = None;
            self.device.pop();
            self.put_on_host(value);
        }
        for (id, tensor) in graph.tensors() {
            let is_given = tensor.producer().is_none() && tensor.base().is_none();
            if is_given && self.value_of[id.index()].is_none() {
                self.make(id);
            }
        }
        Ok(())
    }

    fn make(&mut self, root: TensorId) -> usize {
        let tensor = &self.graph[root];
        let counts = tensor.role().is_planned() || tensor.role() == Role::Weight;
        let bytes = if counts { tensor.bytes() } else { 0 };
        let is_from_start = matches!(
            tensor.lifelong(),
            Some(Lifelong::FromStart | Lifelong::Always)
        );
        let stay = begin(&mut self.device, self.step, bytes);
        if is_from_start {
            self.device[stay].first = 0;
        }
        self.value_of[root.index()] = Some(self.values.len());
        self.values.push(Value {
            bytes,
            device: Some(stay),
            ..Value::default()
        });
        self.values.len() - 1
    }

    fn put_on_host(&mut self, value: usize) {
        let value = &mut self.values[value];
        value.host = Some(begin(&mut self.host, self.step, value.bytes));
        if !std::mem::replace(&mut value.has_host_place, true) {
            self.figures.host_bytes = self.figures.host_bytes.saturating_add(value.bytes);
        }
    }

    /// A view that no kernel makes has the value of its base.
    fn value(&self, mut tensor: TensorId) -> Option<usize> {
        while let (None, Some((base, _))) =
            (self.graph[tensor].producer(), self.graph[tensor].base())
        {
            tensor = base;
        }
        self.value_of[tensor.index()]
    }

    fn wait_until(&mut self, time: f64) {
        if time > self.now {
            self.waited += time - self.now;
            self.now = time;
        }
    }

    fn run(&mut self, id: KernelId) -> Result<(), ScheduleViolation> {
        let graph = self.graph;
        let kernel = &graph[id];
        let overwritten = kernel.outputs().iter();
        let overwritten = overwritten.filter_map(|&output| graph[output].overwrites());
        for tensor in kernel.inputs().iter().copied().chain(overwritten.clone()) {
            let value = self.value(tensor).map(|value| &self.values[value]);
            let Some((stay, arrival)) = value.and_then(|v| Some((v.device?, v.arrival))) else {
                return Err(ScheduleViolation::Absent {
                    step: self.step,
                    kernel: kernel.name().into(),
                    tensor: graph[tensor].name().into(),
                });
            };
            self.device[stay].last = self.step;
            self.wait_until(arrival);
        }
        for tensor in kernel.updates().iter().copied().chain(overwritten) {
            if let Some(value) = self.value(tensor) {
                self.wait_until(self.values[value].stored);
                self.values[value].host = None;
                self.values[value].is_leaving = false;
            }
        }
        self.now += self.costs.seconds(id);
        for &bytes in kernel.workspaces() {
            begin(&mut self.device, self.step, bytes);
        }
        let outputs = kernel.outputs().iter().copied();
        for output in outputs.clone().filter(|&id| graph[id].base().is_none()) {
            self.make(output);
        }
        for output in outputs {
            let mut source = output;
            while let Some((base, _)) = graph[source].base()
                && graph[source].producer().is_none_or(|maker| maker == id)
            {
                source = base;
            }
            self.value_of[output.index()] = self.value_of[source.index()];
        }
        Ok(())
    }

    fn shift(&mut self, kind: Move, tensor: TensorId) -> Result<(), ScheduleViolation> {
        let at = self
            .movable(kind, tensor)
            .map_err(|reason| ScheduleViolation::Move {
                step: self.step,
                verb: kind.name(),
                tensor: self.graph[tensor].name().into(),
                reason,
            })?;
        let value = &mut self.values[at];
        let bytes = value.bytes;
        let copy = self.link.map_or(0.0, |link| link.seconds(bytes));
        if let Some(stay) = value.device {
            self.device[stay].last = self.step;
        }
        match kind {
            Move::Store => {
                self.out = self.out.max(self.now).max(value.arrival) + copy;
                value.stored = self.out;
                value.is_leaving = true;
                self.put_on_host(at);
                self.figures.stored_bytes = self.figures.stored_bytes.saturating_add(bytes);
            }
            Move::Free => {
                value.device = None;
                value.is_leaving = false;
                let time = value.stored.max(value.arrival);
                self.wait_until(time);
            }
            Move::Load => {
                self.back = self.back.max(self.now).max(value.stored) + copy;
                value.arrival = self.back;
                value.device = Some(begin(&mut self.device, self.step, bytes));
                if let Some(stay) = value.host {
                    self.host[stay].last = self.step;
                }
                self.figures.loaded_bytes = self.figures.loaded_bytes.saturating_add(bytes);
            }
        }
        Ok(())
    }

    /// The tensor's value, or why it cannot make this move now.
    fn movable(&self, kind: Move, tensor: TensorId) -> Result<usize, &'static str> {
        let root = self.graph.root(tensor).0;
        if let Some(reason) = self.ties[root.index()] {
            return Err(reason);
        }
        let at = self.value(tensor).ok_or("it has not been made yet")?;
        let value = &self.values[at];
        match kind {
            _ if self.value(root) != Some(at) => Err("it is a view of an earlier result"),
            Move::Load if value.device.is_some() => Err("it is on the device; free it first"),
            Move::Store | Move::Free if value.device.is_none() => Err("it is not on the device"),
            Move::Free | Move::Load if value.host.is_none() => {
                Err("the host lacks its present value; store it first")
            }
            _ => Ok(at),
        }
    }

    fn end(&mut self, on_host: &[TensorId]) -> Result<(), ScheduleViolation> {
        let graph = self.graph;
        self.wait_until(self.out.max(self.back));
        let leaving = self.values.iter().filter(|value| value.is_leaving);
        for stay in leaving.filter_map(|value| value.device) {
            self.device[stay].last = self.step;
        }
        let stranded = |id: TensorId, place| ScheduleViolation::Stranded {
            tensor: graph[id].name().into(),
            place,
        };
        for &id in on_host {
            let stay = self.value(id).and_then(|value| self.values[value].host);
            self.host[stay.ok_or_else(|| stranded(id, "host"))?].last = self.step;
        }
        for (id, tensor) in graph.tensors() {
            let lasts = match tensor.role() {
                Role::Input | Role::Output | Role::Summary => true,
                Role::Weight => self.ties[graph.root(id).0.index()].is_some(),
                _ => false,
            };
            if lasts || matches!(tensor.lifelong(), Some(Lifelong::ToEnd | Lifelong::Always)) {
                let stay = self.value(id).and_then(|value| self.values[value].device);
                self.device[stay.ok_or_else(|| stranded(id, "device"))?].last = self.step;
            }
        }
        Ok(())
    }
}

fn ties(graph: &Graph, on_host: &[TensorId]) -> Vec<Option<&'static str>> {
    let of_role = |role| match role {
        Role::Weight => Some("it is a weight, and the plan does not start it on the host"),
        Role::Input => Some("it is an input"),
        _ if !role.is_planned() => Some("its memory is not the plan's"),
        _ => None,
    };
    let mut ties: Vec<_> = graph.tensors().map(|(_, t)| of_role(t.role())).collect();
    for weight in on_host {
        ties[weight.index()] = None;
    }
    let mut tie = |tensor: TensorId, reason| ties[graph.root(tensor).0.index()] = Some(reason);
    for (id, tensor) in graph.tensors() {
        let is_weight = graph[graph.root(id).0].role() == Role::Weight;
        if tensor.lifelong().is_some() {
            tie(id, "it is lifelong");
        } else if is_weight && matches!(tensor.role(), Role::Output | Role::Summary) {
            tie(id, "an output lies in it");
        }
    }
    let collectives = graph.kernels().filter(|(_, kernel)| kernel.is_collective());
    let operands = collectives.flat_map(|(_, kernel)| [kernel.inputs(), kernel.outputs()]);
    for &tensor in operands.chain(graph.contiguous()).flatten() {
        tie(tensor, "it must lie beside another");
    }
    ties
}

fn begin(stays: &mut Vec<Stay>, step: usize, bytes: u64) -> usize {
    stays.push(Stay {
        first: step,
        last: step,
        bytes,
    });
    stays.len() - 1
}

fn peak(stays: &[Stay], steps: usize) -> u64 {
    let mut changes = vec![0i128; steps + 2];
    for stay in stays {
        changes[stay.first] += i128::from(stay.bytes);
        changes[stay.last + 1] -= i128::from(stay.bytes);
    }
    let mut held = 0;
    let mut most = 0;
    for change in changes {
        held += change;
        most = held.max(most);
    }
    u64::try_from(most).unwrap_or(u64::MAX)
}
