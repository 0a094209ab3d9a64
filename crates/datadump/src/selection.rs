//! A configuration applied to a graph.

use std::fs::DirEntry;
use std::ops::Range;

use device_abstraction::Context;
use kernel_graph::{Graph, Kernel, KernelId, Role, Tensor, TensorId};

use crate::files::visible_entries;
use crate::names::DumpedLaunch;
use crate::{DataType, DumpConfig, DumpError, Io, Note, Result, Route, Slot, TensorDesc};

/// The kernels and tensors of one graph that are to be dumped on one device.
#[derive(Clone, Debug)]
pub struct Selection {
    pub(crate) context: Context,
    pub(crate) config: DumpConfig,
    /// Indexed by kernel.
    kernels: Vec<Option<Box<Selected>>>,
    /// Indexed by tensor.
    tensors: Vec<Described>,
    pub(crate) notes: Vec<Note>,
    pub(crate) next_step: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Selected {
    pub(crate) name: String,
    pub(crate) op: String,
    pub(crate) stream: u32,
    /// Its place in the graph's launch order.
    pub(crate) position: u32,
    pub(crate) inputs: Vec<TensorId>,
    pub(crate) outputs: Vec<TensorId>,
}

#[derive(Clone, Debug)]
pub(crate) struct Described {
    pub(crate) desc: TensorDesc,
    pub(crate) bytes: u64,
    /// Its size is known only from the buffer that it gets.
    pub(crate) dynamic: bool,
}

impl Described {
    /// A tensor without a type that dumps have a number for is dumped as bytes.
    fn new(tensor: &Tensor) -> Self {
        let desc = match (
            tensor.dtype().and_then(DataType::from_dtype),
            tensor.shape(),
        ) {
            (Some(data_type), Some(shape)) => TensorDesc::new(data_type, shape),
            _ => TensorDesc::new(DataType::UINT8, &[tensor.bytes()]),
        };
        Self {
            desc,
            bytes: tensor.bytes(),
            dynamic: tensor.role() == Role::Dynamic,
        }
    }
}

impl Selection {
    /// Selects from `graph`, which is to run on `context`.
    pub fn new(config: &DumpConfig, graph: &Graph, context: &Context) -> Self {
        let mut notes = config.notes();
        let mut chosen = match_selectors(config, graph, &mut notes);
        if config.route == Some(Route::Device) {
            fit_to_device(config, graph, &mut chosen, &mut notes);
        }
        let nesting = graph
            .kernels()
            .filter(|(id, kernel)| chosen[id.index()] && !kernel.bodies().is_empty());
        let effect = "the kernels of its bodies are not dumped";
        notes.extend(nesting.map(|(_, kernel)| Note::Kernel {
            name: kernel.name().into(),
            effect: effect.into(),
        }));
        let device = context.info().index;
        let listed = config.devices.contains(&device);
        if !listed {
            notes.push(Note::UnlistedDevice {
                device,
                listed: config.devices.clone(),
            });
        }
        let mut config = config.clone();
        config.route = config.route.filter(|_| listed);

        let mut kernels = vec![None; chosen.len()];
        for (position, &id) in (0..).zip(graph.order()) {
            let kernel = &graph[id];
            kernels[id.index()] = (chosen[id.index()] && config.route.is_some()).then(|| {
                let name = kernel.name().into();
                let op = kernel.op().into();
                let inputs = kernel.inputs().into();
                let outputs = kernel.outputs().into();
                Box::new(Selected {
                    name,
                    op,
                    stream: kernel.stream(),
                    position,
                    inputs,
                    outputs,
                })
            });
        }
        let tensors = graph
            .tensors()
            .map(|(_, tensor)| Described::new(tensor))
            .collect();
        Self {
            context: context.clone(),
            next_step: config.first_step,
            config,
            kernels,
            tensors,
            notes,
        }
    }

    /// Says how a tensor lies on the device, where that is not the dense array that the graph describes.
    pub fn describe(&mut self, tensor: TensorId, desc: TensorDesc) -> Result<()> {
        let Some(described) = self.tensors.get_mut(tensor.index()) else {
            return Err(DumpError::ForeignTensor(tensor));
        };
        let needed = desc.bytes().unwrap_or(described.bytes);
        if needed > described.bytes {
            return Err(DumpError::ShapeTooLarge {
                shape: desc.shape().into(),
                needed,
                bytes: described.bytes,
            });
        }
        described.desc = desc;
        Ok(())
    }

    /// Says that the run has got to `step`, so that the steps before it in the folder are its own.
    pub fn start_at(&mut self, step: u64) {
        self.next_step = step;
    }

    /// Both dumpers check this before they write anything.
    ///
    /// # Errors
    /// [`DumpError::EarlierDump`] if the folder has a step that this run has yet to reach. A reader could not tell
    /// the two dumps apart.
    pub fn check_folder(&self) -> Result<()> {
        let is_earlier_dump = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            match name.parse::<u64>() {
                Ok(step) => {
                    step >= self.next_step && visible_entries(&entry.path()).next().is_some()
                }
                // A device that has no step counter makes no folders for steps.
                Err(_) => DumpedLaunch::parse(name.trim_end_matches(".csv")).is_some(),
            }
        };
        let earlier = visible_entries(&self.config.folder()).filter(is_earlier_dump);
        match earlier.map(|entry| entry.path()).min() {
            Some(path) if self.route().is_some() => Err(DumpError::EarlierDump { path }),
            _ => Ok(()),
        }
    }

