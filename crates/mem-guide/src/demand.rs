//! A recording as each stream sees it. Time is counted in that stream's requests.

use std::num::NonZeroU32;
use std::ops::Range;

use hashbrown::HashMap;
use mem_adapter::align_up;
use mem_trace::{Event, Recording, RecordingKind};

use crate::error::{GuideError, Result};

/// Far enough below 2^64 that no sum of planned sizes overflows.
const MOST_TOTAL_BYTES: u64 = 1 << 62;
const LARGEST_SMALL_BYTES: u64 = 1 << 20;
/// Small blocks together take at most this part of the peak.
const PEAK_PER_SMALL_BYTE: u64 = 1024;

/// One request. It is made at the time of its index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// The bytes that it occupies.
    pub(crate) size: u64,
    /// Narrow, as a long run has millions of requests.
    death: Option<NonZeroU32>,
    /// Whether another stream uses it, so that nobody knows when its memory comes back.
    pub(crate) is_shared: bool,
    /// When it was made, in the recording's own time.
    pub(crate) recorded_at: i64,
}

impl Demand {
    pub(crate) fn new(size: u64, death: Option<usize>) -> Self {
        let mut demand = Self {
            size,
            death: None,
            is_shared: false,
            recorded_at: 0,
        };
        demand.set_death(death);
        demand
    }

    /// The first request after its free. Frees after the last request say nothing, and do not count.
    pub(crate) fn death(&self) -> Option<usize> {
        self.death.map(|death| death.get() as usize)
    }

    fn set_death(&mut self, death: Option<usize>) {
        self.death = death.and_then(|death| NonZeroU32::new(death.try_into().ok()?));
    }
}

/// The requests of each stream, in the order in which the streams first appear, at these times.
pub(crate) fn by_stream(
    recording: &Recording,
    padding_bytes: u64,
    times: Range<i64>,
) -> Result<Vec<Vec<Demand>>> {
    let mut streams: Vec<Vec<Demand>> = Vec::new();
    let mut places = HashMap::new();
    let mut live = HashMap::new();
    let mut last_refusal = None;
    let mut total = 0u64;
    let demand = |bytes: u64, recorded_at| Demand {
        recorded_at,
        size: align_up(recording.repadded(bytes, padding_bytes).max(1)).unwrap_or(u64::MAX),
        death: None,
        is_shared: false,
    };
    for (time, event) in recording
        .timed_events()
        .filter(|(time, _)| times.contains(time))
    {
        match event {
            Event::Allocate {
                block,
                stream,
                bytes,
            } => {
                let allocation = &recording.allocations()[block as usize];
                // Neither reaches the pool, unless the pool itself says so.
                let is_nothing = bytes == 0 && recording.kind() != RecordingKind::Pool;
                if is_nothing || recording.pool_of(block as usize).is_some() {
                    continue;
                }
                let place = *places.entry(stream).or_insert_with(|| {
                    streams.push(Vec::new());
                    streams.len() - 1
                });
                live.insert(block, (place, streams[place].len()));
                streams[place].push(Demand {
                    is_shared: allocation.freed_at < allocation.reusable_at,
                    ..demand(bytes, time)
                });
                total = total.saturating_add(demand(bytes, time).size);
                last_refusal = None;
            }
            Event::Free { block } => {
                if let Some((place, index)) = live.remove(&block) {
                    let now = streams[place].len();
                    streams[place][index].set_death(Some(now));
                }
            }
            Event::Use { block, stream } => {
                if let Some(&(place, index)) = live.get(&block) {
                    streams[place][index].is_shared |= places.get(&stream) != Some(&place);
                }
            }
            Event::Refuse { stream, bytes } => last_refusal = Some((stream, demand(bytes, time))),
            _ => {}
        }
    }
    if total > MOST_TOTAL_BYTES {
        return Err(GuideError::TooLarge);
    }
    for demands in &mut streams {
        let end = demands.len();
        for demand in demands {
            demand.death.take_if(|death| death.get() as usize == end);
        }
    }
    // The request that ended a run is the one that most needs room, unless it dwarfs the run.
    if let Some((stream, refused)) = last_refusal
        && let Some(&place) = places.get(&stream)
        && refused.size <= peak_of(&streams[place], |_| true)
    {
        streams[place].push(refused);
    }
    Ok(streams)
}

/// The bytes that are live just after each request.
pub(crate) fn levels(demands: &[Demand]) -> Vec<u64> {
    levels_of(demands, |_| true).collect()
}

/// The most bytes that the chosen requests hold at once.
pub(crate) fn peak_of(demands: &[Demand], is_chosen: impl Fn(&Demand) -> bool) -> u64 {
    levels_of(demands, is_chosen).max().unwrap_or(0)
}

fn levels_of(demands: &[Demand], is_chosen: impl Fn(&Demand) -> bool) -> impl Iterator<Item = u64> {
    let mut freed = vec![0; demands.len() + 1];
    let mut live = 0;
    demands.iter().enumerate().map(move |(index, demand)| {
        live -= freed[index];
        if is_chosen(demand) {
            live += demand.size;
            freed[demand.death().unwrap_or(usize::MAX).min(demands.len())] += demand.size;
        }
        live
    })
}

/// The size up to which blocks are small: so small that keeping them away from the others costs next to nothing.
pub(crate) fn small_limit(demands: &[Demand]) -> u64 {
    let allowed = peak_of(demands, |_| true) / PEAK_PER_SMALL_BYTE;
    let mut limit = LARGEST_SMALL_BYTES.min(allowed);
    while peak_of(demands, |it| it.size <= limit && it.death.is_some()) > allowed {
        limit /= 2;
    }
    limit
}

/// The requests of more than `limit` bytes, with time counted in those alone.
pub(crate) fn larger_than(demands: &[Demand], limit: u64) -> Vec<Demand> {
    let mut count = 0;
    let mut new_times = Vec::with_capacity(demands.len());
    for demand in demands {
        new_times.push(count);
        count += usize::from(demand.size > limit);
    }
    let new_death = |death: usize| new_times.get(death).copied().filter(|time| *time < count);
    demands
        .iter()
        .filter(|demand| demand.size > limit)
        .map(|&(mut demand)| {
            demand.set_death(demand.death().and_then(new_death));
            demand
        })
        .collect()
}
