//! What the writer threads do with a kernel's tensors.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use device_abstraction::{Context, PinnedBuffer};
use parking_lot::Mutex;

use super::DumpReport;
use crate::analysis::BadValues;
use crate::files::{timestamp, write_parts, write_whole};
use crate::names::{DumpedLaunch, OVER_BUDGET_FILE, STATISTICS_FILE};
use crate::npy::Encoder;
use crate::table::{Row, host_header};
use crate::{DumpConfig, DumpError, HostOrder, Io, Layout, Result, Slot, Statistics, TensorDesc};

/// What the launching thread and the writers have in common.
#[derive(Debug)]
pub(super) struct Shared {
    config: DumpConfig,
    running: AtomicBool,
    error: Mutex<Option<DumpError>>,
    report: Mutex<DumpReport>,
    budget: Mutex<u64>,
    /// Pinned memory is slow to allocate, so buffers go round. Sorted by length.
    spare: Mutex<Vec<PinnedBuffer>>,
}

impl Shared {
    pub(super) fn new(config: DumpConfig) -> Self {
        let budget = Mutex::new(config.byte_budget.unwrap_or(u64::MAX));
        let (error, report, spare) = Default::default();
        Self {
            config,
            running: AtomicBool::new(true),
            error,
            report,
            budget,
            spare,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.load(Ordering::Relaxed)
    }

    pub(super) fn fail(&self, error: DumpError) {
        tracing::error!(%error, "the dump has stopped");
        self.running.store(false, Ordering::Relaxed);
        self.error.lock().get_or_insert(error);
    }

    /// Call it when no writer runs. It lets go of the spare buffers, and restarts a dump that failed.
    pub(super) fn take_outcome(&self) -> Result<DumpReport> {
        self.spare.lock().clear();
        let report = self.report.lock().clone();
        self.running
            .store(!self.is_last_overflow(report.overflows), Ordering::Relaxed);
        self.error.lock().take().map_or(Ok(report), Err)
    }

    fn is_last_overflow(&self, overflows: u64) -> bool {
        self.config
            .overflow_limit
            .is_some_and(|limit| overflows >= limit)
    }

    /// A buffer of at least `bytes`. A new one replaces a spare, so there are never more than were in use at once.
    pub(super) fn staging(&self, context: &Context, bytes: u64) -> Result<PinnedBuffer> {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        let mut spare = self.spare.lock();
        let fitting = spare.partition_point(|buffer| buffer.len() < bytes);
        if fitting < spare.len() {
            return Ok(spare.remove(fitting));
        }
        let too_small = spare.pop();
        drop((spare, too_small));
        Ok(context.alloc_pinned(bytes)?)
    }

    fn recycle(&self, buffer: PinnedBuffer) {
        let mut spare = self.spare.lock();
        let at = spare.partition_point(|other| other.len() < buffer.len());
        spare.insert(at, buffer);
    }

    /// Takes a file's bytes from the budget, or counts the tensor as skipped.
    fn spend(&self, bytes: u64) -> bool {
        let mut budget = self.budget.lock();
        let left = budget.checked_sub(bytes);
        *budget = left.unwrap_or(*budget);
        self.report.lock().over_budget += u64::from(left.is_none());
        left.is_some()
    }
}

/// A step's folder. Whoever lets go of it last writes its table.
#[derive(Debug)]
pub(super) struct StepFolder {
    shared: Arc<Shared>,
    path: PathBuf,
    rows: Mutex<Vec<(u64, Slot, String)>>,
    has_unseen: AtomicBool,
}

impl StepFolder {
    pub(super) fn new(shared: &Arc<Shared>, step: u64) -> Self {
        Self {
            shared: shared.clone(),
            path: shared.config.folder().join(step.to_string()),
            rows: Mutex::default(),
            has_unseen: AtomicBool::new(false),
        }
    }

    /// Notes a tensor that gets no file. Without its statistics, a scan must not call the step clean.
    pub(super) fn skip(&self) {
        if self.shared.config.statistics.is_none() {
            self.has_unseen.store(true, Ordering::Relaxed);
        }
    }
}

impl Drop for StepFolder {
    fn drop(&mut self) {
        if *self.has_unseen.get_mut() {
            match write_parts(
                &self.path,
                OVER_BUDGET_FILE,
                &[b"Tensors of this step were over the byte budget.\n"],
            ) {
                Ok(_) | Err(DumpError::EarlierDump { .. }) => {}
                Err(error) => self.shared.fail(error),
            }
        }
        let rows = self.rows.get_mut();
        let (Some(categories), false) = (&self.shared.config.statistics, rows.is_empty()) else {
            return;
        };
        rows.sort_unstable();
        let header = host_header(categories);
        let lines = [&header]
            .into_iter()
            .chain(rows.iter().map(|(_, _, line)| line));
        let lines: Vec<_> = lines.map(String::as_bytes).collect();
        let written = match write_parts(&self.path, STATISTICS_FILE, &lines) {
            // A step that runs twice keeps both its tables.
            Err(DumpError::EarlierDump { .. }) => write_parts(
                &self.path,
                &format!("statistic_{}.csv", timestamp()),
                &lines,
            ),
            written => written,
        };
        match written {
            Ok(_) => self.shared.report.lock().rows += rows.len() as u64,
            Err(error) => self.shared.fail(error),
        }
    }
}

/// A tensor on its way to the host.
#[derive(Debug)]
pub(super) struct Staged {
    slot: Slot,
    desc: TensorDesc,
    bytes: usize,
    layout: Option<Layout>,
    /// Whether it gets a file; `None` until the budget has been asked.
    saved: Option<bool>,
    /// `None` for a tensor of no bytes.
    pub(super) pinned: Option<PinnedBuffer>,
}

impl Staged {
    /// `None` if the tensor need not be copied at all.
    pub(super) fn admit(shared: &Shared, slot: Slot, desc: TensorDesc, bytes: u64) -> Option<Self> {
        let layout = Layout::new(&desc, HostOrder::Nchw)
            .ok()
            .filter(|layout| !layout.is_identity());
        let mut staged = Self {
            slot,
            desc,
            bytes: bytes as usize,
            layout,
            saved: None,
            pinned: None,
        };
        // Asking in launch order gives every run the same files. Overflows are not known yet, though.
        let config = &shared.config;
        (config.overflow.is_some() || staged.is_saved(shared) || config.statistics.is_some())
            .then_some(staged)
    }

