//! Dumping tensors around each launch, by either route.

use std::ops::Range;

use datadump::{
    DataDumper, DumpReport, HostDumper, Note, Route, RuntimeInfo, Selection, StepCounters,
    unique_name,
};
use device_abstraction::{DebugTarget, DeviceBuffer, DeviceError, Stream, TaskId};
use kernel_graph::{KernelId, TensorId};

use super::error::{ExecutorError, Result};
use super::hooks::Site;
use super::table::AddressTable;
use super::{Executor, Launch};

#[derive(Debug, Default)]
pub(super) struct Dump {
    dumper: Option<Dumper>,
    /// The number that the configuration gives the executor's step 0.
    first_step: u64,
    /// An unselected step tests only this.
    is_step_selected: bool,
}

#[derive(Debug)]
enum Dumper {
    Host(Box<HostDumper>),
    Device(Box<OnDevice>),
}

#[derive(Debug)]
struct OnDevice {
    dumper: DataDumper,
    /// Indexed by kernel.
    tasks: Vec<Option<Task>>,
    counter: DeviceBuffer,
    /// What the counter holds once the queued work is done.
    counted: [u8; 8],
    ran: Range<u64>,
    notes: Vec<Note>,
}

#[derive(Debug)]
struct Task {
    id: TaskId,
    /// The address slots that the device follows, and the bytes that they hold.
    slots: DeviceBuffer,
    written: Vec<u8>,
    /// The device reads the sizes that it was loaded with, so a kernel whose operands have others is left out.
    is_resized: bool,
}

impl Executor {
    /// Dumps `selection` from the next step on, by copying tensors to the host in stream order.
    ///
    /// [`finish_dump`](Self::finish_dump) waits for the files and says what was left out.
    pub fn start_host_dump(&mut self, selection: Selection) -> Result<()> {
        self.check_dump(&selection, Route::Host)?;
        let first_step = selection.config().first_step();
        let dumper = Some(Dumper::Host(HostDumper::new(selection).into()));
        self.hooks.dump = Dump {
            dumper,
            first_step,
            is_step_selected: false,
        };
        Ok(())
    }

    /// Has the device dump `selection` from the next step on. **This route has not run on hardware.**
    ///
    /// The executor keeps the step counter and the address slots. The framework starts CANN's receiver, and
    /// launches each kernel as [`Launch::dump_task`] and [`Launch::needs_dump_flag`] say. `add_task` gives the id
    /// under which a selected kernel will run on a stream. `target` is called only for overflow detection.
    pub fn start_device_dump(
        &mut self,
        selection: Selection,
        target: impl FnMut() -> DebugTarget + Send + Sync + 'static,
        mut add_task: impl FnMut(KernelId, &Stream) -> Result<TaskId, DeviceError>,
    ) -> Result<()> {
        self.check_dump(&selection, Route::Device)?;
        let (first_step, context) = (selection.config().first_step(), self.stream().context());
        let mut dumper = DataDumper::new(selection, target)?;
        dumper.register_overflow()?;

        let mut tasks: Vec<Option<Task>> = self.graph().kernels().map(|_| None).collect();
        let mut runtime_info = Vec::new();
        for instruction in &self.program.instructions {
            let kernel = instruction.kernel;
            if dumper.selection().contains(kernel) {
                let written = addresses(&self.table, kernel, false);
                let slots = context.alloc(written.len().max(8) as u64)?;
                slots.write(0, &written)?;
                let id = add_task(kernel, &self.streams()[instruction.route.lane])?;
                let name = unique_name(self.graph()[kernel].name(), kernel.index() as u64);
                runtime_info.push((name, RuntimeInfo::new(id, slots.clone())));
                tasks[kernel.index()] = Some(Task {
                    id,
                    slots,
                    written,
                    is_resized: false,
                });
            }
        }
        let (counter, next) = (context.alloc(8)?, first_step.saturating_add(self.steps));
        counter.write(0, &next.to_le_bytes())?;
        dumper.set_runtime_info(runtime_info)?;
        dumper.set_step_counters(StepCounters::step(&counter)?);
        dumper.load()?;

        let (counted, ran) = (next.to_le_bytes(), next..next);
        let dumper = Dumper::Device(
            OnDevice {
                dumper,
                tasks,
                counter,
                counted,
                ran,
                notes: Vec::new(),
            }
            .into(),
        );
        self.hooks.dump = Dump {
            dumper: Some(dumper),
            first_step,
            is_step_selected: false,
        };
        Ok(())
    }

