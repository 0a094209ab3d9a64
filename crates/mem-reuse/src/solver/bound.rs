//! Lower bounds that the max load misses.

use super::instance::{Instance, gcd};

/// The least peak that sizes, fixed offsets and a common alignment allow.
pub(super) fn static_bound(instance: &Instance) -> u64 {
    let occupying = || {
        instance
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| !item.pieces().is_empty())
    };
    let tallest = occupying()
        .map(|(_, item)| item.fixed_offset().unwrap_or(0) + item.size)
        .max()
        .unwrap_or(0);
    let grain = occupying().fold(0, |grain, (_, item)| {
        gcd(grain, item.fixed_offset().unwrap_or(item.alignment))
    });
    if grain <= 1
        || !occupying()
            .all(|(index, item)| instance.is_solid(index) && item.fixed_offset().is_none())
    {
        return tallest;
    }
    // Of the items alive together, all but the highest also use up their padding.
    let padded = instance.loads(|piece| piece.end.next_multiple_of(grain));
    let Some((time, &load)) = padded.iter().enumerate().max_by_key(|&(_, load)| load) else {
        return tallest;
    };
    let alive = instance
        .pieces
        .iter()
        .filter(|piece| (piece.birth..piece.death).contains(&(time as u32)));
    tallest.max(
        load - alive
            .map(|piece| piece.end.next_multiple_of(grain) - piece.end)
            .max()
            .unwrap_or(0),
    )
}