    fn is_saved(&mut self, shared: &Shared) -> bool {
        if self.saved.is_none() {
            let (desc, bytes) = self.as_written(&shared.config);
            let file_bytes = Encoder::new(desc.data_type, &desc.shape, bytes as u64).file_bytes();
            self.saved = Some(shared.config.tensors && shared.spend(file_bytes));
        }
        self.saved == Some(true)
    }

    fn as_written(&self, config: &DumpConfig) -> (TensorDesc, usize) {
        match self.layout.as_ref().filter(|_| config.to_host_layout) {
            Some(layout) => (
                TensorDesc::new(self.desc.data_type, layout.host_shape()),
                layout.host_bytes(),
            ),
            None => (self.desc.clone(), self.bytes),
        }
    }

    /// Waits for the copy.
    fn arrived(pinned: &mut Option<PinnedBuffer>, bytes: usize) -> Result<&[u8]> {
        Ok(match pinned {
            Some(pinned) => &pinned.bytes()?[..bytes],
            None => &[],
        })
    }

    fn statistics(&mut self) -> Result<Option<Statistics>> {
        let bytes = Self::arrived(&mut self.pinned, self.bytes)?;
        Ok(Statistics::new(self.desc.data_type).map(|mut statistics| {
            match &self.layout {
                Some(layout) => layout.without_padding(0, bytes, |values| statistics.push(values)),
                None => statistics.push(bytes),
            }
            statistics
        }))
    }

    fn write(&mut self, shared: &Shared, launch: &DumpedLaunch, step: &StepFolder) -> Result<()> {
        let config = &shared.config;
        let (slot, saved, (desc, len)) =
            (self.slot, self.is_saved(shared), self.as_written(config));
        let statistics = if config.statistics.is_some() {
            self.statistics()?
        } else {
            None
        };
        let mut bytes = Self::arrived(&mut self.pinned, self.bytes)?;
        let mut converted = Vec::new();
        if let Some(layout) = self.layout.as_ref().filter(|_| config.to_host_layout) {
            converted.resize(len, 0);
            layout.to_host(bytes, &mut converted)?;
            bytes = &converted;
        }
        if let Some(categories) = &config.statistics {
            let line = Row {
                slot,
                desc: &desc,
                bytes,
                statistics,
            }
            .host_line(launch, categories);
            step.rows.lock().push((launch.time, slot, line));
        }
        if saved {
            let format = desc.format.mindspore_name();
            let data_type = desc.data_type.mindspore_name();
            let name = format!(
                "{}.{}.{}.{format}.{data_type}.npy",
                launch.file_stem(),
                slot.io.name(),
                slot.index
            );
            let mut encoder = Encoder::new(desc.data_type, &desc.shape, len as u64);
            let file_bytes = encoder.file_bytes();
            write_whole(&step.path, &name, |file, path| {
                encoder
                    .write_header(file)
                    .and_then(|()| encoder.write(file, bytes))
                    .map_err(DumpError::writing(path))
            })?;
            let mut report = shared.report.lock();
            report.tensors += 1;
            report.bytes += file_bytes;
        } else {
            step.skip();
        }
        Ok(())
    }
}

/// The tensors of one launch.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) launch: DumpedLaunch,
    pub(super) step: Arc<StepFolder>,
    pub(super) tensors: Vec<Staged>,
}

impl Job {
    pub(super) fn run(mut self, shared: &Shared) {
        if !shared.is_running() {
            return;
        }
        match self.write(shared) {
            Ok(()) => self
                .tensors
                .into_iter()
                .filter_map(|tensor| tensor.pinned)
                .for_each(|pinned| shared.recycle(pinned)),
            Err(error) => shared.fail(error),
        }
    }

    fn write(&mut self, shared: &Shared) -> Result<()> {
        if shared.config.overflow.is_some() {
            if !self.overflowed()? {
                // The buffers go round again, maybe to another stream, so their copies must be over.
                return self
                    .tensors
                    .iter_mut()
                    .try_for_each(|tensor| Staged::arrived(&mut tensor.pinned, 0).map(drop));
            }
            let mut report = shared.report.lock();
            report.overflows += 1;
            shared.running.fetch_and(
                !shared.is_last_overflow(report.overflows),
                Ordering::Relaxed,
            );
        }
        self.tensors
            .iter_mut()
            .try_for_each(|tensor| tensor.write(shared, &self.launch, &self.step))
    }

    fn overflowed(&mut self) -> Result<bool> {
        for tensor in self
            .tensors
            .iter_mut()
            .filter(|tensor| tensor.slot.io == Io::Output)
        {
            if tensor
                .statistics()?
                .is_some_and(|statistics| !BadValues::counted(&statistics).is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