    /// Ends the dump and waits for its files. The device counts nothing, so its report has only notes.
    ///
    /// # Errors
    /// A file that the host route could not write. That stopped the dump, and not the steps.
    pub fn finish_dump(&mut self) -> Result<DumpReport> {
        match std::mem::take(&mut self.hooks.dump).dumper {
            None => Ok(DumpReport::default()),
            Some(Dumper::Host(mut dumper)) => Ok(dumper.flush()?),
            Some(Dumper::Device(mut device)) => {
                device.dumper.unload()?;
                device.dumper.unregister_overflow()?;
                let mut report = DumpReport::default();
                report.notes = device.dumper.selection().notes_after(device.ran);
                report.notes.append(&mut device.notes);
                Ok(report)
            }
        }
    }

    fn check_dump(&self, selection: &Selection, route: Route) -> Result<()> {
        let problem = if self.hooks.dump.dumper.is_some() {
            "a dump is running already; call `finish_dump` first"
        } else if !selection.is_for(self.graph(), self.stream().context()) {
            "the selection was made for another graph or device; make it from this executor's"
        } else if selection.route().is_some_and(|asked| asked != route) {
            "the configuration asks for the other dump route; take that one, or change it with `DumpConfig::with_route`"
        } else {
            return Ok(());
        };
        Err(ExecutorError::Invalid(problem.into()))
    }
}

impl Launch<'_> {
    /// The task that it must run as, if the device is to dump or watch it.
    pub fn dump_task(&self) -> Option<TaskId> {
        self.hooks.dump.task(self.site).map(|(_, task)| task.id)
    }

    /// Whether it must be launched with `RT_KERNEL_DUMPFLAG`. The device picks the steps.
    pub fn needs_dump_flag(&self) -> bool {
        (self.hooks.dump.task(self.site)).is_some_and(|(dumper, task)| {
            dumper.needs_dump_flag(self.kernel_id()) && !task.is_resized
        })
    }
}

impl Dump {
    pub(super) fn before_step(&mut self, step: u64, main: &Stream) -> Result<()> {
        let step = self.first_step.saturating_add(step);
        self.is_step_selected = match &mut self.dumper {
            None => false,
            Some(Dumper::Host(dumper)) => dumper.begin_step(step),
            Some(Dumper::Device(device)) => device.begin_step(step, main)?,
        };
        Ok(())
    }

    /// Lets the step's table be written now, so that it outlives a crash between steps.
    pub(super) fn after_step(&mut self) {
        if let Some(Dumper::Host(dumper)) = &mut self.dumper {
            dumper.end_step();
        }
    }

    #[inline]
    pub(super) fn before_launch(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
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
    pub(super) fn after_launch(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
        if !self.is_step_selected || site.in_body {
            return Ok(());
        }
        let kernel = site.instruction.kernel;
        match &mut self.dumper {
            Some(Dumper::Host(dumper)) if dumper.wants(kernel) => {
                let outputs = buffers(table, table.graph()[kernel].outputs())?;
                Ok(dumper.after_launch(kernel, site.stream, &outputs)?)
            }
            _ => Ok(()),
        }
    }

    fn task(&self, site: Site<'_>) -> Option<(&DataDumper, &Task)> {
        let (Some(Dumper::Device(device)), false) = (&self.dumper, site.in_body) else {
            return None;
        };
        Some((
            &device.dumper,
            device.tasks[site.instruction.kernel.index()].as_ref()?,
        ))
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

    /// Rewrites a kernel's slots if an operand has been bound elsewhere, or resized.
    fn follow_operands(&mut self, site: Site<'_>, table: &AddressTable) -> Result<()> {
        let (id, graph) = (site.instruction.kernel, table.graph());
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
fn addresses(table: &AddressTable, kernel: KernelId, null: bool) -> Vec<u8> {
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
