//! An instance as rectangles over sections: the largest sets of items that are alive together.

use std::ops::Range;

use crate::solver::instance::{Instance, gcd};

/// Boards with more obstacle entries than this are not built.
const MAX_OBSTACLE_CELLS: usize = 1_000_000;

/// A free item. Sizes are in the board's unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Block {
    pub(super) first: u32,
    pub(super) end: u32,
    pub(super) size: u64,
    pub(super) alignment: u64,
    /// The size in bytes, before it was rounded up to the common alignment.
    pub(super) bytes: u64,
    pub(super) item: u32,
}

impl Block {
    pub(super) fn sections(&self) -> Range<usize> {
        self.first as usize..self.end as usize
    }

    pub(super) fn is_twin_of(&self, other: &Block) -> bool {
        Block {
            item: other.item,
            ..*self
        } == *other
    }
}

/// Fixed bytes in one section.
#[derive(Clone, Copy, Debug)]
pub(super) struct Obstacle {
    pub(super) start: u64,
    pub(super) end: u64,
    /// Its size and that of all obstacles above it.
    pub(super) size_from_here: u64,
}

#[derive(Debug)]
pub(crate) struct Board {
    /// In order of their first section.
    pub(super) blocks: Vec<Block>,
    /// For each section, and one more, the first block that starts there or later.
    pub(super) blocks_from: Vec<u32>,
    pub(super) loads: Vec<u64>,
    /// The number of blocks in both this section and the one before it.
    pub(super) crossings: Vec<u32>,
    /// For each section, in order; empty if no item is fixed.
    pub(super) obstacles: Vec<Vec<Obstacle>>,
    pub(super) unit: u64,
    /// Whether any offset suits any block, and each is a whole number of units.
    pub(super) is_plain: bool,
    /// Whether the blocks are the items exactly, and not boxes around them.
    pub(super) is_exact: bool,
}

impl Board {
    pub(crate) fn new(instance: &Instance) -> Option<Self> {
        let free = || {
            instance
                .items
                .iter()
                .enumerate()
                .filter(|(_, item)| item.fixed_offset().is_none())
        };
        let mut spans: Vec<Range<u32>> = free().map(|(index, _)| instance.span(index)).collect();
        let mut fixed_bytes = Vec::new();
        for piece in &instance.pieces {
            if let Some(offset) = instance.items[piece.item as usize].fixed_offset() {
                spans.push(piece.birth..piece.release);
                fixed_bytes.push(piece.bytes_at(offset));
            }
        }
        let sections = to_sections(&mut spans, instance.horizon());
        let (free_spans, fixed_spans) = spans.split_at(spans.len() - fixed_bytes.len());
        if free_spans.is_empty()
            || fixed_spans.iter().map(Range::len).sum::<usize>() > MAX_OBSTACLE_CELLS
        {
            return None;
        }

        // Every offset is a multiple of `grain`, so sizes can be charged with their padding from the start.
        let starts = fixed_bytes.iter().map(|bytes| bytes.start);
        let grain = free()
            .map(|(_, item)| item.alignment)
            .chain(starts.clone())
            .fold(0, gcd);
        let is_uniform = free().all(|(_, item)| item.alignment == grain);
        let sizes = free()
            .map(|(_, item)| item.size)
            .chain(fixed_bytes.iter().map(|bytes| bytes.end));
        let unit = if is_uniform {
            sizes
                .map(|size| size.next_multiple_of(grain))
                .chain(starts)
                .fold(0, gcd)
        } else {
            grain
        };

        let block = |((index, item), span): ((usize, &crate::solver::Item), &Range<u32>)| Block {
            first: span.start,
            end: span.end,
            size: item.size.div_ceil(unit),
            alignment: if is_uniform { 1 } else { item.alignment / unit },
            bytes: item.size,
            item: index as u32,
        };
        let mut blocks: Vec<Block> = free().zip(free_spans).map(block).collect();
        blocks.sort_unstable();
        let mut loads = vec![0u64; sections + 1];
        let mut crossings = vec![0u32; sections + 2];
        for block in &blocks {
            let Range { start, end } = block.sections();
            loads[start] = loads[start].wrapping_add(block.size);
            loads[end] = loads[end].wrapping_sub(block.size);
            crossings[start + 1] = crossings[start + 1].wrapping_add(1);
            crossings[end] = crossings[end].wrapping_sub(1);
        }
        for section in 1..=sections {
            loads[section] = loads[section].wrapping_add(loads[section - 1]);
            crossings[section] = crossings[section].wrapping_add(crossings[section - 1]);
        }
        loads.truncate(sections);
        Some(Self {
            blocks_from: (0..=sections as u32)
                .map(|s| blocks.partition_point(|block| block.first < s) as u32)
                .collect(),
            is_plain: fixed_bytes.is_empty()
                && is_uniform
                && blocks.iter().all(|block| block.bytes % unit == 0),
            is_exact: instance.clocks.is_none()
                && free().all(|(index, _)| instance.is_solid(index)),
            obstacles: obstacles(fixed_spans, &fixed_bytes, unit, sections),
            blocks,
            loads,
            crossings,
            unit,
        })
    }

