//! The device route: the runtime is told what to dump, and the device writes the files.

mod counters;
mod message;
#[cfg(feature = "mock")]
mod simulated;

use std::time::{Duration, Instant};

pub use counters::StepCounters;
use device_abstraction::{Context, DebugTarget, DeviceBuffer, DeviceError, DumpControl};
use hashbrown::HashMap;
use kernel_graph::KernelId;
pub use message::RuntimeInfo;
use prost::Message;
#[cfg(feature = "mock")]
pub use simulated::SimulatedDump;

use crate::files::visible_entries;
use crate::proto::mapping::OpMappingInfo;
use crate::{DumpError, Note, Result, Selection};

/// CANN's receiver writes on a thread of its own, and is given this long to catch up.
const RECEIVER_LAG: Duration = Duration::from_secs(10);

/// A kernel's name with an id after it, as frameworks key their tasks: `Default/Add-op1_42`.
pub fn unique_name(name: &str, id: u64) -> String {
    format!("{name}_{id}")
}

/// The name in a [`unique_name`], or `None` if it does not end in an id.
pub fn strip_unique_id(unique_name: &str) -> Option<&str> {
    let (name, id) = unique_name.rsplit_once('_')?;
    (!id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit())).then_some(name)
}

/// Tells an Ascend device which tasks of one graph to dump. It moves no tensor data itself.
///
/// **This route has not run on hardware.** The framework has two duties of its own: to start CANN's receiver,
/// which writes the files, and to launch each kernel for which [`Self::needs_dump_flag`] holds with
/// `RT_KERNEL_DUMPFLAG`. [`Self::check_dumped`] finds out if it has not.
///
/// The calls go in this order: [`register_overflow`](Self::register_overflow), add the kernels to the model,
/// [`set_runtime_info`](Self::set_runtime_info), [`load`](Self::load), run. Dropping the dumper unloads and
/// unregisters, so drop it before destroying the model. If that fails, the memory that the device reads is leaked.
#[derive(derive_more::Debug)]
#[debug("DataDumper(loaded: {})", loaded.is_some())]
pub struct DataDumper {
    selection: Selection,
    control: DumpControl,
    target: Box<dyn FnMut() -> DebugTarget + Send + Sync>,
    runtime_info: HashMap<String, RuntimeInfo>,
    counters: Option<StepCounters>,
    overflow: Option<Overflow>,
    loaded: Option<Loaded>,
    /// Once a message has been loaded, the files in the folder are this dump's.
    owns_folder: bool,
}

struct Overflow {
    target: DebugTarget,
    /// The debug task, whose one output is the record.
    task: RuntimeInfo,
    record: DeviceBuffer,
}

struct Loaded {
    /// Made ahead of time, so that unloading cannot fail for want of memory.
    unload: DeviceBuffer,
    /// Everything that the device may read until then.
    _in_use: Vec<DeviceBuffer>,
}

impl DataDumper {
    /// A dumper for `selection`. `target` gives the model or stream, and is called only for overflow detection.
    pub fn new(
        selection: Selection,
        target: impl FnMut() -> DebugTarget + Send + Sync + 'static,
    ) -> Result<Self> {
        let control = selection.context.dump_control()?;
        let target = Box::new(target);
        let runtime_info = HashMap::new();
        Ok(Self {
            selection,
            control,
            target,
            runtime_info,
            counters: None,
            overflow: None,
            loaded: None,
            owns_folder: false,
        })
    }

    /// What it dumps. Loading adds a note if the steps cannot be told apart.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Whether the kernel must be launched with the dump flag. In overflow mode none is.
    pub fn needs_dump_flag(&self, kernel: KernelId) -> bool {
        self.selection.contains(kernel) && self.selection.config.overflow.is_none()
    }

    /// Gives the kernels' tasks by [`unique_name`], for the next load. Names that are not selected are ignored.
    pub fn set_runtime_info<Name: AsRef<str>>(
        &mut self,
        runtime_info: impl IntoIterator<Item = (Name, RuntimeInfo)>,
    ) -> Result<()> {
        let mut by_name = HashMap::new();
        for (unique, info) in runtime_info {
            let unique = unique.as_ref();
            let Some(name) = strip_unique_id(unique) else {
                return Err(DumpError::NameWithoutId {
                    name: unique.into(),
                });
            };
            if by_name.insert(name.to_owned(), info).is_some() {
                return Err(DumpError::DuplicateTask {
                    kernel: name.into(),
                });
            }
        }
        self.runtime_info = by_name;
        Ok(())
    }

    /// Says where the device finds the step number, for the next load. Without it, every step is dumped.
    pub fn set_step_counters(&mut self, counters: StepCounters) {
        self.counters = Some(counters);
    }

