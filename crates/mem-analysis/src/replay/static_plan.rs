//! What a static plan of a recording needs.
//!
//! Packing takes several times the memory of a recording, so a long one is packed in windows of time. The few
//! blocks that reach from one window into another are placed first, and each window is packed around them.

use std::cmp::Reverse;
use std::ops::Range;

use mem_reuse::{Buffer, PackError, Search, pack};
use mem_trace::{Allocation, Event, Recording};

use crate::question::Asker;

/// Beyond this, the static plan is a first one, with no search, unless that is far over its bound.
const MAX_SEARCHED_BUFFERS: usize = 50_000;
const BOUND_PER_UNSEARCHED_GAP: u64 = 10;
const BOUND_PER_SEARCHED_GAP: u64 = 100;
const LONG_EFFORT: f64 = 0.125;
/// Up to here, a recording is packed whole, in about 600 MB.
const MAX_WHOLE_BLOCKS: usize = 2_000_000;
/// So many events make a window, on average. That is more than most steps have.
const WINDOW_EVENTS: i64 = 500_000;
/// If more than this part of the blocks cross windows, those save nothing.
const BLOCKS_PER_CROSSING: usize = 16;

/// `refusals` are planned with the recording's blocks.
pub(super) fn peak_bytes(
    recording: &Recording,
    refusals: impl Iterator<Item = Buffer>,
    asker: &Asker,
) -> Result<u64, PackError> {
    let blocks = recording.allocations();
    let refusals = Vec::from_iter(refusals);
    let is_searched = blocks.len() + refusals.len() <= MAX_SEARCHED_BUFFERS;
    let effort = if is_searched { 1.0 } else { 0.0 };
    let search = Search::new().effort(effort).cancel_on(asker.cancel.clone());
    if blocks.len() > MAX_WHOLE_BLOCKS
        && let Some(peak) = in_windows(recording, WINDOW_EVENTS, &refusals, &search)?
    {
        return Ok(peak);
    }
    let buffers = Vec::from_iter(blocks.iter().map(buffer).chain(refusals));
    let packing = pack(&buffers, &search)?;
    let bound = packing.lower_bound_bytes();
    if is_searched || packing.peak_bytes() - bound <= bound / BOUND_PER_UNSEARCHED_GAP {
        return Ok(packing.peak_bytes());
    }
    drop(packing);
    let near_enough = bound.saturating_add(bound / BOUND_PER_SEARCHED_GAP);
    Ok(pack(&buffers, &search.effort(LONG_EFFORT).capacity(near_enough))?.peak_bytes())
}

fn buffer(block: &Allocation) -> Buffer {
    Buffer::new("", block.allocated_at..block.reusable_at, block.bytes)
}

/// Each window ends where least is live, within its `share` of the time.
fn windows(recording: &Recording, share: i64) -> Vec<Range<i64>> {
    let mut quietest = vec![(u64::MAX, Reverse(0)); (recording.end() / share + 1) as usize];
    let mut live = 0;
    for (time, event) in recording.timed_events() {
        match event {
            Event::Allocate { bytes, .. } => live += bytes,
            Event::Free { block } => live -= recording.allocations()[block as usize].bytes,
            _ => continue,
        }
        let best = &mut quietest[(time / share) as usize];
        *best = (live, Reverse(time)).min(*best);
    }
    let seams = quietest[1..]
        .iter()
        .map(|&(_, Reverse(time))| time)
        .filter(|&time| time > 0);
    let starts = [0].into_iter().chain(seams.clone());
    let ends = seams.chain([recording.end()]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}

/// `None` if too many blocks cross windows.
fn in_windows(
    recording: &Recording,
    window_events: i64,
    refusals: &[Buffer],
    search: &Search,
) -> Result<Option<u64>, PackError> {
    let blocks = recording.allocations();
    let windows = windows(recording, window_events);
    let mut inside = vec![Vec::new(); windows.len()];
    let mut crossing = Vec::new();
    for (index, block) in (0u32..).zip(blocks) {
        let window = windows.partition_point(|it| it.end <= block.allocated_at);
        if block.reusable_at <= windows[window].end {
            inside[window].push(index);
        } else if crossing.len() < blocks.len() / BLOCKS_PER_CROSSING {
            crossing.push(buffer(block));
        } else {
            return Ok(None);
        }
    }
    let packing = pack(&crossing, search)?;
    let mut placed = Vec::from_iter(packing.offsets().iter().copied().zip(&crossing));
    placed.sort_by_key(|&(offset, _)| offset);
    let mut peak = packing.peak_bytes();
    for (window, inside) in windows.iter().zip(inside) {
        // What lies at the bottom throughout only raises the floor.
        let mut floor = 0;
        let mut buffers = Vec::new();
        for &(offset, buffer) in &placed {
            let life = buffer.lifetime();
            let here = life.start.max(window.start)..life.end.min(window.end);
            if here == *window && offset == floor {
                floor += buffer.size();
            } else if !here.is_empty() && buffer.size() > 0 {
                buffers
                    .push(Buffer::new("", here, buffer.size()).with_fixed_offset(offset - floor));
            }
        }
        buffers.extend(inside.iter().map(|&index| buffer(&blocks[index as usize])));
        let refused = refusals
            .iter()
            .filter(|it| window.contains(&it.lifetime().start));
        buffers.extend(refused.cloned());
        peak = peak.max(floor + pack(&buffers, search)?.peak_bytes());
    }
    Ok(Some(peak))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOSS_BYTES: u64 = 8;

    /// Weights, then steps whose layers pile up and are freed; each step's loss lives into the next.
    fn training(steps: i64, layers: i64) -> Recording {
        let length = 2 * layers + 2;
        let mut lives = vec![(0..steps * length + 9, 1 << 20)];
        for start in (0..steps).map(|step| 1 + step * length) {
            lives.push((start + layers..start + length + 2 * layers, LOSS_BYTES));
            let layer = |at: i64| (start + at..start + 2 * layers - at, 1000 + at as u64);
            lives.extend((0..layers).map(layer));
        }
        Recording::from_lifetimes(lives.into_iter().map(|(life, bytes)| ("", life, bytes))).unwrap()
    }

    #[test]
    fn windows_waste_at_most_a_block_that_crosses_them() {
        let recording = training(40, 50);
        let search = Search::new().effort(0.0);
        let (time, live) = recording.peak();
        for (events, refused_bytes) in [(300, 0), (1000, 77), (10_000, 77)] {
            let refused = [Buffer::new("", time..time + 1, refused_bytes)];
            let peak = in_windows(&recording, events, &refused, &search)
                .unwrap()
                .unwrap();
            let least = live + refused_bytes;
            assert!(
                (least..=least + LOSS_BYTES).contains(&peak),
                "{peak} for {least}"
            );
        }
        assert_eq!(in_windows(&recording, 20, &[], &search), Ok(None));
    }
}
