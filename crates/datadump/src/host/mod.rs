//! The host route: tensors are copied out in stream order, and written by threads.

mod report;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam::channel::{Sender, bounded};
use device_abstraction::{DeviceBuffer, Stream};
use kernel_graph::KernelId;
pub use report::DumpReport;
use writer::{Job, Shared, Staged, StepFolder};

use crate::files::timestamp;
use crate::names::DumpedLaunch;
use crate::selection::Described;
use crate::{DataType, DumpError, Io, Result, Selection, TensorDesc};

/// More writers than this only compete for the disk.
const MOST_WRITERS: usize = 4;

/// Dumps tensors from any device as `.npy` files and `statistic.csv`, in MindSpore's folders.
///
/// The copies are queued on the kernel's own stream, so memory reuse can stay on. A launch waits only when
/// the writers are a few kernels behind, which bounds the host memory in use.
#[derive(Debug)]
pub struct HostDumper {
    selection: Selection,
    shared: Arc<Shared>,
    /// Started by the first kernel that is dumped.
    writers: Option<(Sender<Job>, Vec<JoinHandle<()>>)>,
    /// The current step, if it is selected.
    step: Option<Arc<StepFolder>>,
    ran: Option<Range<u64>>,
    /// A kernel that has had `before_launch` and not yet `after_launch`.
    open: Option<(KernelId, Job)>,
}

impl HostDumper {
    /// A dumper for `selection`. Nothing is allocated or created until a tensor is dumped.
    pub fn new(selection: Selection) -> Self {
        let shared = Arc::new(Shared::new(selection.config.clone()));
        Self {
            selection,
            shared,
            writers: None,
            step: None,
            ran: None,
            open: None,
        }
    }

    /// Ends the last step and starts the one with this number. Returns whether it is selected.
    ///
    /// If the folder [holds an earlier dump](Selection::check_folder), nothing is dumped and [`flush`](Self::flush) fails.
    pub fn begin_step(&mut self, step: u64) -> bool {
        self.end_step();
        if self.ran.is_none() {
            if !self.shared.is_running() {
                return false;
            }
            self.selection.start_at(step);
            if let Err(error) = self.selection.check_folder() {
                self.shared.fail(error);
                return false;
            }
        }
        let ran = self.ran.take().unwrap_or(step..step);
        self.ran = Some(ran.start.min(step)..ran.end.max(step.saturating_add(1)));
        if self.selection.config.selects_step(step) {
            self.step = Some(Arc::new(StepFolder::new(&self.shared, step)));
        }
        self.step.is_some()
    }

    /// Ends the step without waiting. Its `statistic.csv` is written once its tensors have arrived.
    pub fn end_step(&mut self) {
        self.submit();
        self.step = None;
    }

    /// Whether `kernel` is dumped in this step. If not, the two calls around its launch do nothing.
    #[inline]
    pub fn wants(&self, kernel: KernelId) -> bool {
        self.step.is_some() && self.selection.contains(kernel) && self.shared.is_running()
    }

    /// Copies the kernel's inputs. Call it after the stream's waits for this kernel are queued.
    pub fn before_launch(
        &mut self,
        kernel: KernelId,
        stream: &Stream,
        inputs: &[DeviceBuffer],
    ) -> Result<()> {
        self.submit();
        self.capture(kernel, Io::Input, stream, inputs)
    }

    /// Copies the kernel's outputs. Call it before recording the event that other streams wait for.
    pub fn after_launch(
        &mut self,
        kernel: KernelId,
        stream: &Stream,
        outputs: &[DeviceBuffer],
    ) -> Result<()> {
        if self.open.as_ref().is_some_and(|(open, _)| *open != kernel) {
            self.submit();
        }
        self.capture(kernel, Io::Output, stream, outputs)?;
        self.submit();
        Ok(())
    }

