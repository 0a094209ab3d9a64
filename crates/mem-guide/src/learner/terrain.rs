//! Places a step's blocks in the gaps that the lasting blocks leave.
//!
//! Most are packed in the largest gap, and the other gaps are given back. But a lasting block keeps its whole runs
//! of pages mapped, so each gap has edges that cost memory whether they are used or not. Blocks that are live at the
//! peak are moved there, one at a time, for as long as that lowers what is mapped.

use std::cmp::Reverse;
use std::ops::Range;

use mem_adapter::Survey;
use mem_reuse::{Buffer, Search, pack};

use super::PAGE_BYTES;

/// These bound the time.
const MOST_EDGES: usize = 128;
const MOST_MOVES: usize = 1024;

pub(super) struct Terrain<'a> {
    survey: &'a Survey,
    /// The gaps below the largest. Above that lie only the persistent blocks.
    gaps: Vec<Range<u64>>,
    largest_gap: Range<u64>,
    /// The runs that stay mapped, lowest first.
    pinned: Vec<Range<u64>>,
}

pub(super) struct Layout {
    /// By buffer.
    pub(super) offsets: Vec<u64>,
    pub(super) footprint: Vec<Range<u64>>,
    pub(super) mapped_bytes: u64,
}

/// One end of a gap. Blocks are stacked from there inwards, each at some depth.
#[derive(Clone)]
struct Edge {
    gap: Range<u64>,
    is_upper: bool,
    /// The depth that is mapped in any case.
    pinned: u64,
    used: u64,
    /// The depths of its blocks with their buffers, shallowest first.
    blocks: Vec<(Range<u64>, usize)>,
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// The same offsets in the fewest ranges, lowest first.
fn merged(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges = Vec::from_iter(ranges.filter(|range| !range.is_empty()));
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

/// The first of some sorted ranges that overlaps `range`.
fn overlapping<'a>(sorted: &'a [Range<u64>], range: &Range<u64>) -> Option<&'a Range<u64>> {
    let first = sorted.partition_point(|it| it.end <= range.start);
    sorted.get(first).filter(|it| it.start < range.end)
}

impl Edge {
    fn offsets(&self, depths: &Range<u64>) -> Range<u64> {
        match self.is_upper {
            true => self.gap.end - depths.end..self.gap.end - depths.start,
            false => self.gap.start + depths.start..self.gap.start + depths.end,
        }
    }

    /// The shallowest depths for `size` bytes, beside those of its blocks that `conflict`.
    fn first_fit(&self, size: u64, conflict: impl Fn(usize) -> bool) -> Range<u64> {
        let mut depth = 0;
        for (taken, _) in self.blocks.iter().filter(|(_, other)| conflict(*other)) {
            if depth + size <= taken.start {
                break;
            }
            depth = depth.max(taken.end);
        }
        depth..depth + size
    }
}

impl<'a> Terrain<'a> {
    pub(super) fn new(survey: &'a Survey, lasting: impl Iterator<Item = Range<u64>>) -> Self {
        let taken = merged(lasting.chain(survey.taken.iter().cloned()));
        let starts = std::iter::once(0).chain(taken.iter().map(|it| it.end));
        let ends = taken.iter().map(|it| it.start).chain([survey.end]);
        let mut gaps = Vec::from_iter(starts.zip(ends).map(|(start, end)| start..end));
        let largest_gap = gaps.iter().cloned().max_by_key(length).unwrap_or_default();
        gaps.retain(|gap| !gap.is_empty() && gap.end <= largest_gap.start);
        let pinned = survey
            .runs
            .iter()
            .filter(|run| overlapping(&taken, run).is_some());
        Self {
            survey,
            gaps,
            largest_gap,
            pinned: merged(pinned.cloned()),
        }
    }

    /// Keeps `bytes` of packing away from what is mapped, if there are addresses for that. Blocks that are live when
    /// the plan is taken up are then not in its way.
    pub(super) fn avoid_mapped(&mut self, bytes: u64) {
        let whole = self.largest_gap.clone();
        let runs = self.survey.runs.iter().cloned();
        let taken = merged(runs.chain([0..whole.start, whole.end..u64::MAX]));
        let unmapped = taken.windows(2).map(|pair| pair[0].end..pair[1].start);
        if let Some(fresh) = unmapped.max_by_key(length).filter(|it| length(it) >= bytes) {
            self.gaps
                .extend(Some(whole.start..fresh.start).filter(|gap| !gap.is_empty()));
            self.largest_gap = fresh;
        }
    }

    pub(super) fn mapped_now(&self) -> u64 {
        self.survey.runs.iter().map(length).sum()
    }

    /// `None` if the largest gap is too small.
    pub(super) fn place(&self, buffers: &[Buffer], search: &Search) -> Option<Layout> {
        let edges = self.fill_edges(buffers);
        let mut offsets = vec![None; buffers.len()];
        for edge in &edges {
            for (depths, buffer) in &edge.blocks {
                offsets[*buffer] = Some(edge.offsets(depths).start);
            }
        }
        let rest = buffers
            .iter()
            .zip(&offsets)
            .filter(|(_, offset)| offset.is_none());
        let packing = pack(
            &Vec::from_iter(rest.map(|(buffer, _)| buffer.clone())),
            search,
        )
        .ok()?;
        let mut packed = packing
            .offsets()
            .iter()
            .map(|offset| self.largest_gap.start + offset);
        let footprint = self.footprint(&edges, packing.peak_bytes());
        (packing.peak_bytes() <= length(&self.largest_gap)).then(|| Layout {
            offsets: offsets
                .iter()
                .filter_map(|it| it.or_else(|| packed.next()))
                .collect(),
            mapped_bytes: self.mapped_with(&footprint),
            footprint,
        })
    }

