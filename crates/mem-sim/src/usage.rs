//! What every allocator reports.

/// A request of a recording, by its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// One of its allocations.
    Block(usize),
    /// One of its refusals.
    Refusal(usize),
    /// One of its segments, of a private pool.
    Segment(usize),
}

/// A request that an allocator could not serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Which.
    pub request: Request,
    /// Its size in the recording.
    pub bytes: u64,
    /// Its time in the recording.
    pub time: i64,
}

/// What an allocator needed for a recording, up to its end or its first failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The most bytes held from the device at once.
    pub peak_reserved_bytes: u64,
    /// Calls to obtain, move or return memory.
    pub driver_calls: u64,
    /// Where it ran out of memory.
    pub failure: Option<Failure>,
}

impl Usage {
    /// Whether it served every request.
    pub fn fits(&self) -> bool {
        self.failure.is_none()
    }
}
