//! Cuts an instance into parts that can be solved alone.
//!
//! Parts end at instants that no item crosses. An item that is alive throughout its part can lie at the
//! bottom without loss, and taking it out often reveals more such instants.

use std::ops::Range;

use super::instance::{Instance, Item, lcm};

/// How often an item is looked at, on average, before the rest is left uncut. Deep nesting would be quadratic.
const LOOKS_PER_ITEM: usize = 48;

/// Some items of the whole, lying at `base` and above.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) instance: Instance,
    pub(super) members: Vec<u32>,
    pub(super) base: u64,
}

/// Returns the parts, and writes the offsets of the items that are in none.
pub(super) fn split(whole: &Instance, offsets: &mut [u64]) -> Vec<Part> {
    let mut spans: Vec<(Range<u32>, u32)> = Vec::with_capacity(whole.items.len());
    for (index, item) in whole.items.iter().enumerate() {
        offsets[index] = item.fixed_offset().unwrap_or(0);
        if !item.pieces().is_empty() {
            spans.push((whole.span(index), index as u32));
        }
    }
    // Sorting by shape makes the plan independent of the order of the input.
    spans.sort_unstable_by_key(|(span, _)| u64::from(span.start) << 32 | u64::from(span.end));
    for same_span in spans.chunk_by_mut(|a, b| a.0 == b.0) {
        same_span.sort_unstable_by_key(|&(_, index)| (whole.items[index as usize].size, index));
    }
    let mut looks = LOOKS_PER_ITEM * spans.len();
    let mut parts = Vec::new();
    let mut pending = vec![(spans, 0)];
    while let Some((spans, base)) = pending.pop() {
        let mut rest = &spans[..];
        while let Some(((first, _), others)) = rest.split_first() {
            let mut end = first.end;
            let joined = others.iter().take_while(|(span, _)| {
                (span.start < end)
                    .then(|| end = end.max(span.end))
                    .is_some()
            });
            let (run, later) = rest.split_at(1 + joined.count());
            rest = later;
            looks = looks.saturating_sub(run.len());
            match (looks > 0)
                .then(|| peel(whole, run, base, offsets))
                .flatten()
            {
                Some(remainder) => pending.push(remainder),
                None => parts.push(extract(
                    whole,
                    run.iter().map(|&(_, index)| index).collect(),
                    base,
                )),
            }
        }
    }
    parts
}

type Spans = Vec<(Range<u32>, u32)>;

/// Stacks the items that conflict with all others from `base` up; returns the others and their base.
fn peel(
    whole: &Instance,
    run: &[(Range<u32>, u32)],
    base: u64,
    offsets: &mut [u64],
) -> Option<(Spans, u64)> {
    let last_start = run.last()?.0.start;
    let first_end = run.iter().map(|(span, _)| span.end).min()?;
    if !run
        .iter()
        .any(|(span, _)| span.start < first_end && span.end > last_start)
    {
        return None;
    }
    let mut last_birth = 0;
    let mut first_death = u32::MAX;
    let mut alignment = 1;
    for &(_, index) in run {
        let item = &whole.items[index as usize];
        if item.fixed_offset().or(item.hint()).is_some() {
            return None;
        }
        alignment = lcm(alignment, item.alignment);
        for piece in whole.pieces_of(index as usize) {
            last_birth = last_birth.max(piece.birth);
            first_death = first_death.min(piece.death);
        }
    }
    let sinks = |index: usize| {
        let piece = &whole.pieces_of(index)[0];
        piece.birth < first_death
            && piece.death > last_birth
            && whole.is_solid(index)
            && whole.items[index].size.is_multiple_of(alignment)
    };
    // Sinking an item shifts what was beneath it, which would tear apart an item with pieces on both sides.
    if !run
        .iter()
        .all(|&(_, index)| is_unbroken(whole, index as usize))
    {
        return None;
    }
    let mut top = base;
    let mut others = Vec::new();
    for (span, index) in run {
        if sinks(*index as usize) {
            offsets[*index as usize] = top;
            top += whole.items[*index as usize].size;
        } else {
            others.push((span.clone(), *index));
        }
    }
    (top > base).then_some((others, top))
}

/// Whether the item's pieces, seen from the side, cover all of it.
fn is_unbroken(whole: &Instance, index: usize) -> bool {
    let covered =
        whole.pieces_of(index).iter().fold(
            0,
            |top, p| if p.start <= top { top.max(p.end) } else { top },
        );
    covered == whole.items[index].size
}

fn extract(whole: &Instance, members: Vec<u32>, base: u64) -> Part {
    // Two passes without dependent loads, as a large instance is read here in random order.
    let items: Vec<Item> = members
        .iter()
        .map(|&index| whole.items[index as usize])
        .collect();
    let mut instance = Instance::default();
    instance.items.reserve_exact(items.len());
    instance
        .pieces
        .reserve_exact(items.iter().map(|item| item.pieces().len()).sum());
    items
        .into_iter()
        .for_each(|item| instance.push(item, whole.pieces[item.pieces()].iter().copied()));

    // Only births can start a conflict, so a time becomes the number of distinct births before it.
    let mut births: Vec<u32> = instance.pieces.iter().map(|piece| piece.birth).collect();
    births.sort_unstable();
    births.dedup();
    let mut ranks = Vec::new();
    for (rank, &birth) in (0..).zip(&births) {
        ranks.resize((birth - births[0]) as usize + 1, rank);
    }
    let rank = |time: u32| {
        ranks
            .get((time - births[0]) as usize)
            .copied()
            .unwrap_or(births.len() as u32)
    };
    if instance
        .pieces
        .iter()
        .any(|piece| piece.death != piece.release && rank(piece.death) != rank(piece.release))
    {
        instance.clocks = whole.clocks.clone();
    } else {
        for piece in &mut instance.pieces {
            piece.birth = rank(piece.birth);
            piece.release = rank(piece.release);
            piece.death = piece.release;
        }
    }
    Part {
        instance,
        members,
        base,
    }
}
