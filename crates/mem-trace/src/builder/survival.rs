//! Tells the refusals that a job went on from, from those that it died of.

use crate::recording::Recording;

/// A dying job allocates fewer blocks than this, in its handlers and on its other threads.
const BLOCKS_OF_WORK: usize = 64;
/// It also allocates less than this part of its peak, in all.
const PEAK_PER_BYTE_OF_WORK: u64 = 8;

/// A refusal was survived if real work follows it.
pub(super) fn judge(recording: &mut Recording) {
    if recording.refusals.is_empty() {
        return;
    }
    let bytes_of_work = (recording.peak().1 / PEAK_PER_BYTE_OF_WORK).max(1);
    // The listed blocks are in the order of their allocation.
    let listed = recording
        .allocations
        .iter()
        .filter(|it| it.number().is_some());
    let mut bytes = 0;
    let mut newest_first = listed.rev().zip(1..);
    let last_work = newest_first.find_map(|(block, blocks)| {
        bytes += block.bytes;
        (blocks >= BLOCKS_OF_WORK || bytes >= bytes_of_work).then_some(block.allocated_at)
    });
    for refusal in &mut recording.refusals {
        refusal.was_survived = Some(refusal.time) < last_work;
    }
}
