//! Dumping tensors around each launch, by either route.

use std::ops::Range;

use datadump::{DataDumper, HostDumper, Note};
use device_abstraction::{DeviceBuffer, Stream, TaskId};
use kernel_graph::{KernelId, TensorId};

use crate::error::Result;
use crate::site::Site;
use crate::table::AddressTable;

#[derive(Debug, Default)]
pub(crate) struct Dump {
    pub(crate) dumper: Option<Dumper>,
    /// The number that the configuration gives the executor's step 0.
    pub(crate) first_step: u64,
    /// An unselected step tests only this.
    pub(crate) is_step_selected: bool,
}

#[derive(Debug)]
pub(crate) enum Dumper {
    Host(Box<HostDumper>),
    Device(Box<OnDevice>),
}

#[derive(Debug)]
pub(crate) struct OnDevice {
    pub(crate) dumper: DataDumper,
    /// Indexed by kernel.
    pub(crate) tasks: Vec<Option<Task>>,
    pub(crate) counter: DeviceBuffer,
    /// What the counter holds once the queued work is done.
    pub(crate) counted: [u8; 8],
    pub(crate) ran: Range<u64>,
    /// The steps for which the device must have written files.
    pub(crate) due: Vec<u64>,
    pub(crate) notes: Vec<Note>,
}

#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) id: TaskId,
    /// The address slots that the device follows, and the bytes that they hold.
    pub(crate) slots: DeviceBuffer,
    pub(crate) written: Vec<u8>,
    /// The device reads the sizes that it was loaded with, so a kernel whose operands have others is left out.
    pub(crate) is_resized: bool,
}

impl Dump {
    pub(crate) fn before_step(&mut self, step: u64, main: &Stream) -> Result<()> {
        let step = self.first_step.saturating_add(step);
        self.is_step_selected = match &mut self.dumper {
            None => false,
            Some(Dumper::Host(dumper)) => dumper.begin_step(step),
            Some(Dumper::Device(device)) => device.begin_step(step, main)?,
        };
        Ok(())
    }

    /// Lets the step's table be written now, so that it outlives a crash between steps.
    pub(crate) fn after_step(&mut self) {
        if let Some(Dumper::Host(dumper)) = &mut self.dumper {
            dumper.end_step();
        }
    }

    #[inline]
    pub(crate) fn before_launch(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
        if !self.is_step_selected || site.in_body {
            return Ok(());
        }
        let kernel = site.instruction.kernel;
        match &mut self.dumper {
            Some(Dumper::Host(dumper)) if dumper.wants(kernel) => {
                let inputs = buffers(table, table.graph()[kernel].inputs())?;
                Ok(dumper.before_launch(kernel, site.stream, &inputs)?)
            }
            Some(Dumper::Device(device)) => device.follow_operands(site, table),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn after_launch(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
        if !self.is_step_selected || site.in_body {
            return Ok(());
        }
        let kernel = site.instruction.kernel;
        match &mut self.dumper {
            Some(Dumper::Host(dumper)) if dumper.wants(kernel) => {
                let outputs = buffers(table, table.graph()[kernel].outputs())?;
                Ok(dumper.after_launch(kernel, site.stream, &outputs)?)
            }
            Some(Dumper::Device(device)) => {
                let step = self.first_step.saturating_add(site.step);
                if device.due.last() != Some(&step) && device.leaves_a_file(kernel, table) {
                    device.due.push(step);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn task(&self, site: Site<'_>) -> Option<(&DataDumper, &Task)> {
        match &self.dumper {
            Some(Dumper::Device(device)) if !site.in_body => {
                let task = device.tasks[site.instruction.kernel.index()].as_ref()?;
                Some((&device.dumper, task))
            }
            _ => None,
        }
    }
}

impl OnDevice {
    /// Fills the bytes of the counter that change. Unlike an upload, a fill never waits for the last step.
    fn begin_step(&mut self, step: u64, main: &Stream) -> Result<bool> {
        for (offset, (held, wanted)) in (0..).zip(self.counted.iter_mut().zip(step.to_le_bytes())) {
            if *held != wanted {
                main.fill(&self.counter.slice(offset, 1)?, wanted)?;
                *held = wanted;
            }
        }
        self.ran.end = step.saturating_add(1);
        Ok(self.dumper.selection().config().selects_step(step))
    }

    fn leaves_a_file(&self, kernel: KernelId, table: &AddressTable) -> bool {
        let task = self.tasks[kernel.index()].as_ref();
        task.is_some_and(|task| !task.is_resized)
            && self.dumper.needs_dump_flag(kernel)
            && self.dumper.selection().has_bytes(kernel)
            && !table.is_view(kernel)
    }

    /// Rewrites a kernel's slots if an operand has been bound elsewhere, or resized.
    fn follow_operands(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
        let id = site.instruction.kernel;
        let graph = table.graph();
        let Some(task) = &mut self.tasks[id.index()] else {
            return Ok(());
        };
        let mut operands = graph[id].inputs().iter().chain(graph[id].outputs());
        task.is_resized =
            operands.any(|&tensor| table.tensor(tensor).size != graph[tensor].bytes());
        if task.is_resized {
            let effect = "the device cannot dump it in steps in which an operand is resized; use the host route";
            let note = Note::Kernel {
                name: graph[id].name().into(),
                effect: effect.into(),
            };
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        let wanted = addresses(table, id, task.is_resized);
        if wanted != task.written {
            // The kernel's launch of an earlier step may not have been dumped yet.
            site.stream.synchronize()?;
            task.slots.write(0, &wanted)?;
            task.written = wanted;
        }
        Ok(())
    }
}

/// The bytes of a kernel's slots. The device does not read a tensor whose slot is `null`.
pub(crate) fn addresses(table: &AddressTable, kernel: KernelId, null: bool) -> Vec<u8> {
    let operands = table.inputs(kernel).iter().chain(table.outputs(kernel));
    operands
        .flat_map(|operand| {
            if null {
                [0; 8]
            } else {
                operand.address.get().to_le_bytes()
            }
        })
        .collect()
}

fn buffers(table: &AddressTable, tensors: &[TensorId]) -> Result<Vec<DeviceBuffer>> {
    tensors.iter().map(|&tensor| table.buffer(tensor)).collect()
}
