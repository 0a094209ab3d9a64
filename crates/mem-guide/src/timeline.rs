//! The requests that a run is expected to make: a start that happens once, and then a cycle.

use std::cmp::Reverse;

use hashbrown::HashMap;
use mem_reuse::{Buffer, Gap};

use crate::demand::{self, Demand};
use crate::first_step;
use crate::period::{self, MOST_STEPS_IN_CYCLE, Period};

/// Blocks that stay are planned with the others if that saves this part of the peak.
const PEAK_PER_SAVED_BYTE: u64 = 1024;

/// The first step is matched with the later ones in at most this many pieces.
const MOST_PIECES: usize = 12;

/// How a request gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// At a planned offset.
    Planned,
    /// It happens once and stays, like a weight. Such blocks pack without a plan.
    Lasting,
    /// With the lasting blocks, by best fit. Either nobody knows when its memory comes back, or it is small.
    /// A program often keeps a small block longer than it did before, such as a loss for its log, and among
    /// the planned ones that would block the range of a large one.
    Apart,
}

/// A request. It is made at the time of its index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expected {
    /// The most that it occupies.
    pub(crate) size: u64,
    pub(crate) varies: bool,
    pub(crate) kind: Kind,
    /// The first request after its free. Past the end, time goes on from the start of the cycle.
    pub(crate) death: Option<usize>,
    /// The request whose offset it has: itself, or the one that takes its role in later rounds of the cycle.
    pub(crate) twin: usize,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) requests: Vec<Expected>,
    /// The number of requests if there is no cycle.
    pub(crate) cycle_start: usize,
    /// The requests in one step.
    pub(crate) step: Option<usize>,
    pub(crate) small_limit: u64,
    /// The size that the stream first asked for.
    pub(crate) first_size: u64,
}

impl Timeline {
    pub(crate) fn new(demands: &[Demand]) -> Self {
        let small_limit = demand::small_limit(demands);
        let (large, period) = period::find_in_all_or_large(demands, small_limit);
        let period = period.or_else(|| first_step::guess(demands, small_limit));
        let mut timeline = Self::with(large.as_deref().unwrap_or(demands), period, small_limit);
        timeline.set_small_apart();
        timeline.first_size = demands[0].size;
        timeline.pair_twins();
        timeline.plan_lasting_if_smaller();
        timeline
    }

    /// One that is in its cycle from the start.
    pub(crate) fn of_cycle(period: &Period, small_limit: u64) -> Self {
        let mut timeline = Self::with(&[], None, small_limit);
        timeline.add_cycle(period);
        timeline.set_small_apart();
        timeline
    }

    fn set_small_apart(&mut self) {
        for request in &mut self.requests {
            if request.kind == Kind::Planned && request.size <= self.small_limit {
                request.kind = Kind::Apart;
            }
        }
    }

    fn with(demands: &[Demand], period: Option<Period>, small_limit: u64) -> Self {
        let cycle_start = period.as_ref().map_or(demands.len(), |it| it.stretch.start);
        // Without a step, a block that is live at the end may only have been in use when the recording stopped.
        let lasting_before = match &period {
            Some(_) => cycle_start,
            None => {
                let large = demands.iter().filter(|it| it.size > small_limit);
                large.filter_map(|it| it.death()).min().unwrap_or(0)
            }
        };
        let known_until = period.as_ref().map_or(demands.len(), |it| it.stretch.end);
        let once = demands[..cycle_start].iter().enumerate();
        let requests = once.map(|(birth, demand)| {
            let death = demand.death().filter(|death| *death <= known_until);
            Expected {
                size: demand.size,
                varies: false,
                kind: match death {
                    None if birth < lasting_before => Kind::Lasting,
                    _ if demand.is_shared => Kind::Apart,
                    _ => Kind::Planned,
                },
                death,
                twin: birth,
            }
        });
        let mut timeline = Self {
            requests: requests.collect(),
            cycle_start,
            step: None,
            first_size: 0,
            small_limit,
        };
        if let Some(mut period) = period {
            timeline.align_first_step(demands, &mut period);
            timeline.add_cycle(&period);
        }
        timeline
    }

    /// The first step is not yet in the cycle, but its sizes vary as the later ones do. Each gets the larger.
    fn align_first_step(&mut self, demands: &[Demand], period: &mut Period) {
        if !period.phases.iter().any(|phase| phase.varies) {
            return;
        }
        let step = period.phases.len();
        let shapes =
            period::shapes(&demands[..period.stretch.end.min(self.cycle_start + 3 * step)]);
        let mut unmatched: Vec<usize> = (0..self.cycle_start).collect();
        unmatched.retain(|&birth| self.requests[birth].kind != Kind::Lasting);
        // Each request with its phase. The one just before the cycle differs from the last only in the frees before it.
        let last = unmatched.pop_if(|birth| *birth + 1 == self.cycle_start);
        let mut aligned = Vec::from_iter(last.map(|birth| (birth, step - 1)));
        for _ in 0..MOST_PIECES {
            let pieces = unmatched.chunk_by(|earlier, later| earlier + 1 == *later);
            let Some(piece) = pieces.max_by_key(|piece| piece.len()) else {
                break;
            };
            let anchor = piece[piece.len() / 2];
            let best = period::matches(&shapes, anchor, self.cycle_start..shapes.len())
                .max_by_key(|(_, matched)| matched.len());
            let Some((other, matched)) = best else {
                break;
            };
            // The request just before the match differs only in the frees before it.
            let matched = matched.start.saturating_sub(1)..matched.end.max(anchor + 1);
            for birth in unmatched.extract_if(.., |birth| matched.contains(birth)) {
                let distance = (other + birth) as isize - (anchor + self.cycle_start) as isize;
                aligned.push((birth, distance.rem_euclid(step as isize) as usize));
            }
        }
        for &(birth, index) in &aligned {
            let phase = &mut period.phases[index];
            let size = self.requests[birth].size;
            // A phase that was seen only once could not show that it varies.
            phase.varies |= phase.count == 1 && phase.size != size;
            if phase.varies {
                phase.size = phase.size.max(size);
            }
        }
        // Only now has each phase its largest size.
        for (birth, index) in aligned {
            let phase = period.phases[index];
            let request = &mut self.requests[birth];
            request.varies = phase.varies;
            if phase.varies {
                request.size = request.size.max(phase.size);
            }
        }
    }

