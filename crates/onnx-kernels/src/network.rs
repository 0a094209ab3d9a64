//! A planned model on the executor.

use std::collections::HashMap;

use anyhow::Result;
use npumem::adapter::Arena;
use npumem::device::host::Host;
use npumem::graph::{KernelId, Role, TensorId};
use npumem::reuse::Placement;
use npumem::{Executor, ExecutorBuilder};

use crate::runtime::Program;
use crate::{Model, Values};

/// A model in host memory, with a kernel for each node.
#[derive(Debug)]
pub struct Network<'a> {
    model: &'a Model,
    kernels: HashMap<KernelId, Program>,
    /// For changing weights, or starting a dump.
    pub executor: Executor,
}

impl<'a> Network<'a> {
    /// Lays the model on the host device as `placement` says, and writes its weights.
    pub fn new(model: &'a Model, placement: &Placement, builder: ExecutorBuilder) -> Result<Self> {
        let graph = &model.graph;
        let arena = Arena::builder().build(&Host::new().open()?)?;
        let mut executor = builder.build(&arena, graph.clone(), placement)?;
        for (&tensor, bytes) in &model.constants {
            if graph[tensor].role() == Role::Weight {
                executor.write(tensor, bytes)?;
            }
        }
        let kernels = graph
            .kernels()
            .map(|(id, kernel)| Ok((id, model.single(kernel)?)));
        Ok(Self {
            model,
            kernels: kernels.collect::<Result<_>>()?,
            executor,
        })
    }

    /// Runs one step on the model's inputs, and returns its outputs.
    pub fn run(&mut self) -> Result<Values> {
        let model = self.model;
        for (&input, bytes) in &model.inputs {
            self.executor.write(input, bytes)?;
        }
        self.executor.step(|launch| {
            if launch.is_view() {
                return Ok(());
            }
            let operand = |&id: &TensorId| {
                let data = match model.graph[id].role() {
                    Role::Folded => model.constants[&id].as_ptr().cast_mut(),
                    _ => launch.addresses().tensor(id).address.as_host_pointer(),
                };
                (&model.graph[id], data)
            };
            let (inputs, outputs) = model.operands(launch.kernel())?;
            let inputs: Vec<_> = inputs.iter().map(operand).collect();
            let outputs: Vec<_> = outputs.iter().map(operand).collect();
            let kernel = self
                .kernels
                .get_mut(&launch.kernel_id())
                .ok_or("no such kernel")?;
            // SAFETY: the executor keeps each operand's memory, and the host's streams have no work in flight.
            Ok(unsafe { kernel.run(&inputs, &outputs) }?)
        })?;
        let outputs = model.outputs.iter();
        outputs
            .map(|&output| Ok((output, self.executor.read(output)?)))
            .collect()
    }
}
