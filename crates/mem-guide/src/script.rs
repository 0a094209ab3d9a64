//! One stream's plan: the expected requests with their offsets, indexed so that a run can find its place.

use std::collections::BTreeMap;

use mem_adapter::Spot;

use crate::scatter;
use crate::timeline::{Kind, Timeline};

/// A set of planned blocks. Those that are live identify a place in the plan far better than sizes do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Footing {
    pub(crate) bytes: u64,
    hash: u64,
}

impl Footing {
    #[inline]
    pub(crate) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.hash = self.hash.wrapping_add(other.hash);
    }

    #[inline]
    pub(crate) fn remove(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.hash = self.hash.wrapping_sub(other.hash);
    }
}

/// An expected request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub(crate) size: u64,
    /// What is live just before it.
    pub(crate) before: Footing,
    /// What it adds to that.
    pub(crate) own: Footing,
    pub(crate) spot: Spot,
    pub(crate) kind: Kind,
    pub(crate) varies: bool,
}

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) lines: Vec<Line>,
    /// Where to go on after the last line.
    pub(crate) cycle_start: usize,
    pub(crate) step: Option<usize>,
    pub(crate) small_limit: u64,
    pub(crate) first_size: u64,
    /// Whether any large line varies.
    pub(crate) varies: bool,
    pub(crate) region_bytes: u64,
    /// By line, the bytes of the lasting blocks before it.
    pub(crate) lasting_before: Vec<u64>,
    /// All lines, by size, footing and position.
    pub(crate) by_size: Vec<u32>,
    /// The large lines, by footing and position.
    pub(crate) by_footing: Vec<u32>,
}

impl Script {
    /// `offsets` are those of the timeline's buffers.
    pub(crate) fn new(timeline: &Timeline, offsets: &[u64], region_bytes: u64) -> Self {
        let lines = lines(timeline, &timeline.offsets(offsets));
        let mut by_size: Vec<u32> = (0..lines.len() as u32).collect();
        let mut by_footing = by_size.clone();
        by_size.sort_by_key(|&at| (lines[at as usize].size, lines[at as usize].before));
        by_footing.retain(|&at| lines[at as usize].size > timeline.small_limit);
        by_footing.sort_by_key(|&at| lines[at as usize].before);
        let mut lasting = 0;
        let mut lasting_before = Vec::with_capacity(lines.len());
        for line in &lines {
            lasting_before.push(lasting);
            lasting += if line.kind == Kind::Lasting {
                line.size
            } else {
                0
            };
        }
        Self {
            cycle_start: timeline.step.map_or(0, |_| timeline.cycle_start),
            step: timeline.step,
            small_limit: timeline.small_limit,
            first_size: timeline.first_size,
            varies: lines
                .iter()
                .any(|line| line.varies && line.kind == Kind::Planned),
            region_bytes,
            lasting_before,
            by_size,
            by_footing,
            lines,
        }
    }

    /// The region and the lasting blocks.
    pub(crate) fn planned_bytes(&self) -> u64 {
        let lasting = self.lines.iter().filter(|line| line.kind == Kind::Lasting);
        self.region_bytes + lasting.map(|line| line.size).sum::<u64>()
    }

    #[inline]
    pub(crate) fn after(&self, line: usize) -> usize {
        if line + 1 == self.lines.len() {
            self.cycle_start
        } else {
            line + 1
        }
    }

    pub(crate) fn expects_large(&self, size: u64) -> bool {
        let size_of = |&at: &u32| self.lines[at as usize].size;
        size > self.small_limit && self.by_size.binary_search_by_key(&size, size_of).is_ok()
    }
}

/// Plays the timeline, and notes what is live before each request. The cycle is played twice, to reach its steady state.
fn lines(timeline: &Timeline, offsets: &[u64]) -> Vec<Line> {
    let requests = &timeline.requests;
    let end = requests.len();
    let mut lines: Vec<Line> = (requests.iter())
        .map(|request| {
            let bytes = requests[request.twin].size;
            let counts = request.kind == Kind::Planned;
            let hash = scatter(request.twin as u64);
            Line {
                size: request.size,
                before: Footing::default(),
                own: if counts {
                    Footing { bytes, hash }
                } else {
                    Footing::default()
                },
                spot: Spot::new(0, 0, 0),
                kind: request.kind,
                varies: request.varies,
            }
        })
        .collect();
    let mut footing = Footing::default();
    let mut by_offset = BTreeMap::new();
    let mut by_death = BTreeMap::<usize, Vec<usize>>::new();
    for (now, at) in (0..end).chain(timeline.cycle_start..end).enumerate() {
        for freed in by_death.remove(&now).unwrap_or_default() {
            footing.remove(lines[freed].own);
            by_offset.remove(&offsets[freed]);
        }
        lines[at].before = footing;
        let request = requests[at];
        if request.kind != Kind::Planned {
            continue;
        }
        let number = request.twin as u32;
        let below = by_offset.range(..offsets[at]).next_back();
        lines[at].spot = Spot::new(offsets[at], number, below.map_or(u32::MAX, |(_, it)| *it));
        footing.add(lines[at].own);
        by_offset.insert(offsets[at], number);
        if let Some(death) = request.death {
            by_death.entry(now + death - at).or_default().push(at);
        }
    }
    lines
}