    pub(crate) fn setup_steps(&self) -> usize {
        100 * self.blocks.len() + 10 * self.obstacles.iter().map(Vec::len).sum::<usize>()
    }

    pub(super) fn sections(&self) -> usize {
        self.loads.len()
    }

    /// The blocks that start in these sections.
    pub(super) fn starting_in(&self, sections: &Range<usize>) -> Range<usize> {
        self.blocks_from[sections.start] as usize..self.blocks_from[sections.end] as usize
    }

    /// The lowest obstacle of the section that ends above `height`.
    pub(super) fn obstacle_above(&self, section: usize, height: u64) -> Option<&Obstacle> {
        let obstacles = self.obstacles.get(section)?;
        obstacles.get(obstacles.partition_point(|obstacle| obstacle.end <= height))
    }
}

/// Rewrites times as sections and returns their number. A new section starts at a birth that follows a death.
fn to_sections(spans: &mut [Range<u32>], horizon: usize) -> usize {
    let mut starts_at = vec![false; horizon + 1];
    let mut ends_at = vec![false; horizon + 1];
    for span in spans.iter() {
        (starts_at[span.start as usize], ends_at[span.end as usize]) = (true, true);
    }
    let mut sections = 0;
    let mut has_ended = true;
    let opened_before: Vec<(u32, u32)> = (0..=horizon)
        .map(|time| {
            let before = sections;
            has_ended |= ends_at[time];
            if starts_at[time] && has_ended {
                sections += 1;
                has_ended = false;
            }
            (before, sections)
        })
        .collect();
    for span in spans {
        *span = opened_before[span.start as usize].1 - 1..opened_before[span.end as usize].0;
    }
    sections as usize
}

fn obstacles(
    spans: &[Range<u32>],
    bytes: &[Range<u64>],
    unit: u64,
    sections: usize,
) -> Vec<Vec<Obstacle>> {
    let mut order: Vec<usize> = (0..spans.len()).collect();
    order.sort_by_key(|&index| bytes[index].start);
    let mut lists: Vec<Vec<Obstacle>> =
        vec![Vec::new(); if spans.is_empty() { 0 } else { sections }];
    for index in order {
        let start = bytes[index].start / unit;
        let end = bytes[index].end.div_ceil(unit);
        for list in &mut lists[spans[index].start as usize..spans[index].end as usize] {
            match list.last_mut() {
                Some(last) if last.end >= start => last.end = last.end.max(end),
                _ => list.push(Obstacle {
                    start,
                    end,
                    size_from_here: 0,
                }),
            }
        }
    }
    for list in &mut lists {
        let mut sum = 0;
        for obstacle in list.iter_mut().rev() {
            sum += obstacle.end - obstacle.start;
            obstacle.size_from_here = sum;
        }
    }
    lists
}
