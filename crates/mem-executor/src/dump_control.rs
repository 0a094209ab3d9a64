//! Starting and ending an executor's dump.

use datadump::{
    DataDumper, DumpReport, HostDumper, Route, RuntimeInfo, Selection, StepCounters, unique_name,
};
use device_abstraction::{DebugTarget, DeviceError, Stream, TaskId};
use kernel_graph::KernelId;

use crate::dump::{Dump, Dumper, OnDevice, Task, addresses};
use crate::error::{ExecutorError, Result};
use crate::executor::Executor;

impl Executor {
    /// Dumps `selection` from the next step on, by copying tensors to the host in stream order.
    ///
    /// [`finish_dump`](Self::finish_dump) waits for the files and says what was left out.
    pub fn start_host_dump(&mut self, mut selection: Selection) -> Result<()> {
        self.check_dump(&mut selection, Route::Host)?;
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
    /// launches each kernel as [`dump_task`](crate::Launch::dump_task) and
    /// [`needs_dump_flag`](crate::Launch::needs_dump_flag) say. `add_task` gives the id
    /// under which a selected kernel will run on a stream. `target` is called only for overflow detection.
    pub fn start_device_dump(
        &mut self,
        mut selection: Selection,
        target: impl FnMut() -> DebugTarget + Send + Sync + 'static,
        mut add_task: impl FnMut(KernelId, &Stream) -> Result<TaskId, DeviceError>,
    ) -> Result<()> {
        self.check_dump(&mut selection, Route::Device)?;
        let first_step = selection.config().first_step();
        let context = self.stream().context();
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
        let counter = context.alloc(8)?;
        let next = first_step.saturating_add(self.steps);
        counter.write(0, &next.to_le_bytes())?;
        dumper.set_runtime_info(runtime_info)?;
        dumper.set_step_counters(StepCounters::step(&counter)?);
        dumper.load()?;

        let counted = next.to_le_bytes();
        let ran = next..next;
        let dumper = Dumper::Device(
            OnDevice {
                dumper,
                tasks,
                counter,
                counted,
                ran,
                due: Vec::new(),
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
    /// A file that the host route could not write. That stopped the dump, and not the steps. On the device
    /// route, a selected step that left no file, as when its kernels were launched without the dump flag.
    pub fn finish_dump(&mut self) -> Result<DumpReport> {
        match std::mem::take(&mut self.hooks.dump).dumper {
            None => Ok(DumpReport::default()),
            Some(Dumper::Host(mut dumper)) => Ok(dumper.flush()?),
            Some(Dumper::Device(mut device)) => {
                device.dumper.unload()?;
                device.dumper.unregister_overflow()?;
                for &step in &device.due {
                    device.dumper.check_dumped(step)?;
                }
                let mut report = DumpReport::default();
                report.notes = device.dumper.selection().notes_after(device.ran);
                report.notes.append(&mut device.notes);
                Ok(report)
            }
        }
    }

    fn check_dump(&self, selection: &mut Selection, route: Route) -> Result<()> {
        if self.hooks.dump.dumper.is_some() {
            Err(ExecutorError::DumpRunning)
        } else if !selection.is_for(self.graph(), self.stream().context()) {
            Err(ExecutorError::ForeignSelection)
        } else if selection.route().is_some_and(|asked| asked != route) {
            Err(ExecutorError::WrongDumpRoute)
        } else {
            selection.start_at(selection.config().first_step().saturating_add(self.steps));
            Ok(selection.check_folder()?)
        }
    }
}