    /// Whether it fits this graph and device.
    pub fn is_for(&self, graph: &Graph, context: &Context) -> bool {
        let is_same = |(id, kernel): (KernelId, &Kernel)| {
            self.get(id).is_none_or(|own| {
                own.name == kernel.name()
                    && own.inputs == kernel.inputs()
                    && own.outputs == kernel.outputs()
            })
        };
        self.context == *context
            && self
                .tensors
                .iter()
                .map(|own| own.bytes)
                .eq(graph.tensors().map(|(_, tensor)| tensor.bytes()))
            && self.kernels.len() == graph.kernels().len()
            && graph.kernels().all(is_same)
    }

    /// The route to take, or `None` if nothing is dumped on this device.
    pub fn route(&self) -> Option<Route> {
        self.config.route
    }

    /// The configuration.
    pub fn config(&self) -> &DumpConfig {
        &self.config
    }

    /// Whether the kernel is dumped or, in overflow mode, watched.
    pub fn contains(&self, kernel: KernelId) -> bool {
        self.get(kernel).is_some()
    }

    /// Whether any bytes of the kernel's are dumped.
    pub fn has_bytes(&self, kernel: KernelId) -> bool {
        self.get(kernel).is_some_and(|kernel| {
            let mut sides = self
                .operands(kernel, Io::Input)
                .chain(self.operands(kernel, Io::Output));
            sides.any(|(_, tensor)| tensor.bytes > 0)
        })
    }

    /// The configuration's notes, and every selector that matched nothing.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// [`Self::notes`], and the items of `iteration` that match none of the steps that `ran`.
    pub fn notes_after(&self, ran: Range<u64>) -> Vec<Note> {
        self.notes
            .iter()
            .cloned()
            .chain(self.config.steps.unmatched(ran))
            .collect()
    }

    pub(crate) fn get(&self, kernel: KernelId) -> Option<&Selected> {
        self.kernels.get(kernel.index())?.as_deref()
    }

    pub(crate) fn in_launch_order(&self) -> Vec<&Selected> {
        let mut kernels: Vec<_> = self.kernels.iter().flatten().map(Box::as_ref).collect();
        kernels.sort_by_key(|kernel| kernel.position);
        kernels
    }

    /// The tensors on one side of a kernel, or none if that side is not dumped.
    pub(crate) fn operands<'a>(
        &'a self,
        kernel: &'a Selected,
        io: Io,
    ) -> impl Iterator<Item = (Slot, &'a Described)> {
        let tensors = if io == Io::Input {
            &kernel.inputs
        } else {
            &kernel.outputs
        };
        let tensors = if self.config.wants(io) {
            &tensors[..]
        } else {
            &[]
        };
        (0..)
            .zip(tensors)
            .map(move |(index, tensor)| (Slot { io, index }, &self.tensors[tensor.index()]))
    }
}

fn match_selectors(config: &DumpConfig, graph: &Graph, notes: &mut Vec<Note>) -> Vec<bool> {
    let mut chosen = vec![config.selectors.is_none(); graph.kernels().len()];
    for selector in config.selectors.iter().flatten() {
        let matching = graph
            .kernels()
            .filter(|(_, kernel)| selector.matches(kernel.name(), kernel.op()));
        if matching.map(|(id, _)| chosen[id.index()] = true).count() == 0 {
            notes.push(Note::UnmatchedKernel(selector.entry.clone()));
        }
    }
    // A move to or from the host computes nothing, and no framework launches it.
    for (id, kernel) in graph.kernels() {
        chosen[id.index()] &= kernel.moves().is_none();
    }
    chosen
}

/// Takes out what the device cannot dump.
fn fit_to_device(config: &DumpConfig, graph: &Graph, chosen: &mut [bool], notes: &mut Vec<Note>) {
    // Readers come before their producers, so that a chain of collectives is followed to its start.
    for &id in graph.order().iter().rev() {
        let kernel = &graph[id];
        let mut operands = kernel.inputs().iter().chain(kernel.outputs());
        let effect = if !chosen[id.index()] {
            continue;
        } else if kernel.is_collective() {
            let producers = kernel
                .inputs()
                .iter()
                .filter_map(|&input| graph[input].ready_after());
            producers.for_each(|producer| chosen[producer.index()] = true);
            "the device cannot dump a collective, so the kernels that feed it are dumped"
        } else if operands.any(|&tensor| graph[graph.root(tensor).0].role() == Role::Dynamic) {
            "the device cannot dump a tensor whose size changes; use e2e_dump_settings"
        } else {
            continue;
        };
        chosen[id.index()] = false;
        notes.push(Note::Kernel {
            name: kernel.name().into(),
            effect: effect.into(),
        });
    }
    if config.byte_budget.is_some() {
        notes.push(Note::setting(
            "the byte budget",
            "it needs e2e_dump_settings, and is ignored",
        ));
    }
}
