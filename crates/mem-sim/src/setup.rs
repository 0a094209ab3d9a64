//! What a recording is run under.

use mem_trace::{Recording, RecordingKind};

/// Which of a recording's refused requests are made again. Each is live only for its instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Refusals {
    /// None.
    #[default]
    Skip,
    /// Those that the job did not survive.
    Fatal,
    /// The one with this index, and the run ends there.
    UpTo(usize),
}

/// The device that a recording is run on, and how much of the recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Setup {
    pub(crate) capacity: Option<u64>,
    pub(crate) avoids_virtual_memory: bool,
    pub(crate) is_learning: bool,
    pub(crate) refusals: Refusals,
    padding_bytes: Option<u64>,
}

impl Setup {
    /// Unlimited memory, in pages that can be mapped, and no refused request.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most that an allocator may hold; `None` for no limit. With virtual memory, only whole pages count.
    pub fn capacity(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.capacity = bytes.into();
        self
    }

    /// With `false`, the pool's device cannot map pages.
    pub fn virtual_memory(mut self, virtual_memory: bool) -> Self {
        self.avoids_virtual_memory = !virtual_memory;
        self
    }

    /// With `true`, the pool plans the steps that it has seen, and the planner takes no time.
    pub fn learning(mut self, is_learning: bool) -> Self {
        self.is_learning = is_learning;
        self
    }

    /// Which refused requests are made again.
    pub fn refusals(mut self, refusals: Refusals) -> Self {
        self.refusals = refusals;
        self
    }

    /// What the pool adds to each request, for a run on another kind of device than the recording's.
    pub fn padding(mut self, bytes: u64) -> Self {
        self.padding_bytes = Some(bytes);
        self
    }

    /// What the pool adds to each of the recording's requests. Its guide must be planned with the same.
    pub fn padding_for(&self, recording: &Recording) -> u64 {
        // A pool says what its chip needed, which on some is nothing.
        self.padding_bytes.unwrap_or(match recording.kind() {
            RecordingKind::Pool => recording.padding_bytes(),
            _ => recording
                .device_kind()
                .padding_bytes()
                .max(recording.padding_bytes()),
        })
    }
}
