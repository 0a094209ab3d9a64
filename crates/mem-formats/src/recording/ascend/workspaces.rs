//! With `TASK_QUEUE_ENABLE=2`, torch_npu takes operators' workspaces from a second allocator. Its rows stand among
//! the others with nothing to mark them, and carry its own totals.

use hashbrown::HashMap;

use super::row::{ROUNDING_BYTES, Row};

/// Removes the rows of workspaces, and returns them. `samples` has that allocator's live bytes by time.
pub(super) fn take_from(rows: &mut Vec<Row>, samples: &HashMap<i128, u64>) -> Vec<Row> {
    if !samples.is_empty() {
        let is_sampled = |row: &mut Row| {
            let sampled = row.allocated_at.and_then(|time| samples.get(&time));
            let totals = sampled.zip(row.total_allocated);
            totals.is_some_and(|(sampled, own)| own.abs_diff(*sampled) <= ROUNDING_BYTES)
        };
        return rows.extract_if(.., is_sampled).collect();
    }
    // Only the caching allocator gives a block an active release.
    let cached = rows.iter().filter(|row| row.reusable_at.is_some());
    let mut reserved: Vec<(i128, u64)> = cached
        .filter_map(|row| row.allocated_at.zip(row.total_reserved))
        .collect();
    reserved.sort_unstable();
    rows.extract_if(.., |row| stands_out(row, &reserved).unwrap_or(false))
        .collect()
}

/// Whether the row's totals cannot be those of the caching allocator, which held `reserved` at these times.
fn stands_out(row: &Row, reserved: &[(i128, u64)]) -> Option<bool> {
    let born = row.allocated_at.filter(|_| row.reusable_at.is_none())?;
    let later = reserved.partition_point(|&(time, _)| time <= born);
    let before = reserved[..later].last().map(|&(_, bytes)| bytes);
    let after = reserved.get(later).map(|&(_, bytes)| bytes);
    let (one, other) = (before.or(after)?, after.or(before)?);
    let own = row.total_reserved?;
    let is_alone = row.total_allocated? <= row.bytes.saturating_add(ROUNDING_BYTES);
    let is_below = own < one.min(other);
    Some(match row.released_at {
        Some(_) => is_below || (is_alone && own > one.max(other)),
        // So is a weight in an empty pool, but no cached block comes before that.
        None => is_alone && is_below && before.is_some(),
    })
}