    fn add_cycle(&mut self, period: &Period) {
        let step = period.phases.len();
        let lives = period.phases.iter().filter_map(|phase| phase.life);
        let steps = lives
            .map(|life| life.div_ceil(step))
            .filter(|steps| *steps <= MOST_STEPS_IN_CYCLE)
            .max()
            .unwrap_or(1);
        self.step = Some(step);
        for phase in period.phases.iter().cycle().take(steps * step) {
            let birth = self.requests.len();
            let life = phase.life.filter(|life| *life <= steps * step);
            self.requests.push(Expected {
                size: phase.size,
                varies: phase.varies,
                kind: match life {
                    Some(_) if !phase.is_shared => Kind::Planned,
                    _ => Kind::Apart,
                },
                death: life.map(|life| birth + life),
                twin: birth,
            });
        }
    }

    /// When a request of the cycle is freed in the next round, if it lives that long.
    fn wrapped_death(&self, birth: usize) -> Option<usize> {
        let beyond = self.requests[birth]
            .death?
            .checked_sub(self.requests.len())?;
        (birth >= self.cycle_start).then_some(self.cycle_start + beyond)
    }

    /// Whether a planned block lives from one round of the cycle into the next.
    pub(crate) fn carries_blocks(&self) -> bool {
        let is_carried = |birth| {
            self.wrapped_death(birth)
                .is_some_and(|death| death > self.cycle_start)
        };
        self.placed().any(is_carried)
    }

    /// The requests that need an offset of their own.
    fn placed(&self) -> impl Iterator<Item = usize> {
        let is_placed = |&birth: &usize| {
            self.requests[birth].kind == Kind::Planned && self.requests[birth].twin == birth
        };
        (0..self.requests.len()).filter(is_placed)
    }

    /// What a planner must place.
    pub(crate) fn buffers(&self) -> Vec<Buffer> {
        let end = self.requests.len();
        let mut first_births: Vec<usize> = (0..end).collect();
        for birth in (0..end).filter(|&birth| self.wrapped_death(birth).is_some()) {
            first_births[birth] = self.cycle_start;
        }
        for (birth, request) in self.requests.iter().enumerate() {
            if request.twin != birth {
                first_births[request.twin] = birth;
            }
        }
        let buffer = |birth: usize| {
            let request = self.requests[birth];
            let death = request.death.unwrap_or(end).min(end);
            let whole = Buffer::new("", first_births[birth] as i64..death as i64, request.size);
            match self.wrapped_death(birth) {
                Some(freed) if freed < birth => {
                    whole.with_gap(Gap::empty(freed as i64..birth as i64))
                }
                _ => whole,
            }
        };
        self.placed().map(buffer).collect()
    }

    /// Each request's offset, from those of its [`buffers`](Self::buffers).
    pub(crate) fn offsets(&self, of_buffers: &[u64]) -> Vec<u64> {
        let mut offsets = vec![0; self.requests.len()];
        for (birth, &offset) in self.placed().zip(of_buffers) {
            offsets[birth] = offset;
        }
        self.requests.iter().map(|it| offsets[it.twin]).collect()
    }

    /// Pairs each block that enters the cycle from the start with the one that enters it from the round before.
    fn pair_twins(&mut self) {
        let mut births: Vec<usize> = (0..self.requests.len()).collect();
        births.retain(|&birth| self.requests[birth].kind == Kind::Planned);
        births.sort_by_key(|&birth| Reverse(self.requests[birth].size));
        let mut by_death = HashMap::<usize, Vec<usize>>::new();
        for &birth in births.iter().rev() {
            if let Some(death) = self.wrapped_death(birth) {
                by_death.entry(death).or_default().push(birth);
            }
        }
        for &birth in births.iter().filter(|&&birth| birth < self.cycle_start) {
            let request = self.requests[birth];
            if let Some(twin) = request
                .death
                .and_then(|death| by_death.get_mut(&death)?.pop())
            {
                self.requests[birth].twin = twin;
                self.requests[twin].size = self.requests[twin].size.max(request.size);
            }
        }
    }

    /// The most that the requests of these kinds hold at once.
    pub(crate) fn peak_of(&self, kinds: &[Kind]) -> u64 {
        let demand = |request: &Expected| {
            let size = request.size * u64::from(kinds.contains(&request.kind));
            Demand::new(size, request.death)
        };
        demand::peak_of(&Vec::from_iter(self.requests.iter().map(demand)), |_| true)
    }

    /// If the start needs more scratch memory than the cycle, blocks that come later should reuse it.
    fn plan_lasting_if_smaller(&mut self) {
        let together = self.peak_of(&[Kind::Planned, Kind::Lasting]);
        let apart = self.peak_of(&[Kind::Planned]) + self.peak_of(&[Kind::Lasting]);
        if apart - together > together / PEAK_PER_SAVED_BYTE {
            let later = (self.requests.iter_mut())
                .filter(|request| request.size > self.small_limit)
                .skip_while(|request| request.kind != Kind::Planned);
            for request in later.filter(|request| request.kind == Kind::Lasting) {
                request.kind = Kind::Planned;
            }
        }
    }
}