    /// Switches overflow detection on if the configuration asks for it. [`Self::load`] does so at the latest.
    pub fn register_overflow(&mut self) -> Result<()> {
        let mode = self
            .selection
            .config
            .overflow
            .filter(|_| self.selection.route().is_some());
        let Some(mode) = mode.filter(|_| self.overflow.is_none()) else {
            return Ok(());
        };
        let record = self.control.alloc_overflow_buffer()?;
        record.fill(0)?;
        let slot = self.upload(&record.address().get().to_le_bytes())?;
        let target = (self.target)();
        let task = self.control.register_overflow(&target, mode, &record)?;
        self.overflow = Some(Overflow {
            target,
            task: RuntimeInfo::new(task, slot),
            record,
        });
        Ok(())
    }

    /// Switches overflow detection off, if it is on.
    pub fn unregister_overflow(&mut self) -> Result<()> {
        Ok(self.stop_watching()?)
    }

    fn stop_watching(&mut self) -> Result<(), DeviceError> {
        if let Some(overflow) = &self.overflow {
            self.context().synchronize()?;
            self.control.unregister_overflow(&overflow.target)?;
            self.overflow = None;
        }
        Ok(())
    }

    /// The message that [`Self::load`] sends.
    pub fn load_message(&self) -> Result<OpMappingInfo> {
        let debug_task = self.overflow.as_ref().map(|overflow| &overflow.task);
        message::load(
            &self.selection,
            &self.runtime_info,
            self.counters.as_ref(),
            debug_task,
        )
    }

    /// Hands the runtime the load message, after unloading any earlier one. With no kernel selected, it sends none.
    ///
    /// # Errors
    /// The folder [holds an earlier dump](Selection::check_folder), a selected kernel has no runtime info or too
    /// short a table, or a device call fails. Nothing stays loaded but an earlier message that could not be unloaded.
    pub fn load(&mut self) -> Result<()> {
        let _span = tracing::info_span!("load dump info").entered();
        if !self.owns_folder {
            self.selection.check_folder()?;
        }
        self.unload()?;
        self.register_overflow()?;
        let message = self.load_message()?;
        if message.task.is_empty() {
            return Ok(());
        }
        let load = self.upload(&message.encode_to_vec())?;
        let unload = self.upload(&message::unload(&message).encode_to_vec())?;
        self.control.load_info(&load)?;
        self.owns_folder = true;

        let mut in_use = vec![load];
        in_use.extend(self.runtime_info.values().map(|info| info.args.clone()));
        in_use.extend(
            self.counters
                .iter()
                .flat_map(StepCounters::buffers)
                .cloned(),
        );
        in_use.extend(
            self.overflow
                .iter()
                .flat_map(|overflow| [overflow.task.args.clone(), overflow.record.clone()]),
        );
        self.loaded = Some(Loaded {
            unload,
            _in_use: in_use,
        });

        let note = Note::setting(
            "iteration",
            "the device was given no step counter, so every step is dumped",
        );
        self.selection.notes.retain(|other| *other != note);
        if self.counters.is_none() && self.selection.config.steps != crate::config::Steps::all() {
            self.selection.notes.push(note);
        }
        Ok(())
    }

    /// Waits for the device, then stops the dump and frees its memory. After an error it can be called again.
    pub fn unload(&mut self) -> Result<()> {
        Ok(self.stop_dumping()?)
    }

    /// Checks, after [`unload`](Self::unload), that the device wrote files for a step in which a selected kernel
    /// ran. It reports nothing if a launch lacks the flag, or if no receiver listens.
    ///
    /// # Errors
    /// [`DumpError::NothingDumped`].
    pub fn check_dumped(&self, step: u64) -> Result<()> {
        let mut path = self.selection.config.folder();
        path.extend(self.counters.as_ref().map(|_| step.to_string()));
        let is_simulated = self.context().info().simulated;
        let start = Instant::now();
        while visible_entries(&path).next().is_none() {
            if is_simulated || start.elapsed() > RECEIVER_LAG {
                return Err(DumpError::NothingDumped { path });
            }
            std::thread::sleep(RECEIVER_LAG / 100);
        }
        Ok(())
    }

    fn stop_dumping(&mut self) -> Result<(), DeviceError> {
        if let Some(loaded) = &self.loaded {
            self.context().synchronize()?;
            self.control.load_info(&loaded.unload)?;
            self.loaded = None;
        }
        Ok(())
    }

    fn context(&self) -> &Context {
        &self.selection.context
    }

    fn upload(&self, bytes: &[u8]) -> Result<DeviceBuffer> {
        let buffer = self.context().alloc(bytes.len() as u64)?;
        buffer.write(0, bytes)?;
        Ok(buffer)
    }
}

impl Drop for DataDumper {
    fn drop(&mut self) {
        let context = self.context().clone();
        if !context.wait_in_drop(|| self.stop_dumping()) {
            std::mem::forget(self.loaded.take());
        }
        if !context.wait_in_drop(|| self.stop_watching()) {
            std::mem::forget(self.overflow.take());
        }
    }
}