    /// Ends the step and waits until every file is written. More steps may follow.
    ///
    /// A failure to write, such as a full disk, is logged when it happens and returned here. It stops the
    /// dump until then, and never the launches.
    pub fn flush(&mut self) -> Result<DumpReport> {
        self.end_step();
        if let Some((queue, threads)) = self.writers.take() {
            drop(queue);
            for thread in threads {
                if thread.join().is_err() {
                    self.shared.fail(DumpError::WriterPanicked);
                }
            }
        }
        let notes = self
            .selection
            .notes_after(self.ran.clone().unwrap_or_default());
        Ok(DumpReport {
            notes,
            ..self.shared.take_outcome()?
        })
    }

    fn capture(
        &mut self,
        id: KernelId,
        io: Io,
        stream: &Stream,
        buffers: &[DeviceBuffer],
    ) -> Result<()> {
        let (true, Some(step), Some(kernel)) = (self.wants(id), &self.step, self.selection.get(id))
        else {
            return Ok(());
        };
        let (_, job) = self.open.get_or_insert_with(|| {
            let launch = DumpedLaunch::new(
                &kernel.op,
                &kernel.name,
                kernel.position,
                kernel.stream,
                timestamp(),
            );
            (
                id,
                Job {
                    launch,
                    step: step.clone(),
                    tensors: Vec::new(),
                },
            )
        });
        for (slot, tensor) in self.selection.operands(kernel, io) {
            let Some(buffer) = buffers.get(slot.index as usize) else {
                return Err(DumpError::MissingBuffer {
                    kernel: kernel.name.clone(),
                    slot,
                });
            };
            let (desc, bytes) = actual_extent(tensor, buffer);
            let Some(mut staged) = Staged::admit(&self.shared, slot, desc, bytes) else {
                job.step.skip();
                continue;
            };
            if bytes > 0 {
                let mut pinned = self.shared.staging(stream.context(), bytes)?;
                stream.download(&buffer.slice(0, bytes)?, &mut pinned, 0)?;
                staged.pinned = Some(pinned);
            }
            job.tensors.push(staged);
        }
        Ok(())
    }

    fn submit(&mut self) {
        let Some((_, job)) = self.open.take().filter(|(_, job)| !job.tensors.is_empty()) else {
            return;
        };
        let (queue, _) = self.writers.get_or_insert_with(|| {
            // Overflows are counted against their limit, and so have to be judged in order.
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let count = if self.selection.config.overflow.is_some() {
                1
            } else {
                cores.min(MOST_WRITERS)
            };
            let (queue, jobs) = bounded::<Job>(count);
            let start = |_| {
                let jobs = jobs.clone();
                let shared = self.shared.clone();
                let thread = std::thread::Builder::new().name("dump writer".into());
                thread
                    .spawn(move || jobs.iter().for_each(|job| job.run(&shared)))
                    .ok()
            };
            (queue, (0..count).filter_map(start).collect())
        });
        // Without a writer to take it, the work is done here.
        if let Err(unsent) = queue.send(job) {
            unsent.into_inner().run(&self.shared);
        }
    }
}

/// A tensor whose size is not the declared one has an unknown shape, and is dumped flat.
fn actual_extent(tensor: &Described, buffer: &DeviceBuffer) -> (TensorDesc, u64) {
    if buffer.len() == tensor.bytes || buffer.len() > tensor.bytes && !tensor.dynamic {
        return (
            tensor.desc.clone(),
            tensor.desc.bytes().unwrap_or(tensor.bytes),
        );
    }
    let data_type = tensor.desc.data_type;
    let (data_type, width) = data_type
        .width()
        .map_or((DataType::UINT8, 1), |width| (data_type, width as u64));
    (
        TensorDesc::new(data_type, &[buffer.len() / width]),
        buffer.len() / width * width,
    )
}

impl Drop for HostDumper {
    fn drop(&mut self) {
        // A failure was logged when it happened.
        let _ = self.flush();
    }
}
