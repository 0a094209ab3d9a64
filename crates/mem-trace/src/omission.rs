//! What a recording's source could not show.

/// Something that a recording could not show. It displays as one or two sentences for its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Omission {
    /// A snapshot shows only the moment of its dump.
    #[display(
        "This snapshot has no history, so it shows only the moment of the dump. For the peak, call `_record_memory_history()` before the work."
    )]
    NoHistory,
    /// A snapshot's ring of entries had dropped the oldest.
    #[display(
        "This snapshot's history has lost its oldest entries, so the peak may have come before it. For all of them, raise `max_entries`."
    )]
    HistoryCut,
    /// A profile lacks the allocator's totals, and so what was allocated before it.
    #[display(
        "This profile has no totals. What was allocated before it, and not freed during it, is missing from every figure."
    )]
    NoTotals,
    /// An Ascend profile lists only the blocks of CANN's graph engine.
    #[display(
        "The profile lists only blocks of CANN's graph engine, GE. The framework's own pool is missing from every figure."
    )]
    OnlyGraphEngine,
    /// A pool's recording lacks the middle of a long run. Its peak of live bytes is still the true one.
    #[display("The run was long, so {} events in its middle were dropped. Its first steps, its peak and its newest events are kept.", user_files::count(*events))]
    EventsDropped {
        /// How many.
        events: u64,
    },
    /// A pool's recording has no end: its job was killed or still runs, or the file was cut.
    #[display(
        "The recording stops early, as its job was killed or still runs, or the file was cut short. The peak may come after its end."
    )]
    CutShort,
    /// The file's totals were below its live blocks.
    #[display(
        "At {events} events the file's own total is below the blocks that it lists as live. Some frees may be missing, so the peak may be too high."
    )]
    TotalsBelowBlocks {
        /// How often.
        events: usize,
    },
    /// A table's times were rounded.
    #[display(
        "Most allocations share their time with another, so the times were rounded. The peak comes from the totals, but its owners and what was held before may be wrong."
    )]
    RoundedTimes,
    /// A profile of the CPU lacks what was allocated under no profile.
    #[display(
        "On the CPU, a profile does not show the tensors from before it, such as the weights. Estimate the job, or record it on npumem's pool from its start."
    )]
    OnlyProfiledBlocks,
    /// A pool's recording lacks what the job took from elsewhere.
    #[display("A pool records only its own blocks.")]
    OnlyPoolBlocks,
    /// Tensors were alive when the pool was installed. It is not known when they were freed.
    #[display("The figures leave out {} bytes of tensors from before the pool was installed.", user_files::count(*bytes))]
    EarlierTensors {
        /// Their size.
        bytes: u64,
    },
    /// A profiler trace does not show streams.
    #[display("A profiler trace does not show streams, so all blocks count as one stream's.")]
    NoStreams,
    /// A profiler trace knows functions, but not lines.
    #[display(
        "A profiler trace knows functions, but not their lines. An owner's line is where its function begins, or where that stood when the profile began."
    )]
    NoLines,
    /// An old profiler trace has no addresses.
    #[display(
        "This trace has no addresses, so each free was paired with the newest block of its size."
    )]
    NoAddresses,
    /// A snapshot does not say when torch_npu's workspaces were allocated.
    #[display(
        "The snapshot does not say when torch_npu's workspaces were allocated, so they count throughout."
    )]
    UntimedWorkspaces,
    /// Blocks were used on other streams, and it is not known how long their frees waited.
    #[display(
        "Some blocks were used on a second stream. The recording does not say how long their frees waited, so they count as free at once."
    )]
    UntimedWaits,
}

impl Omission {
    /// Whether the job may have needed more than the recording shows, by an amount that nothing bounds.
    pub fn could_overturn_fit(self) -> bool {
        matches!(
            self,
            Self::NoHistory
                | Self::HistoryCut
                | Self::NoTotals
                | Self::OnlyProfiledBlocks
                | Self::OnlyGraphEngine
                | Self::CutShort
        )
    }
}