    fn footprint(&self, edges: &[Edge], packed_bytes: u64) -> Vec<Range<u64>> {
        let packed = self.largest_gap.start..self.largest_gap.start + packed_bytes;
        merged(
            edges
                .iter()
                .map(|edge| edge.offsets(&(0..edge.used)))
                .chain([packed]),
        )
    }

    fn mapped_with(&self, footprint: &[Range<u64>]) -> u64 {
        let pages = footprint
            .iter()
            .map(|it| it.start / PAGE_BYTES * PAGE_BYTES..it.end.next_multiple_of(PAGE_BYTES));
        merged(pages.chain(self.pinned.iter().cloned()))
            .iter()
            .map(length)
            .sum()
    }

    /// The two of each gap are neighbours.
    fn edges(&self) -> Vec<Edge> {
        let edge = |gap: &Range<u64>, is_upper| {
            let byte = if is_upper { gap.end - 1 } else { gap.start };
            let run = overlapping(&self.pinned, &(byte..byte + 1));
            Edge {
                gap: gap.clone(),
                is_upper,
                pinned: run.map_or(0, |run| run.end.min(gap.end) - run.start.max(gap.start)),
                used: 0,
                blocks: Vec::new(),
            }
        };
        let mut pairs = Vec::from_iter(
            self.gaps
                .iter()
                .map(|gap| [edge(gap, false), edge(gap, true)]),
        );
        pairs.sort_by_key(|[lower, upper]| Reverse(lower.pinned + upper.pinned));
        pairs.into_iter().flatten().take(MOST_EDGES).collect()
    }

    fn fill_edges(&self, buffers: &[Buffer]) -> Vec<Edge> {
        let times = |buffer: &Buffer| {
            Vec::from_iter(
                buffer
                    .holdings()
                    .map(|(it, _)| it.start as usize..it.end as usize),
            )
        };
        let lives = Vec::from_iter(buffers.iter().map(times));
        let mut changes = vec![
            0i64;
            lives
                .iter()
                .flatten()
                .map(|it| it.end + 1)
                .max()
                .unwrap_or(1)
        ];
        let count = |changes: &mut [i64], buffer: usize, sign: i64| {
            for life in &lives[buffer] {
                changes[life.start] += sign * buffers[buffer].size() as i64;
                changes[life.end] -= sign * buffers[buffer].size() as i64;
            }
        };
        let mut unplaced = Vec::from_iter(0..buffers.len());
        unplaced
            .iter()
            .for_each(|&buffer| count(&mut changes, buffer, 1));
        // A block that lives long lowers the moments around the peak too.
        let duration = |buffer: usize| {
            lives[buffer]
                .iter()
                .map(|it| it.len() as u128)
                .sum::<u128>()
        };
        unplaced.sort_by_cached_key(|&it| Reverse(duration(it) * u128::from(buffers[it].size())));

        let mut edges = self.edges();
        let mut best = (u64::MAX, Vec::new());
        for _ in 0..MOST_MOVES {
            let levels = changes.iter().scan(0, |level, change| {
                *level += change;
                Some(*level as u64)
            });
            let (peak, time) = levels.zip(0..).max().unwrap_or_default();
            let mapped = self.mapped_with(&self.footprint(&edges, peak));
            if mapped < best.0 {
                best = (mapped, edges.clone());
            }
            let is_live = |buffer: &usize| lives[*buffer].iter().any(|life| life.contains(&time));
            let live = Vec::from_iter(unplaced.iter().copied().filter(is_live));
            let Some((buffer, edge, depths)) = next_move(&edges, &live, buffers, &lives) else {
                break;
            };
            unplaced.retain(|other| *other != buffer);
            count(&mut changes, buffer, -1);
            let edge = &mut edges[edge];
            edge.used = edge.used.max(depths.end);
            let rank = edge
                .blocks
                .partition_point(|(it, _)| it.start < depths.start);
            edge.blocks.insert(rank, (depths, buffer));
        }
        best.1
    }
}

/// A buffer, an edge and depths there. It is the first buffer that needs no more memory, or else the one that needs
/// the least to reach over a pinned part that is empty.
fn next_move(
    edges: &[Edge],
    live: &[usize],
    buffers: &[Buffer],
    lives: &[Vec<Range<usize>>],
) -> Option<(usize, usize, Range<u64>)> {
    let meet = |one: usize, other: usize| {
        let meets = |life: &Range<usize>| {
            lives[other]
                .iter()
                .any(|it| it.start < life.end && life.start < it.end)
        };
        lives[one].iter().any(meets)
    };
    let mut cheapest = (u64::MAX, None);
    for &buffer in live {
        for (index, edge) in edges.iter().enumerate() {
            let depths = edge.first_fit(buffers[buffer].size(), |other| meet(buffer, other));
            if depths.end + edges[index ^ 1].used > length(&edge.gap) {
                continue;
            }
            let more = depths.end.saturating_sub(edge.pinned.max(edge.used));
            if more == 0 {
                return Some((buffer, index, depths));
            }
            if edge.used + PAGE_BYTES <= edge.pinned
                && depths.start < edge.pinned
                && more < cheapest.0
            {
                cheapest = (more, Some((buffer, index, depths)));
            }
        }
    }
    cheapest.1
}
