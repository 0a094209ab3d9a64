//! The packer's entry point: buffers in, verified offsets out.

use std::time::Instant;

use crate::solver::{self, Instance, Item, Piece};
use crate::{Buffer, Fit, Load, Search, Violation, verify};

/// Why buffers could not be packed. Not fitting a capacity is no error: see [`Packing::fit`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum PackError {
    /// A buffer makes no sense on its own.
    #[error("buffer `{name}` {problem}")]
    #[non_exhaustive]
    Malformed {
        index: usize,
        name: String,
        problem: String,
    },
    /// Sizes, alignments and fixed offsets add up past 2^64.
    #[error("with buffer `{name}` the sizes add up past 2^64; check the sizes and their unit")]
    #[non_exhaustive]
    Overflow { index: usize, name: String },
    /// The fixed offsets contradict each other or an alignment, so no plan exists.
    #[error("no plan can keep the fixed offsets: {0}")]
    FixedOffsets(Violation),
    /// The verifier refused the packer's own plan.
    #[error(
        "the planner made an invalid plan, which is a bug; please report it with the input: {0}"
    )]
    Unverified(Violation),
}

/// Verified offsets, and how good they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    offsets: Vec<u64>,
    peak: u64,
    lower_bound: u64,
    no_reuse: u64,
    max_load: Load,
}

impl Packing {
    /// One offset for each buffer, in their order.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// The end of the highest buffer.
    pub fn peak_bytes(&self) -> u64 {
        self.peak
    }

    /// No plan is smaller: the max load, or more where the search has proved more.
    pub fn lower_bound_bytes(&self) -> u64 {
        self.lower_bound
    }

    /// The sum of all sizes.
    pub fn no_reuse_bytes(&self) -> u64 {
        self.no_reuse
    }

    /// Whether the peak is proved to be the least possible.
    pub fn is_optimal(&self) -> bool {
        self.peak == self.lower_bound
    }

    /// What is known about fitting `capacity` bytes.
    pub fn fit(&self, capacity: u64) -> Fit {
        Fit::of(self.peak, self.lower_bound, capacity)
    }

    /// The fullest instant and the buffers alive then.
    pub fn max_load(&self) -> &Load {
        &self.max_load
    }
}

/// Gives every buffer an offset, keeping the peak as low as `search` allows.
///
/// # Errors
/// If a buffer is malformed, the sizes overflow, or the fixed offsets contradict each other.
pub fn pack(buffers: &[Buffer], search: &Search) -> Result<Packing, PackError> {
    let started = Instant::now();
    let _span = tracing::info_span!("pack", buffers = buffers.len()).entered();
    let no_reuse = check(buffers)?;
    let (instance, times) = to_instance(buffers);
    let max_load = times
        .get(instance.max_load().1 as usize)
        .map_or_else(Load::default, |&at| Load::at(buffers, at));
    drop(times);
    let solution = solver::solve(instance, max_load.bytes(), search, started);
    let peak = verify(buffers, &solution.offsets).map_err(PackError::Unverified)?;
    Ok(Packing {
        offsets: solution.offsets,
        peak,
        lower_bound: solution.lower_bound,
        no_reuse,
        max_load,
    })
}

/// Returns the sum of sizes. Once this passes, stacking every buffer above the fixed ones cannot overflow.
fn check(buffers: &[Buffer]) -> Result<u64, PackError> {
    let mut sum = 0u128;
    let mut stacked = 0u128;
    let mut fixed_top = 0u128;
    for (index, buffer) in buffers.iter().enumerate() {
        let name = || buffer.name().to_owned();
        if let Some(problem) = buffer.fault() {
            return Err(PackError::Malformed {
                index,
                name: name(),
                problem,
            });
        }
        let size = u128::from(buffer.size());
        sum += size;
        match buffer.fixed_offset() {
            Some(offset) => fixed_top = fixed_top.max(u128::from(offset) + size),
            None => stacked += size + u128::from(buffer.alignment() - 1),
        }
        if sum.max(stacked + fixed_top) >= u128::from(u64::MAX) {
            return Err(PackError::Overflow {
                index,
                name: name(),
            });
        }
    }
    let (indices, offsets): (Vec<usize>, Vec<u64>) = (buffers.iter().enumerate())
        .filter_map(|(index, buffer)| Some((index, buffer.fixed_offset()?)))
        .unzip();
    let fixed: Vec<Buffer> = indices
        .iter()
        .map(|&index| buffers[index].clone())
        .collect();
    verify(&fixed, &offsets).map_err(|mut violation| {
        match &mut violation {
            Violation::Clash(clash) => clash.buffers = clash.buffers.map(|at| indices[at]),
            Violation::Misaligned { index, .. } => *index = indices[*index],
            _ => {}
        }
        PackError::FixedOffsets(violation)
    })?;
    Ok(sum as u64)
}

/// Replaces times by their ranks, and returns the time of each rank.
fn to_instance(buffers: &[Buffer]) -> (Instance, Vec<i64>) {
    let mut instance = Instance::default();
    let mut events = Vec::with_capacity(2 * buffers.len());
    for buffer in buffers {
        let pieces = buffer.holdings().map(|(time, held)| {
            events.push((time.start, events.len() as u32));
            events.push((time.end, events.len() as u32));
            Piece::on_timeline(0..0, held)
        });
        instance.push(
            Item::new(buffer.size(), buffer.alignment())
                .fixed(buffer.fixed_offset())
                .hinted(buffer.hint()),
            pieces,
        );
    }
    events.sort_unstable_by_key(|&(time, _)| time);
    let mut times = Vec::new();
    for (time, event) in events {
        if times.last() != Some(&time) {
            times.push(time);
        }
        let piece = &mut instance.pieces[event as usize / 2];
        let rank = times.len() as u32 - 1;
        if event % 2 == 0 {
            piece.birth = rank;
        } else {
            piece.death = rank;
            piece.release = rank;
        }
    }
    (instance, times)
}
