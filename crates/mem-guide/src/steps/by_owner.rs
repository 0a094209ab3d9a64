//! Finds steps by an owner's allocation that recurs.

use hashbrown::HashMap;
use mem_trace::Recording;

/// Fewer boundaries cannot tell a trend from a single change.
pub(super) const MIN_BOUNDARIES: usize = 3;
/// The longest step may have this many times the allocations of the shortest.
const UNEVENNESS: usize = 2;

/// The times of the rarest allocation that recurs evenly through the recording, from `start` on. It is known by its origin,
/// or by its origin and its size.
pub(super) fn find(recording: &Recording, start: i64) -> Option<Vec<i64>> {
    let listed: Vec<_> = recording
        .allocations()
        .iter()
        .filter(|block| block.number().is_some() && block.allocated_at >= start)
        .collect();
    let mut positions: HashMap<(usize, Option<u64>), Vec<usize>> = HashMap::new();
    for (position, block) in listed.iter().enumerate() {
        for size in [None, Some(block.bytes)] {
            positions
                .entry((block.origin, size))
                .or_default()
                .push(position);
        }
    }
    let candidates = positions
        .into_values()
        .filter(|positions| is_even(positions, listed.len()));
    let rarest = candidates.min_by_key(|positions| (positions.len(), positions[0]))?;
    Some(
        rarest
            .into_iter()
            .map(|position| listed[position].allocated_at)
            .collect(),
    )
}

fn is_even(positions: &[usize], allocations: usize) -> bool {
    let gaps = || positions.windows(2).map(|pair| pair[1] - pair[0]);
    let (Some(shortest), Some(longest)) = (gaps().min(), gaps().max()) else {
        return false;
    };
    // Setting up may take as long as a step before the first one.
    let covers = positions[0] <= 2 * longest
        && allocations - positions[positions.len() - 1] <= longest + longest / 4;
    positions.len() >= MIN_BOUNDARIES && longest <= UNEVENNESS * shortest && covers
}
